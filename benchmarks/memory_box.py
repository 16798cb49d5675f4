"""A memory cgroup that a contender takes for its machine, as it would a container's."""

import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from roost.host.cgroups.files import counter, destroy, own_cgroup

_numbers = itertools.count()


@dataclass(frozen=True)
class MemoryBox:
    path: Path
    mount: Path

    @property
    def prefix(self) -> list[str]:
        """A command that runs its arguments inside.

        Ray and Dask read their limit at the top of the mount, so a mount namespace shows it there.
        """
        script = 'echo $$ > "$1/cgroup.procs" && mount --bind "$1" "$2" && shift 2 && exec "$@"'
        return ["unshare", "--mount", "sh", "-c", script, "sh", str(self.path), str(self.mount)]

    @property
    def kills(self) -> int:
        """The processes that the kernel has killed for the limit."""
        return sum(counter(file, "oom_kill") or 0 for file in self.path.rglob("memory.oom_control"))

    def take_peak_mb(self) -> float:
        """The most that it has held since the last time, with the cache of its files."""
        file = self.path / "memory.max_usage_in_bytes"
        peak_bytes = int(file.read_text())
        file.write_text("0")
        return peak_bytes / 2**20


@contextmanager
def memory_box(limit_mb: int) -> Iterator[MemoryBox]:
    """Made beneath this process's own cgroup. Leaving kills what is still inside."""
    own = own_cgroup("memory")
    if own is None or own.version != 1 or not os.access(own.path, os.W_OK):
        raise SystemExit("this benchmark needs root, and the memory controller on cgroup v1")
    path = own.path / f"roost-bench-{os.getpid()}-{next(_numbers)}"
    path.mkdir()
    try:
        (path / "memory.limit_in_bytes").write_text(str(limit_mb * 2**20))
        (path / "memory.swappiness").write_text("0")
        yield MemoryBox(path, own.mount)
    finally:
        destroy([path])
