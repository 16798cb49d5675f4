"""Time spent waiting for a CPU, summed over threads.

The kernel keeps this figure for each thread and drops it when the thread ends, so a total that
never falls has to remember the threads that it has seen.
"""

from __future__ import annotations

from roost.worker.linux import procfs


class Waits:
    """CPU waits as of the last `update`. `ran_s` is the CPU time that they account for."""

    __slots__ = ("_ended_ran_s", "_threads", "ended_wait_s", "live_wait_s", "ran_s")

    def __init__(self) -> None:
        self._threads: dict[int, tuple[float, float]] = {}
        self._ended_ran_s = 0.0
        self.ran_s = self.live_wait_s = self.ended_wait_s = 0.0

    @property
    def wait_s(self) -> float:
        return self.live_wait_s + self.ended_wait_s

    def note(self, pid: int, thread: int) -> bool:
        """Record one thread's figures, if it is there. Any thread may call this."""
        fields = procfs.read(f"/proc/{pid}/task/{thread}/schedstat").split()
        if fields:
            self._threads[thread] = (int(fields[0]) / 1e9, int(fields[1]) / 1e9)
        return bool(fields)

    def update(self, pids: list[int], without_thread: int = 0) -> bool:
        """Look at every thread of these processes, and say whether any could be read."""
        ended = set(self._threads)
        live = [
            thread
            for pid in pids
            for thread in procfs.numbered(f"/proc/{pid}/task")
            if thread != without_thread and self.note(pid, thread)
        ]
        for thread in ended.difference(live):
            ran_s, wait_s = self._threads.pop(thread)
            self._ended_ran_s += ran_s
            self.ended_wait_s += wait_s
        figures = list(self._threads.values())
        self.ran_s = self._ended_ran_s + sum(ran_s for ran_s, _ in figures)
        self.live_wait_s = sum(wait_s for _, wait_s in figures)
        return bool(live)
