"""Fan-out jobs on nodes that run one task at a time: the highest load at which every SLO holds.

Jobs arrive as a Poisson stream and send their tasks to distinct nodes, drawn at random. Times are
in milliseconds, and the mean task takes one. Every queue order and load gets the very same jobs.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import pairwise, product
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from roost.model.errors import InvalidInput
from roost.model.settings.slo import Slo
from roost.policy.shares.deadlines import queue_key, start_by_s
from roost.policy.shares.tails import WINDOW, Samples, job_tail

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

MAX_TASKS = 20_000_000
# A class and fanout is judged only if this many of its jobs may be late.
MIN_LATE_JOBS = 5
# The default SLOs, over the unloaded p99 of the largest fanout.
SLO_MULTIPLES = (1.488, 2.238)
# Of the lognormal with a mean of 1 and a coefficient of variation of 2.
SIGMA = math.sqrt(math.log(5))
# Schedulers budget anew this many times. The first stretch only teaches them, and fills the queues.
STRETCHES = 50
MAX_LOAD = 0.96
BISECTIONS = 6


@dataclass(frozen=True)
class Scenario:
    nodes: int
    jobs: int
    fanouts: Mapping[int, float]
    # Each is a class with an equal share of the jobs.
    slos: Sequence[Slo]
    service: str
    seed: int


class Order(NamedTuple):
    name: str
    # Only for roost.
    schedulers: int | None = None

    @property
    def is_baseline(self) -> bool:
        """Whether it is only simulated. A server has one job scheduler, with Roost's order."""
        return self.schedulers != 1

    def __str__(self) -> str:
        several = f", {self.schedulers} schedulers" if (self.schedulers or 0) > 1 else ""
        return self.name + several + " (baseline)" * self.is_baseline


class Trial(NamedTuple):
    load: float
    # The highest ratio of a tail to its target, among all classes and fanouts.
    worst: float


class Outcome(NamedTuple):
    order: Order
    # None if even the lowest load tried misses an SLO.
    highest_load: float | None
    trials: list[Trial]


def orders(schedulers: int) -> list[Order]:
    """List the queue orders to compare, with FIFO first."""
    own = [Order("roost", count) for count in sorted({1, schedulers})]
    return [Order("fifo"), Order("priority"), Order("edf"), *own]


def figures(outcomes: Sequence[Outcome]) -> list[dict[str, object]]:
    fifo = outcomes[0].highest_load
    return [
        order._asdict()
        | {
            "baseline": order.is_baseline,
            "highest_load": load,
            "over_fifo": load / fifo if load and fifo else None,
            "trials": [{"load": t.load, "worst_tail_over_target": t.worst} for t in trials],
        }
        for order, load, trials in outcomes
    ]


def default_fanouts(nodes: int) -> dict[int, float]:
    """Mix fanouts of one node, a tenth and all nodes, so that each brings as many tasks."""
    return {k: nodes / k for k in (1, max(1, nodes // 10), nodes)}


def default_slos(service: str, fanout: int) -> list[Slo]:
    each = 0.99 ** (1 / fanout)
    if service == "exponential":
        unloaded_ms = -math.log1p(-each)
    else:
        unloaded_ms = math.exp(NormalDist(-(SIGMA**2) / 2, SIGMA).inv_cdf(each))
    return [Slo(99.0, float(f"{multiple * unloaded_ms / 1000:.3g}")) for multiple in SLO_MULTIPLES]


class Jobs:
    """A scenario's draws. Tasks are in the order of their jobs, and jobs in that of arrival."""

    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        rng = np.random.default_rng(scenario.seed)
        self._sizes = np.array(list(scenario.fanouts))
        shares = np.array(list(scenario.fanouts.values())) / sum(scenario.fanouts.values())
        _check(scenario, float(shares @ self._sizes), float(shares.min()))
        self.kind = rng.choice(len(shares), scenario.jobs, p=shares)
        self.slo = rng.integers(len(scenario.slos), size=scenario.jobs)
        self.fanout = self._sizes[self.kind]
        self._first_task = self.fanout.cumsum() - self.fanout
        self._job = np.arange(scenario.jobs).repeat(self.fanout)
        gap_ms = float(shares @ self._sizes) / scenario.nodes
        self._at_full_load_ms = rng.exponential(gap_ms, scenario.jobs).cumsum()
        if scenario.service == "exponential":
            self.service_ms = rng.exponential(1.0, len(self._job))
        else:
            self.service_ms = rng.lognormal(-(SIGMA**2) / 2, SIGMA, len(self._job))
        self._tasks_by_node = self._spread(rng)
        self._edges = np.linspace(0, scenario.jobs, STRETCHES + 1).astype(int).tolist()
        self._learned: dict[int, list[float]] = {}

    def latencies_ms(self, order: Order, load: float) -> Floats:
        arrived_ms = self._at_full_load_ms / load
        ranks = self._ranks(order, arrived_ms)
        finished_ms = np.empty(len(self._job))
        for tasks in self._tasks_by_node:
            jobs = self._job[tasks]
            finished_ms[tasks] = serve(arrived_ms[jobs], self.service_ms[tasks], ranks[jobs])
        return np.asarray(np.maximum.reduceat(finished_ms, self._first_task) - arrived_ms)

    def tails_ms(self, order: Order, load: float) -> dict[tuple[Slo, int], float]:
        counted = slice(self._edges[1], None)
        latencies_ms = self.latencies_ms(order, load)[counted]
        classes, fanouts = self.slo[counted], self.fanout[counted]
        return {
            (slo, k): float(
                np.quantile(latencies_ms[(classes == n) & (fanouts == k)], slo.probability)
            )
            for (n, slo), k in product(enumerate(self.scenario.slos), self.scenario.fanouts)
        }

    def learned_tails_s(self, schedulers: int) -> list[float]:
        """Each job's unloaded tail, as its scheduler estimates it from its own earlier tasks."""
        if schedulers not in self._learned:
            tails_s = np.zeros(self.scenario.jobs)
            for scheduler in range(schedulers):
                own = np.flatnonzero(self._job % schedulers == scheduler)
                for start, end in pairwise(self._edges[1:]):
                    # The jobs just before the stretch may still be running.
                    finished = self._first_task[start - self._edges[1] // 4]
                    seen = own[: own.searchsorted(finished)][-WINDOW:]
                    jobs = slice(start + (scheduler - start) % schedulers, end, schedulers)
                    table_s = self._estimates_s(Samples((self.service_ms[seen] / 1000).tolist()))
                    tails_s[jobs] = table_s[self.slo[jobs], self.kind[jobs]]
            self._learned[schedulers] = tails_s.tolist()
        return self._learned[schedulers]

    def _estimates_s(self, samples: Samples) -> Floats:
        factors = [
            [
                job_tail(slo.probability, k, samples.cv or 1.0, samples).factor
                for k in self.scenario.fanouts
            ]
            for slo in self.scenario.slos
        ]
        return np.asarray(np.array(factors) * (samples.mean or 0.0))

    def _ranks(self, order: Order, arrived_ms: Floats) -> Ints:
        slos = self.scenario.slos
        target_ms = np.array([slo.latency_s * 1000 for slo in slos])[self.slo]
        if order.schedulers is None:
            keys = {"fifo": arrived_ms, "priority": target_ms, "edf": arrived_ms + target_ms}
            line = keys[order.name].argsort(kind="stable")
        else:
            tails_s = self.learned_tails_s(order.schedulers)
            jobs = zip((arrived_ms / 1000).tolist(), self.slo.tolist(), tails_s, strict=True)
            # With a deadline, a key does not change while its task waits.
            own = [queue_key(start_by_s(at, slos[n], tail), at, at) for at, n, tail in jobs]
            line = np.array(sorted(range(len(own)), key=own.__getitem__))
        ranks: Ints = np.empty(len(line), np.int64)
        ranks[line] = np.arange(len(line))
        return ranks

    def _spread(self, rng: np.random.Generator) -> list[Ints]:
        nodes = self.scenario.nodes
        node = rng.integers(nodes, size=len(self._job))
        for k in self._sizes[self._sizes > 1].tolist():
            firsts = self._first_task[self.fanout == k]
            for some in np.array_split(firsts, 1 + len(firsts) * nodes // 1_000_000):
                drawn = rng.random((len(some), nodes)).argpartition(k - 1)[:, :k]
                node[some[:, None] + np.arange(k)] = drawn
        return np.split(node.argsort(kind="stable"), np.bincount(node).cumsum()[:-1])


def serve(arrived: Floats, service: Floats, ranks: Ints) -> Floats:
    """When one node finishes each task. It takes the lowest rank that is waiting, to its end."""
    work = service.cumsum()
    finished: Floats = work + np.maximum.accumulate(arrived - (work - service))
    # That was first come, first served. Busy periods are the same in any order, and only one of
    # three tasks or more offers a choice.
    period = np.append(False, arrived[1:] >= finished[:-1]).cumsum()[: len(arrived)]
    tasks = np.flatnonzero(np.bincount(period)[period] > 2)
    by_rank = ranks[tasks].argsort()
    takes = service[tasks[by_rank]].tolist()
    ends = [0.0] * len(tasks)
    waiting: list[int] = []
    now = 0.0
    arrivals = zip(arrived[tasks].tolist(), by_rank.argsort().tolist(), strict=True)
    for at, task in (*arrivals, (math.inf, -1)):
        while waiting and now <= at:
            first = heappop(waiting)
            ends[first] = now = now + takes[first]
        if now < at:
            now = at
        heappush(waiting, task)
    finished[tasks[by_rank]] = ends
    return finished


def highest_load(jobs: Jobs, order: Order, tried: Callable[[], None] = lambda: None) -> Outcome:
    trials = []
    low, high = 0.0, MAX_LOAD
    for _ in range(BISECTIONS):
        load = (low + high) / 2
        tails_ms = jobs.tails_ms(order, load)
        worst = max(tail_ms / 1000 / slo.latency_s for (slo, _), tail_ms in tails_ms.items())
        trials.append(Trial(load, worst))
        low, high = (load, high) if worst <= 1 else (low, load)
        tried()
    worst_at = dict(trials)
    if low in worst_at and high in worst_at:
        low += (high - low) * (1 - worst_at[low]) / (worst_at[high] - worst_at[low])
    return Outcome(order, low or None, sorted(trials))


def _check(scenario: Scenario, mean_fanout: float, rarest_share: float) -> None:
    if max(scenario.fanouts) > scenario.nodes:
        raise InvalidInput(
            f"a fanout of {max(scenario.fanouts):,} needs as many nodes, not {scenario.nodes:,}"
        )
    if scenario.jobs * mean_fanout > MAX_TASKS:
        raise InvalidInput(
            f"that is over the limit of {MAX_TASKS:,} tasks: "
            f"give --jobs {int(MAX_TASKS / mean_fanout)} or fewer"
        )
    late_share = min(1 - slo.probability for slo in scenario.slos)
    # Even for a low percentile, a few jobs are too few.
    needed = math.ceil(MIN_LATE_JOBS * len(scenario.slos) / rarest_share / min(late_share, 0.1))
    if scenario.jobs < needed:
        raise InvalidInput(f"to judge the rarest class and fanout, give --jobs {needed} or more")
