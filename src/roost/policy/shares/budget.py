"""From a job's SLO to its tasks' budgets and minimum rates, and whether those fit.

One SLO leaves a task's mean E and variance V open, so their ratio is fixed by measurement:
E = latency / (the job's tail for a mean of 1), and V = (cv · E)². What E leaves after the task's
idle time is divided between the network and the CPU, in proportion to the least each could take.

Nothing here keeps state, so any number of job schedulers can budget for the same nodes.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from roost.model.settings.slo import MAX_LATENCY_S, MIN_LATENCY_S, Slo
from roost.policy.shares.forktail import Fanout, Tasks
from roost.policy.shares.tails import Basis, Samples, job_tail, largest

# Minimums may take this much of a resource. The rest keeps best-effort work moving.
RESERVABLE = 0.95


class Task(NamedTuple):
    """A function's mean task, as measured."""

    cpu_s: float
    # Neither on a CPU, nor waiting for one, nor moving bytes. No grant shortens it.
    idle_s: float = 0.0
    moved_bytes: float = 0.0
    # The most that one task can move, and the time that its transfers take whatever their size.
    link_bytes_per_s: float = math.inf
    link_latency_s: float = 0.0
    # The standard deviation of its whole time, over the mean.
    cv: float = 1.0
    # The most that it can use at once.
    cores: float = 1.0


class Rates(NamedTuple):
    cores: float = 0.0
    bytes_per_s: float = 0.0


NOTHING = Rates()
UNLIMITED = Rates(math.inf, math.inf)


class Budget(NamedTuple):
    task_mean_s: float
    task_variance_s2: float
    # With the task's idle time, these add up to its mean. The network's includes the latency.
    network_s: float
    compute_s: float
    # The minimum for each running task.
    task_rates: Rates
    at_once: int
    waves: int
    basis: Basis
    # The job's tail at the most that it could be given, for `deadlines.start_by_s`.
    unloaded_tail_s: float

    @property
    def job_rates(self) -> Rates:
        """What the job adds to the granted rates for as long as it runs."""
        return Rates(*(rate * self.at_once for rate in self.task_rates))

    def stage_variances_s2(self, network_cv: float, compute_cv: float) -> tuple[float, float]:
        """The network's and the CPU's parts of the task's variance."""
        network, compute = (self.network_s * network_cv) ** 2, (self.compute_s * compute_cv) ** 2
        per_part = self.task_variance_s2 / (network + compute or math.inf)
        return network * per_part, compute * per_part

    def rates_for(self, task: Task) -> Rates:
        """The minimum that meets the same budget on an unlike node, where the task is `task`."""
        return _rates(
            task, self.network_s, self.compute_s, Rates(task.cores, task.link_bytes_per_s)
        )


class Refusal(NamedTuple):
    reason: str
    # The tightest target that would be accepted as things are. None if there is none.
    would_fit: Slo | None

    def __str__(self) -> str:
        return self.reason + (f"; {self.would_fit} would fit" if self.would_fit else "")


def admit(
    slo: Slo,
    fanout: Fanout,
    task: Task,
    capacity: Rates = UNLIMITED,
    granted: Rates = NOTHING,
    *,
    samples: Samples | None = None,
    correction: float = 1.0,
    slots: int | None = None,
    nodes: Sequence[Tasks] = (),
) -> Budget | Refusal:
    """A job's budget, or why it cannot have one. If nodes differ, give the slowest one's task.

    `slots` is how many of its tasks can run at once; by default, as many as keep the cores busy.
    `correction` raises the rates as far as there is room, and never causes a refusal: a refused
    function would have no jobs with which to relax it.
    """
    free = Rates(
        *(max(RESERVABLE * all_ - used, 0.0) for all_, used in zip(capacity, granted, strict=True))
    )
    waves = math.ceil(largest(fanout) / max(slots or _slots(task, capacity, largest(fanout)), 1))
    at_once = math.ceil(largest(fanout) / waves)
    factor, basis = job_tail(slo.probability, fanout, task.cv, samples, waves, nodes)
    most = _most(task, free, at_once)
    network_s, compute_s = _least_times_s(task, most)
    least_s = _least_mean_s(task, most)
    if factor * least_s > slo.latency_s:
        unloaded_s = factor * _least_mean_s(task, _most(task, UNLIMITED, at_once))
        reason = _reason(slo, task, waves, unloaded_s, most, free, capacity)
        return Refusal(reason, _rounded_up(slo, factor * least_s))

    mean_s = max(slo.latency_s / max(factor, 1e-9) / correction, least_s)
    stretch = 1 + (mean_s - least_s) / (network_s + compute_s or math.inf)
    network_s, compute_s = network_s * stretch + task.link_latency_s, compute_s * stretch
    rates = _rates(task, network_s, compute_s, most)
    variance_s2 = (task.cv * mean_s) ** 2
    return Budget(
        mean_s, variance_s2, network_s, compute_s, rates, at_once, waves, basis, factor * least_s
    )


def combined_cv(network_share: float, network_cv: float, compute_cv: float) -> float:
    """The cv of a task with two independent stages, one after the other."""
    return math.hypot(network_share * network_cv, (1 - network_share) * compute_cv)


def _slots(task: Task, capacity: Rates, fanout: int) -> int:
    if not task.cpu_s:
        return fanout
    alone_s = _least_mean_s(task, Rates(task.cores, task.link_bytes_per_s))
    return int(min(capacity.cores * alone_s / task.cpu_s + 1e-9, fanout))


def _most(task: Task, free: Rates, at_once: int) -> Rates:
    return Rates(
        min(task.cores, free.cores / at_once),
        min(task.link_bytes_per_s, free.bytes_per_s / at_once),
    )


def _least_times_s(task: Task, most: Rates) -> tuple[float, float]:
    return _over(task.moved_bytes, most.bytes_per_s), _over(task.cpu_s, most.cores)


def _least_mean_s(task: Task, most: Rates) -> float:
    return task.idle_s + task.link_latency_s + sum(_least_times_s(task, most))


def _rates(task: Task, network_s: float, compute_s: float, most: Rates) -> Rates:
    bytes_per_s = min(_over(task.moved_bytes, network_s - task.link_latency_s), most.bytes_per_s)
    # A link of unknown speed gets no part of the budget, and nothing is reserved on it.
    return Rates(
        min(_over(task.cpu_s, compute_s), most.cores),
        bytes_per_s if math.isfinite(bytes_per_s) else 0.0,
    )


def _over(amount: float, divisor: float) -> float:
    return 0.0 if not amount else amount / divisor if divisor > 0 else math.inf


def _reason(
    slo: Slo, task: Task, waves: int, unloaded_s: float, most: Rates, free: Rates, capacity: Rates
) -> str:
    if unloaded_s > slo.latency_s:
        shown = f"{unloaded_s * 1000:.3g} ms" if unloaded_s < 0.9995 else f"{unloaded_s:,.2f} s"
        in_waves = f", in {waves:,} waves" if waves > 1 else ""
        return f"{slo} cannot be met: at full speed the p{slo.percentile:g} is {shown}{in_waves}"
    network_s, compute_s = _least_times_s(task, most)
    best_network_s, best_compute_s = _least_times_s(task, _most(task, UNLIMITED, 1))
    if compute_s - best_compute_s >= network_s - best_network_s:
        lacking = f"CPU than the {free.cores:.2f} of {capacity.cores:g} cores"
    else:
        mb_per_s = (free.bytes_per_s / 2**20, capacity.bytes_per_s / 2**20)
        lacking = "bandwidth than the {:,.1f} of {:,.1f} MB/s".format(*mb_per_s)
    return f"{slo} needs more {lacking} that can still be reserved"


def _rounded_up(slo: Slo, latency_s: float) -> Slo | None:
    """The SLO with this latency, rounded up to three digits as `parse_slo` would read it."""
    if latency_s > MAX_LATENCY_S:
        return None
    unit_s = 10.0 ** (math.floor(math.log10(latency_s)) - 2)
    rounded_s = float(f"{math.ceil(latency_s * (1 + 1e-9) / unit_s) * unit_s:.3g}")
    return slo._replace(latency_s=min(max(rounded_s, MIN_LATENCY_S), MAX_LATENCY_S))
