"""The cgroup file system: where this process is in it, and reading, writing and removing."""

import os
import re
import signal
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from roost.worker.linux.procfs import read_text

PROC = Path("/proc")
# Killed processes leave their cgroup within milliseconds, unless they are stuck in the kernel.
_EXIT_WAIT_S = 5.0


@dataclass(frozen=True)
class Location:
    version: int
    mount: Path
    path: Path

    def lineage(self) -> Iterator[Path]:
        yield self.path
        yield from (folder for folder in self.path.parents if folder.is_relative_to(self.mount))


def own_cgroup(controller: str) -> Location | None:
    """This process's folder in the hierarchy that has `controller`: a v1 mount, or else v2."""
    memberships = {}
    for line in read_text(PROC / "self/cgroup").splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        memberships.update(dict.fromkeys(controllers.split(","), Path(path)))
    version = 1 if controller in memberships else 2
    own = memberships.get(controller if version == 1 else "")
    # ".." means that the process is outside its cgroup namespace, where no mount shows it.
    if own is None or ".." in own.parts:
        return None
    # A later mount hides an earlier one at the same place.
    for line in reversed(read_text(PROC / "self/mountinfo").splitlines()):
        head, _, tail = line.partition(" - ")
        kind, options = tail.partition(" ")[0], tail.rpartition(" ")[2].split(",")
        if (kind == "cgroup" and controller in options) if version == 1 else kind == "cgroup2":
            # In a container the mount's root is the container's cgroup, not the hierarchy's.
            root, mount = (Path(_unescape(field)) for field in head.split(" ")[3:5])
            if own.is_relative_to(root) and os.path.isdir(mount / own.relative_to(root)):
                return Location(version, mount, mount / own.relative_to(root))
    return None


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)


def kill(path: Path) -> None:
    with suppress(OSError):
        write(path / "cgroup.kill", 1)
        return
    # v1, or v2 before Linux 5.14. A process with SIGKILL pending cannot fork, so none is missed
    # once a pass finds nobody new. A process of another PID namespace is listed as 0.
    done = {0, os.getpid()}
    while pids := {pid for folder in _tree(path) for pid in pids_in(folder)} - done:
        for pid in pids:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        done |= pids


def remove(path: Path) -> bool:
    for folder in _tree(path):
        with suppress(OSError):
            folder.rmdir()
    return not os.path.isdir(path)


def destroy(paths: list[Path]) -> None:
    for path in paths:
        kill(path)
    remove_when_empty(paths)


def remove_when_empty(paths: list[Path]) -> None:
    deadline_s = time.monotonic() + _EXIT_WAIT_S
    while (paths := [p for p in paths if not remove(p)]) and time.monotonic() < deadline_s:
        time.sleep(0.002)


def _tree(path: Path) -> list[Path]:
    """A cgroup and any that user code made inside it, deepest first."""
    return [Path(folder) for folder, _, _ in os.walk(path, topdown=False)]


def pids_in(path: Path) -> list[int]:
    return [int(pid) for pid in read_text(path / "cgroup.procs").split()]


def counter(path: Path, key: str) -> int | None:
    for line in read_text(path).splitlines():
        name, _, value = line.partition(" ")
        if name == key:
            return number(value)
    return None


def number(text: str) -> int | None:
    return int(text) if text.isdecimal() else None


def write(path: Path, value: int | str) -> None:
    # Without O_CREAT, so that a file this kernel lacks is "not found", not "permission denied".
    fd = os.open(path, os.O_WRONLY)
    try:
        os.write(fd, str(value).encode())
    finally:
        os.close(fd)
