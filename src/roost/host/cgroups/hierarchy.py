"""What one server keeps in one cgroup hierarchy, all of it beneath its own cgroup.

    OWN/              where this process was started
      NAME/           locked for as long as the server runs
        server/       v2 only: this process, moved out of OWN
      NAME+ID/        one worker and its descendants

Workers stand beside the server, not under a common parent. The kernel gives a parent's whole weight
to whichever children are running, so no weight for it would be right while some of them sleep.

In v2 a cgroup cannot both hold processes and hand a controller to its children; only the root is
exempt. So Roost steps down into `server/`, which works only if it was alone in OWN. That folder
also records, for whoever cleans up after a crash, that Roost turned controllers on in OWN.
"""

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from roost.host.cgroups.files import (
    Location,
    destroy,
    kill,
    pids_in,
    remove_when_empty,
    write,
)
from roost.worker.linux.procfs import read_text

_DELEGATE = (
    "start Roost with `systemd-run --user --scope -p Delegate=yes roost serve`, "
    "or as a service with Delegate=yes"
)


class Unusable(Exception):
    """A cgroup controller cannot be used here. The message says why, and what to do."""


class Hierarchy:
    def __init__(self, own: Location, name: str) -> None:
        self.version = own.version
        self._mount, self._own = own.mount, own.path
        self._anchor = own.path / name
        self._leaf = self._anchor / "server"
        self._lock_fd: int | None = None

    @property
    def has_leftovers(self) -> bool:
        return self._lock_fd is None and os.path.isdir(self._anchor)

    def worker_path(self, worker_id: str) -> Path:
        return self._own / f"{self._anchor.name}+{worker_id}"

    def take(self) -> None:
        """Claim the name, and clear what a crashed server left under it."""
        if self._lock_fd is None:
            self._anchor.mkdir(exist_ok=True)
            self._lock_fd = _lock(self._anchor)
            kill(self._leaf)
            destroy(self._workers())

    def make_way(self, controller: str) -> None:
        """On v2, do the part of `hand_down` that cannot be done once there are children."""
        own = self._own
        if controller not in read_text(own / "cgroup.controllers").split():
            raise Unusable(f"the {controller} controller is not delegated to {own}; {_DELEGATE}")
        self.take()
        if self._hands_down(controller):
            return
        if not self._is_root:
            if set(pids_in(own)) - {os.getpid()}:
                raise Unusable(f"other processes share the cgroup {own}; {_DELEGATE}")
        elif controller != "memory":
            # Turning it on there would change how every other process is scheduled.
            raise Unusable(
                f"the root cgroup does not hand down the {controller} controller; "
                f"write +{controller} to {own / 'cgroup.subtree_control'}"
            )
        self._leaf.mkdir(exist_ok=True)
        if not self._is_root and pids_in(own):
            write(self._leaf / "cgroup.procs", os.getpid())

    def hand_down(self, controller: str) -> None:
        """Make the controller available to workers' cgroups."""
        self.take()
        if self.version == 2 and not self._hands_down(controller):
            with _same_affinity():
                write(self._own / "cgroup.subtree_control", f"+{controller}")

    def close(self) -> None:
        """Kill the workers that remain and put the hierarchy back as it was."""
        lock_fd, self._lock_fd = self._lock_fd, None
        if lock_fd is None:
            return
        destroy(self._workers())
        if self._leaf.is_dir():
            self._hand_back()
        with suppress(OSError):
            self._anchor.rmdir()
        os.close(lock_fd)

    def explain(self, error: Unusable | OSError, controller: str) -> str:
        if isinstance(error, Unusable):
            return str(error)
        if error.errno == errno.EROFS:
            return f"{self._mount} is read-only; in a container, mount its own cgroup writable"
        if error.errno in (errno.EACCES, errno.EPERM):
            own_one = f"start Roost in a {controller} cgroup that it owns"
            remedy = _DELEGATE if self.version == 2 else own_one
            return f"this user may not make cgroups in {self._own}; {remedy}"
        return f"cannot set up cgroups in {self._own}: {error.strerror}"

    @property
    def _is_root(self) -> bool:
        return not (self._own / "cgroup.type").exists()

    def _hands_down(self, controller: str) -> bool:
        return controller in read_text(self._own / "cgroup.subtree_control").split()

    def _workers(self) -> list[Path]:
        return list(self._own.glob(self.worker_path("*").name))

    def _hand_back(self) -> None:
        with _same_affinity():
            for controller in ("memory",) if self._is_root else ("cpu", "cpuset", "memory"):
                # The kernel refuses while another child of OWN hands it on, as it should.
                with suppress(OSError):
                    write(self._own / "cgroup.subtree_control", f"-{controller}")
        # Children started meanwhile were born in the leaf; without Roost they would be in OWN.
        for pid in filter(None, pids_in(self._leaf)):
            with suppress(OSError):
                write(self._own / "cgroup.procs", pid)
        remove_when_empty([self._leaf])


def _lock(folder: Path) -> int:
    """Tell a crashed server's cgroup from a live one's: the kernel drops a dead process's lock."""
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(fd)
        raise Unusable(f"another running Roost uses {folder}; stop it first") from None
    return fd


@contextmanager
def _same_affinity() -> Iterator[None]:
    """Restore this process's CPU affinity, which Linux before 6.2 resets on entering a cpuset."""
    cpus = os.sched_getaffinity(0)
    try:
        yield
    finally:
        if os.sched_getaffinity(0) != cpus:
            with suppress(OSError):
                os.sched_setaffinity(0, cpus)
