"""A real Docker engine for tests, and images for it that need no registry.

Start it inside `daemons.own_network()`: it makes a bridge and firewall rules where it runs.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

from daemons import Daemon, program, unavailable

SYSTEM_PYTHON = Path("/usr/bin/python3")
_LEFT_OUT = re.compile(r"/(test|idlelib|tkinter|lib2to3|config-[^/]*)(/|$)")
# The uid and gid of a user whom this machine does not know, and the first of their subordinate ids.
ORDINARY, FIRST_SUBUID = 47667, 7_000_000


def as_ordinary_user():
    """A prefix for a command."""
    return [program("setpriv"), f"--reuid={ORDINARY}", f"--regid={ORDINARY}", "--clear-groups"]


class Dockerd(Daemon):
    """`env` is what points a client at it. `mode` is "rootful", "userns-remap" or "rootless"."""

    def __init__(self, mode="rootful"):
        self._mode = mode
        self._programs = {name: program(name) for name in ("dockerd", "docker", "iptables")}
        if os.readlink("/proc/thread-self/ns/net") == os.readlink(f"/proc/{os.getppid()}/ns/net"):
            raise RuntimeError("dockerd must be started in a network namespace of its own")
        # Not under pytest's own folder, whose path is too long for a socket.
        self.folder = Path(tempfile.mkdtemp(prefix="roost-docker-"))
        self.socket = self.folder / "docker.sock"
        self.env = {
            "DOCKER_HOST": f"unix://{self.socket}",
            "DOCKER_CONFIG": str(self.folder / "cli"),
        }
        # Relative, so that it is beneath the cgroups that this process is in.
        self._cgroup = self.folder.name

    def start(self):
        settings = {
            "data-root": str(self.folder / "data"),
            "exec-root": str(self.folder / "exec"),
            "pidfile": str(self.folder / "pid"),
            "hosts": [self.env["DOCKER_HOST"]],
            "dns": ["127.0.0.1"],
            "exec-opts": ["native.cgroupdriver=cgroupfs"],
            "cgroup-parent": self._cgroup,
        }
        dockerd = self._programs["dockerd"]
        if " version 20." in subprocess.check_output([dockerd, "--version"], text=True):
            # Or it would write to /etc. Later engines have no such key, and refuse the setting.
            settings["deprecated-key-path"] = str(self.folder / "key.json")
        # Without this process's proxies, and with the runtime that came with the engine.
        beside = Path(dockerd).parent
        env = {"PATH": f"{beside}:/usr/sbin:/usr/bin:/sbin:/bin:/usr/local/bin"}
        script = 'mount -t tmpfs tmpfs /run && exec "$0" --config-file "$1"'
        command = [program("unshare"), "-m", "sh", "-c", script, dockerd]
        if self._mode == "userns-remap":
            settings["userns-remap"] = "ordinary"
            command = [*self._with_ordinary_user(), *command]
        if self._mode == "rootless":
            del settings["cgroup-parent"], settings["exec-opts"]
            os.chown(self.folder, ORDINARY, ORDINARY)
            env |= {"HOME": str(self.folder), "XDG_RUNTIME_DIR": str(self.folder)}
            # A network that the user namespace owns, and from which nothing leads out.
            inside = [program("rootlesskit"), "--propagation=rslave", program("unshare"), "-n"]
            program("newuidmap")
            command = [*self._with_ordinary_user(), *as_ordinary_user(), *inside, *command]
        (self.folder / "daemon.json").write_text(json.dumps(settings))
        return self._run([*command, self.folder / "daemon.json"], self.folder / "log", env=env)

    def _with_ordinary_user(self):
        """A prefix for a command that alone sees an /etc with that user and their subuids."""
        self.folder.chmod(0o755)
        (etc := self.folder / "etc").mkdir(exist_ok=True)
        (etc / "passwd").write_text(f"root:x:0:0::/:\nordinary:x:{ORDINARY}:{ORDINARY}::/:\n")
        (etc / "group").write_text(f"root:x:0:\nordinary:x:{ORDINARY}:\n")
        for name in ("subuid", "subgid"):
            (etc / name).write_text(f"ordinary:{FIRST_SUBUID}:65536\n")
        script = 'for f in "$0"/*; do mount --bind "$f" "/etc/${f##*/}" || exit; done; exec "$@"'
        return [program("unshare"), "-m", "sh", "-c", script, etc]

    def stop(self, number=signal.SIGTERM):
        if self.process is not None and self.process.poll() is None:
            if self._answers() and (left := self.docker("ps", "-aq").split()):
                self.docker("rm", "-f", *left, check=False)
            super().stop(number)

    def __exit__(self, *_):
        self.stop()
        for parent in self.cgroups():
            for folder, _, _ in os.walk(parent, topdown=False):
                with suppress(FileNotFoundError):
                    os.rmdir(folder)
        shutil.rmtree(self.folder)

    def cgroups(self):
        """Those that it has made for its containers to be in."""
        root = Path("/sys/fs/cgroup")
        own = {line.split(":")[2] for line in Path("/proc/self/cgroup").read_text().splitlines()}
        places = [mount / path.lstrip("/") for mount in (root, *root.iterdir()) for path in own]
        return {(p / self._cgroup).resolve() for p in places if (p / self._cgroup).is_dir()}

    def docker(self, *words, check=True, **options):
        """The command's output."""
        done = subprocess.run(
            [self._programs["docker"], *map(str, words)],
            env=os.environ | self.env,
            capture_output=True,
            text=True,
            **options,
        )
        assert not (check and done.returncode), done.stderr
        return done.stdout

    def compose(self, file, project, *words):
        """Run a command of Compose on that file."""
        command = [program("docker-compose"), "-f", file, "-p", project, *words]
        env = {"PATH": os.environ["PATH"], "HOME": str(self.folder)} | self.env
        done = subprocess.run(list(map(str, command)), env=env, capture_output=True, text=True)
        assert not done.returncode, done.stderr

    def make_image(self, name, *, python=True, files=None):
        """Busybox, this machine's Python unless told otherwise, and `files`: text by path."""
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            archive = Path(scratch, "image.tar")
            with tarfile.open(archive, "w", dereference=True) as tar:
                _add_busybox(tar)
                if python:
                    _add_python(tar)
                for path, text in {
                    "/etc/passwd": "root:x:0:0::/:/bin/sh\n",
                    **(files or {}),
                }.items():
                    Path(scratch, "file").write_text(text)
                    Path(scratch, "file").chmod(0o755)
                    tar.add(Path(scratch, "file"), path)
                # A rootless engine makes the folders that an archive leaves out unsearchable.
                names = {Path(name) for name in tar.getnames()}
                for folder in sorted({p for name in names for p in name.parents[:-1]} - names):
                    _add_entry(tar, str(folder), tarfile.DIRTYPE, 0o755)
            self.docker("import", "-c", "ENV PATH=/usr/local/bin:/usr/bin:/bin", archive, name)
        return name

    def _answers(self):
        return self.socket.exists() and bool(
            self.docker("info", "-f", "{{.ID}}", check=False).strip()
        )


def _add_entry(tar, name, kind, mode, target=""):
    entry = tarfile.TarInfo(name)
    entry.type, entry.mode, entry.linkname = kind, mode, target
    tar.addfile(entry)


def _add_busybox(tar):
    busybox = program("busybox")
    tar.add(busybox, "bin/busybox")
    for applet in set(subprocess.check_output([busybox, "--list"], text=True).split()) - {
        "busybox"
    }:
        _add_entry(tar, f"bin/{applet}", tarfile.SYMTYPE, 0o777, "busybox")
    _add_entry(tar, "tmp", tarfile.DIRTYPE, 0o1777)


def _add_python(tar):
    if not SYSTEM_PYTHON.exists():
        unavailable(f"needs {SYSTEM_PYTHON}")
    binary = SYSTEM_PYTHON.resolve()
    library = Path("/usr/lib", binary.name)
    tar.add(binary)
    for name in ("python3", "python"):
        _add_entry(tar, f"usr/bin/{name}", tarfile.SYMTYPE, 0o777, binary.name)
    tar.add(library, filter=lambda entry: None if _LEFT_OUT.search(entry.name) else entry)
    linked = subprocess.check_output(["ldd", binary, *library.glob("lib-dynload/*.so")], text=True)
    needed = set(re.findall(r"(/\S+) \(0x", linked))
    # What uv and most wheels expect to find.
    libc = next(Path(path) for path in needed if "/libc.so" in path)
    for name in ("gcc_s.so.1", "stdc++.so.6", "pthread.so.0", "dl.so.2", "rt.so.1", "util.so.1"):
        needed.add(str(libc.with_name(f"lib{name}")))
    for path in sorted(filter(os.path.exists, needed)):
        tar.add(path)
