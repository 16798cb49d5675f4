"""The wait for a CPU of child processes that have ended, of which the kernel keeps no record."""

from __future__ import annotations

from roost.wire.workers.reading import Seen

# With no more than this share of CPU time missed, the part that was seen speaks for the rest.
_SMALL_SHARE = 0.25


def missed_wait_s(
    seen: Seen, missed_cpu_s: float, elapsed_s: float, cpu_s: float, known_wait_s: float
) -> float:
    """Estimate the wait that goes with the CPU time that children used after their last look.

    The last three arguments are the whole call's.
    """
    if missed_cpu_s <= 0:
        return 0.0
    explained_s = cpu_s + known_wait_s
    if seen.wait_s > seen.ran_s and missed_cpu_s > _SMALL_SHARE * seen.ran_s:
        # Brief children on crowded CPUs. The kernel adds a wait only when it ends, so looks miss
        # most of theirs. But a thread that is ready and not running is waiting.
        return max(0.0, seen.ready_threads * elapsed_s - explained_s)
    if seen.ran_s <= 0:
        return 0.0
    most_s = max(1.0, seen.ready_threads) * elapsed_s - explained_s
    return max(0.0, min(missed_cpu_s * seen.wait_s / seen.ran_s, most_s))
