"""What repeated looks at a worker and its descendants add up to, for the call that it is on."""

from roost.model.usage import Sample
from roost.wire.workers.reading import Seen
from roost.worker.linux import procfs
from roost.worker.measuring.ended_children import missed_wait_s
from roost.worker.measuring.waits import Waits


class CallWatch:
    """Sums the samples of one call. Make it before the call's first sample updates the `Waits`."""

    def __init__(self, started_s: float, own: Waits, children: Waits) -> None:
        self.started_s = self._looked_s = started_s
        self._own, self._children = own, children
        self._before = (own.ran_s, children.ran_s, children.wait_s)
        # The number of ready threads, integrated over time.
        self._ready_s = 0.0
        self._peak_bytes = 0

    def note(self, at_s: float, ready_threads: int, memory_bytes: int = 0) -> None:
        """Record a sample, which stands for all the time since the previous one."""
        self._ready_s += ready_threads * max(0.0, at_s - self._looked_s)
        self._looked_s = at_s
        self._peak_bytes = max(self._peak_bytes, memory_bytes)

    def seen(self) -> Seen:
        _, ran_s, wait_s = self._before
        ready_threads = self._ready_s / max(self._looked_s - self.started_s, 1e-6)
        children = self._children
        return Seen(
            children.ran_s - ran_s, children.wait_s - wait_s, ready_threads, self._peak_bytes
        )

    def missed_wait_s(self, start: Sample, cpu_s: float, wait_s: float) -> float:
        """Estimate the CPU wait of children that ended unseen since the call began."""
        if start.cpu_s is None or start.cpu_wait_s is None:
            return 0.0
        seen, used_s = self.seen(), cpu_s - start.cpu_s
        missed_cpu_s = used_s - seen.ran_s - (self._own.ran_s - self._before[0])
        elapsed_s = self._looked_s - self.started_s
        return missed_wait_s(seen, missed_cpu_s, elapsed_s, used_s, wait_s - start.cpu_wait_s)


def count_ready_threads(pids: list[int]) -> int:
    """How many threads of these processes are running, or waiting for a CPU."""
    return sum(
        procfs.read(f"/proc/{pid}/task/{thread}/stat").rpartition(b")")[2].startswith(b" R")
        for pid in pids
        for thread in procfs.numbered(f"/proc/{pid}/task")
    )
