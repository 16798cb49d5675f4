"""Real NATS and PostgreSQL servers for tests, in a network namespace with no way out."""

import ctypes
import json
import os
import pwd
import random
import shutil
import signal
import socket
import subprocess
import tempfile
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from harness import wait_for

CLONE_NEWNET = 0x40000000
_PATH = os.pathsep.join(
    [os.environ.get("PATH", ""), "/usr/sbin", "/sbin"]
    + [str(each) for each in sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)]
)
# Debian 12's, and the one that .ci/install-nats gets. NATS_SERVER names another for all the tests
# that do not run on both.
NATS_SERVERS = ("nats-server", "nats-server-current")
_ports = iter(random.SystemRandom().sample(range(10_000, 32_000), 22_000))
_libc = ctypes.CDLL(None, use_errno=True)


def unavailable(why):
    """Skip; or fail, where everything is meant to have been installed."""
    if os.environ.get("REQUIRE_DAEMONS"):
        pytest.fail(why)
    pytest.skip(why)


def program(name):
    return shutil.which(name, path=_PATH) or unavailable(f"needs {name}")


@contextmanager
def own_network():
    """Move this thread, and what it starts, into a new network namespace with only loopback."""
    ip = program("ip")
    with open("/proc/thread-self/ns/net") as outside:
        if _libc.unshare(CLONE_NEWNET):
            unavailable("needs root, to make a network namespace")
        try:
            subprocess.run([ip, "link", "set", "lo", "up"], check=True)
            yield
        finally:
            assert _libc.setns(outside.fileno(), CLONE_NEWNET) == 0


def free_port():
    """One below the range of outgoing connections, which could take it before its server starts."""
    while True:
        port = next(_ports)
        with suppress(OSError), socket.create_server(("", port)):
            return port


def listens(host, port):
    with suppress(OSError), socket.create_connection((host, port), 1):
        return True
    return False


class Daemon:
    """`prefix` is a command that it runs under, such as nsenter."""

    process = None

    def _run(self, command, log, **options):
        with open(log, "a") as file:
            self.process = subprocess.Popen(
                list(map(str, command)),
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                **options,
            )

        def is_up():
            assert self.process.poll() is None, Path(log).read_text()
            return self._answers()

        wait_for(is_up)
        return self

    def stop(self, number=signal.SIGKILL):
        if self.process is not None and self.process.poll() is None:
            self.process.send_signal(number)
            self.process.wait(30)

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_):
        self.stop()


class Nats(Daemon):
    def __init__(
        self, folder, *flags, host="127.0.0.1", prefix=(), jetstream=True, server=None, config=None
    ):
        """`config` is the text of a configuration file."""
        self.folder, self.host = Path(folder), host
        self.port, self.monitor_port, self.route_port = free_port(), free_port(), free_port()
        self.url = f"nats://{host}:{self.port}"
        self.flags = [*(["-js", "-sd", self.folder] if jetstream else []), *flags]
        self._command = [*prefix, program(server or os.environ.get("NATS_SERVER", "nats-server"))]
        self.config = config

    def start(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        own = ["-a", self.host, "-p", self.port, "-m", self.monitor_port]
        if self.config is not None:
            (self.folder / "nats.conf").write_text(self.config)
            own += ["-c", self.folder / "nats.conf"]
        return self._run([*self._command, *own, *self.flags], self.folder / "log")

    @property
    def store(self):
        return self.folder / "jetstream"

    def jetstream_state(self):
        return self.monitor("jsz?streams=1&accounts=1")

    def monitor(self, route):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        url = f"http://{self.host}:{self.monitor_port}/{route}"
        with direct.open(url, timeout=5) as reply:
            return json.load(reply)

    def _answers(self):
        return listens(self.host, self.port)


def cluster_of(servers):
    """Make servers that have not been started yet into one cluster."""
    routes = [f"nats://{each.host}:{each.route_port}" for each in servers]
    for number, (server, route) in enumerate(zip(servers, routes, strict=True)):
        server.name = f"nats-{number}"
        server.flags += ["-n", server.name, "--cluster_name", "test", "--cluster", route]
        server.flags += ["--routes", ",".join(routes)]
    return servers


class Postgres(Daemon):
    def __init__(self, *, host="127.0.0.1", prefix=(), fsync=False, tls=None):
        """`tls` is the files of a certificate and its key."""
        self.host, self.port = host, free_port()
        self.url = self.url_of("postgres")
        self._prefix = list(prefix)
        self._fsync = fsync
        self._tls = tls
        self._bin = Path(program("initdb")).resolve().parent
        try:
            owner = pwd.getpwnam("postgres")
        except KeyError:
            unavailable("needs the user postgres")
        self._owner = owner
        self._as_owner = ["setpriv", f"--reuid={owner.pw_uid}", f"--regid={owner.pw_gid}"]
        self._as_owner.append("--clear-groups")
        self._folder = None

    def url_of(self, database):
        return f"postgresql://postgres@{self.host}:{self.port}/{database}"

    def new_database(self):
        name = f"test_{os.urandom(4).hex()}"
        subprocess.run([self._bin / "psql", "-qc", f"CREATE DATABASE {name}", self.url], check=True)
        return self.url_of(name)

    def start(self):
        if self._folder is None:
            # Not under pytest's own folder, which only this user may enter.
            self._folder = Path(tempfile.mkdtemp(prefix="roost-postgres-"))
            os.chown(self._folder, self._owner.pw_uid, self._owner.pw_gid)
            command = [self._bin / "initdb", "--no-sync", "-A", "trust", "-E", "UTF8", "data"]
            subprocess.run(
                [*self._as_owner, *command], cwd=self._folder, check=True, capture_output=True
            )
            with open(self._folder / "data/pg_hba.conf", "a") as rules:
                rules.write("host all all samenet trust\n")
        command = [self._bin / "postgres", "-D", "data", "-h", self.host, "-p", self.port]
        command += ["-k", self._folder, *([] if self._fsync else ["-F"])]
        if self._tls is not None:
            for file, name in zip(self._tls, ("server.crt", "server.key"), strict=True):
                copy = shutil.copyfile(file, self._folder / "data" / name)
                os.chown(copy, self._owner.pw_uid, self._owner.pw_gid)
                os.chmod(copy, 0o600)
            command.append("-l")
        log = self._folder / "log"
        return self._run([*self._prefix, *self._as_owner, *command], log, cwd=self._folder)

    def stop(self, number=signal.SIGQUIT):
        """By default as in a crash, so that the next start has to recover."""
        super().stop(number)

    def __exit__(self, *_):
        self.stop()
        if self._folder is not None:
            shutil.rmtree(self._folder)

    def _answers(self):
        return not subprocess.run([self._bin / "pg_isready", "-qd", self.url]).returncode
