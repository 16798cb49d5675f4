"""How many items go into a batch of a function with `batch=`, and how long the first one waits.

Sizes are measured in classes, each up to twice as large as the one before. The size chosen is the
smallest that is nearly as quick for each item as any, since a smaller batch answers sooner and
leaves items for other workers. Waiting pays only while a further item is likely to come sooner than
a batch of its own would cost.
"""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import linear_regression, median
from typing import NamedTuple

from roost.policy.nodes.admission import CPU_BOUND_CORES
from roost.policy.nodes.request import WorkerKind
from roost.policy.nodes.state import NodeState
from roost.policy.nodes.threads import count_free_cores

# A size counts as nearly the best if its time for each item is within this factor of the best.
NEARLY_BEST = 1.03
SMOOTHING = 0.25
# One batch in this many takes the next size up or down, whose figure may be missing or old.
EXPLORE_EVERY = 12
# What Roost itself spends between two batches of a worker.
HANDOVER_S = 0.0003
# Until a batch has been measured, items wait this long for a worker that is busy.
UNKNOWN_WAIT_S = 0.1
REMEMBERED_GAPS = 7
# A burst is taken to be over after a silence of so many usual gaps.
SILENT_GAPS = 4


class SizeTime(NamedTuple):
    """The averages of one class of sizes."""

    items: float
    run_s: float


# By class: n for the sizes above 2**(n-1) and up to 2**n.
BatchTimes = dict[int, SizeTime]


@dataclass(slots=True)
class Arrivals:
    """When a function's latest items came, and how many batches it has been sent."""

    last_s: float | None = None
    gaps_s: deque[float] = field(default_factory=lambda: deque(maxlen=REMEMBERED_GAPS))
    batches: int = 0

    def note(self, items: int, now_s: float) -> None:
        if self.last_s is not None:
            self.gaps_s.append(now_s - self.last_s)
        self.gaps_s.extend([0.0] * min(items - 1, REMEMBERED_GAPS))
        self.last_s = now_s


def learn(times: BatchTimes, items: int, run_s: float) -> None:
    new = SizeTime(items, run_s)
    if (old := times.get(_class_of(items))) is not None:
        new = SizeTime(*(a + SMOOTHING * (b - a) for a, b in zip(old, new, strict=True)))
    times[_class_of(items)] = new


def fixed_s(times: BatchTimes) -> float:
    """What a batch costs whatever its size. With one size known, an item's whole time."""
    least = min(times.values())
    if len(times) == 1:
        return least.run_s / least.items + HANDOVER_S
    # The small sizes say most about it, and the large ones' noise would drown them.
    _, intercept_s = linear_regression(*zip(*sorted(times.values())[:3], strict=True))
    return min(max(intercept_s, 0.0), least.run_s) + HANDOVER_S


def expected_s(times: BatchTimes, items: int) -> float:
    """How long a batch takes, going by the nearest size that has been measured."""
    near = min(times.values(), key=lambda each: max(each.items / items, items / each.items))
    constant_s = fixed_s(times) - HANDOVER_S if len(times) > 1 else 0.0
    return constant_s + max(0.0, near.run_s - constant_s) * items / near.items


def best_size(times: BatchTimes, limit: int, target_s: float | None, batches: int) -> int:
    """The most items for the next batch. `batches` counts those before it."""
    if not times:
        return limit
    if target_s is not None:
        # An item may have to wait for one batch before its own. If none fits, small ones would
        # only let the queue grow.
        allowed_s = max(target_s / 2, 1.25 * expected_s(times, 1))
        while limit > 1 and expected_s(times, limit) > allowed_s:
            limit = limit * 3 // 4
    top = _class_of(limit)
    costs_s = {n: (t.run_s + HANDOVER_S) / t.items for n, t in times.items() if n <= top}
    if not costs_s:
        return limit
    best = min(n for n, cost_s in costs_s.items() if cost_s <= NEARLY_BEST * min(costs_s.values()))
    if best == max(costs_s):
        # Nothing says that larger ones are no better.
        best = top
    if batches % EXPLORE_EVERY == EXPLORE_EVERY - 1:
        best += 1 if batches // EXPLORE_EVERY % 2 else -1
    return min(limit, 1 << max(0, best))


def has_free_worker(nodes: Iterable[NodeState], kind: WorkerKind, usual_cores: float) -> bool:
    """Whether a further batch could run at full speed now.

    An idle worker with no free core does not count for a function that computes. Its batch would
    only slow the running ones, and all would stay small when the CPU can least afford that.
    """
    computes = usual_cores >= CPU_BOUND_CORES
    with_idle = (node for node in nodes if kind in node.idle_by_kind)
    return any(not computes or count_free_cores(node) > 0 for node in with_idle)


def send_by_s(
    times: BatchTimes,
    arrivals: Arrivals,
    size: int,
    first_s: float,
    limit_s: float | None,
    *,
    is_worker_busy: bool,
) -> float:
    """The time until which a partial batch may wait, if its first item came at `first_s`.

    `is_worker_busy` says that no worker is free, though one is about to be.
    """
    if limit_s is None:
        limit_s = 2 * expected_s(times, size) if times else UNKNOWN_WAIT_S
    if is_worker_busy:
        return first_s + limit_s
    if not times or len(arrivals.gaps_s) < REMEMBERED_GAPS or arrivals.last_s is None:
        return first_s
    gap_s, worth_s = median(arrivals.gaps_s), fixed_s(times) / 2
    if gap_s >= worth_s:
        return first_s
    return min(first_s + limit_s, arrivals.last_s + min(worth_s, SILENT_GAPS * gap_s))


def _class_of(items: int) -> int:
    return (items - 1).bit_length()
