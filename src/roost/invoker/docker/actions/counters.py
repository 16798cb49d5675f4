"""A container's counters, opened from outside. Those that this node may not see are unknown."""

from roost.host.docker.kernel import MainProcess
from roost.worker.measuring.counters import Counters


class OutsideCounters(Counters):
    def __init__(self, process: MainProcess | None = None) -> None:
        super().__init__(process.open_counters() if process else {})
        self._process = process
        self._peak_bytes: int | None = None
        self._oom_kills = 0
        # It outlives the cgroup, which goes as soon as the container stops.
        self.last_cpu_s: float | None = None

    def cpu_s(self) -> float | None:
        if (cpu_s := super().cpu_s()) is not None:
            self.last_cpu_s = cpu_s
        return cpu_s

    def io_bytes(self) -> int | None:
        return self._process.io_bytes() if self._process else None

    def memory_bytes(self) -> int | None:
        if (used_bytes := super().memory_bytes()) is not None:
            self._peak_bytes = max(used_bytes, self._peak_bytes or 0)
        return used_bytes

    def peak_bytes(self) -> int | None:
        """The most that `memory_bytes` has given since `forget_peak`."""
        return self._peak_bytes

    def forget_peak(self) -> None:
        self._peak_bytes = None

    def oom_kills(self) -> int:
        """Count the kills for memory, and remember the count once the cgroup has gone."""
        self._oom_kills = max(self._oom_kills, super().oom_kills() or 0)
        return self._oom_kills

    def note_oom_kill(self) -> None:
        self._oom_kills += 1
