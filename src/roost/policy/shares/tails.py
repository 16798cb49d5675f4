"""What a job scheduler learns for itself: its tasks' times, and how often its jobs were late."""

import math
from bisect import bisect_left, insort
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from roost.model.settings.slo import Slo
from roost.policy.shares.forktail import Fanout, Tasks, tail, tail_of_unlike, task_probability

WINDOW = 8192
# A quantile counts as measured once this many samples lie above it.
MIN_BEYOND = 5
# Further out, the tail is continued from this many of the largest, if there are ten times as many.
LARGEST = 30

TIGHTEN = 1.25
MAX_CORRECTION = 4.0

Basis = Literal["forktail", "extrapolated", "measured"]


class Samples:
    """The latest times of a function's tasks, without their waits for a worker or a CPU."""

    __slots__ = ("_arrived", "_shift", "_sorted", "_squares", "_sum", "_unsummed", "_window")

    def __init__(self, times: Iterable[float] = (), window: int = WINDOW) -> None:
        self._window = window
        self._arrived = deque(times, maxlen=window)
        self._sorted = sorted(self._arrived)
        self._sum_afresh()

    def __len__(self) -> int:
        return len(self._sorted)

    def add(self, time: float) -> None:
        leaving = self._shift
        if len(self) == self._window:
            leaving = self._sorted.pop(bisect_left(self._sorted, self._arrived[0]))
        self._arrived.append(time)
        insort(self._sorted, time)
        self._sum += time - leaving
        self._squares += (time - self._shift) ** 2 - (leaving - self._shift) ** 2
        self._unsummed += 1
        if self._unsummed > len(self) // 2:
            self._sum_afresh()

    @property
    def mean(self) -> float | None:
        return self._shift + self._sum / len(self) if self._sorted else None

    @property
    def cv(self) -> float | None:
        """The standard deviation over the mean."""
        if len(self) < 2 or not (mean := self.mean) or mean < 0:
            return None
        return math.sqrt(max(self._squares - self._sum**2 / len(self), 0) / (len(self) - 1)) / mean

    def quantile(self, probability: float) -> float | None:
        """The measured quantile, or None until enough samples lie above it."""
        beyond = int(len(self) * (1 - probability) + 1e-9)
        return self._sorted[-min(beyond + 1, len(self))] if beyond >= MIN_BEYOND else None

    def extrapolated(self, probability: float) -> float | None:
        """A quantile beyond the samples, if the tail goes on falling exponentially."""
        if len(self) < 10 * LARGEST:
            return None
        threshold = self._sorted[-LARGEST - 1]
        excess = sum(self._sorted[-LARGEST:]) / LARGEST - threshold
        return threshold + excess * math.log(LARGEST / len(self) / max(1 - probability, 1e-15))

    def _sum_afresh(self) -> None:
        """Recompute the running sums around the median, to shed their rounding errors."""
        self._shift = self._sorted[len(self) // 2] if self._sorted else 0.0
        self._sum = math.fsum(time - self._shift for time in self._sorted)
        self._squares = math.fsum((time - self._shift) ** 2 for time in self._sorted)
        self._unsummed = 0


class Tail(NamedTuple):
    # The job's tail latency over a task's mean time.
    factor: float
    basis: Basis


def job_tail(
    probability: float,
    fanout: Fanout,
    cv: float,
    samples: Samples | None = None,
    waves: int = 1,
    nodes: Sequence[Tasks] = (),
) -> Tail:
    """A job's tail over a task's mean. In waves, it is the slowest sum or one straggler.

    `nodes` has the times on unlike nodes, and how the tasks are divided among them.
    """
    slowest = _slowest_task(task_probability(probability, fanout), cv, samples, nodes)
    if waves == 1:
        return slowest
    at_once = math.ceil(largest(fanout) / waves)
    sums = Tail(tail(waves, waves * cv**2, at_once, probability), "forktail")
    return max(sums, slowest._replace(factor=slowest.factor + waves - 1))


def largest(fanout: Fanout) -> int:
    return fanout if isinstance(fanout, int) else max(fanout)


def _slowest_task(each: float, cv: float, samples: Samples | None, nodes: Sequence[Tasks]) -> Tail:
    if nodes:
        tasks = sum(node.tasks for node in nodes)
        shares = [node._replace(tasks=node.tasks / tasks) for node in nodes]
        factor = tail_of_unlike(shares, each) / sum(node.mean * node.tasks for node in shares)
    else:
        factor = tail(1.0, cv**2, 1, each)
    modelled = Tail(factor, "forktail")
    if samples is None or not (mean := samples.mean):
        return modelled
    if measured := samples.quantile(each):
        return Tail(measured / mean, "measured")
    return max(modelled, Tail((samples.extrapolated(each) or 0.0) / mean, "extrapolated"))


class Correction:
    """By how much to tighten a function's budgets, since the model is no guarantee.

    A late job raises it by a quarter. Jobs in time lower it so slowly that it rests where half as
    many are late as the SLO allows.
    """

    __slots__ = ("factor",)

    def __init__(self) -> None:
        self.factor = 1.0

    def observe(self, slo: Slo, latency_s: float) -> None:
        aim = (1 - slo.probability) / 2
        power = 1.0 if latency_s > slo.latency_s else -aim / (1 - aim)
        self.factor = min(max(self.factor * TIGHTEN**power, 1.0), MAX_CORRECTION)
