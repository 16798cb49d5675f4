"""ForkTail: the tail of a job that waits for all its tasks, from a task's mean and variance.

A task's time is taken to be a generalised exponential, F(x) = (1 − e^(−x/β))^α, with

    E = β · (ψ(α + 1) − ψ(1))        V = β² · (ψ′(1) − ψ′(α + 1))

and tasks to be independent. It is close near exponential times, and misses heavy tails: for
a lognormal with a cv of 2, it gives half the true p99 at a fanout of 100.

The digamma function and the bisection are written here, so that admission loads neither SciPy nor
NumPy.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

# A number of tasks, or how often each number occurs.
Fanout = int | Mapping[int, float]

MAX_CV = 100.0
# Below this a time is constant for every purpose.
_LEAST_CV = 1e-9
# Past this ln α, ψ(α + 1) is ln α and ψ′(α + 1) is 0 to the last digit, and α soon overflows.
_GUMBEL_LOG_ALPHA = 40.0
_NEARLY_1 = 1 - 1e-15
_EULER = 0.5772156649015329
_TRIGAMMA_OF_1 = math.pi**2 / 6


class Fit(NamedTuple):
    log_alpha: float
    beta: float

    def quantile(self, probability: float) -> float:
        # ln(−ln(probability) / α), which stays finite when α does not.
        log_rate = math.log(-math.log(min(probability, _NEARLY_1))) - self.log_alpha
        if log_rate < -_GUMBEL_LOG_ALPHA:
            return -self.beta * log_rate
        return -self.beta * _log_1_minus_exp(-math.exp(log_rate))

    def log_cdf(self, x: float) -> float:
        scaled = x / self.beta
        log_rate = -scaled if scaled > _GUMBEL_LOG_ALPHA else math.log(-_log_1_minus_exp(-scaled))
        return -math.exp(min(self.log_alpha + log_rate, 700.0))


class Tasks(NamedTuple):
    """The tasks of a job that run on one kind of node."""

    mean: float
    variance: float
    tasks: float = 1.0


def fit(mean: float, variance: float) -> Fit:
    log_alpha, beta = _unit_fit(min(max(math.sqrt(variance) / mean, _LEAST_CV), MAX_CV))
    return Fit(log_alpha, beta * mean)


def tail(mean: float, variance: float, fanout: Fanout, probability: float) -> float:
    """The time within which that fraction of jobs finish."""
    if variance == 0:
        return mean
    return fit(mean, variance).quantile(task_probability(probability, fanout))


def tail_of_unlike(groups: Sequence[Tasks], probability: float) -> float:
    """The x at which Π F_i(x)^(k_i) = probability."""
    fits = [(fit(group.mean, group.variance), group.tasks) for group in groups]
    each = probability ** (1 / sum(group.tasks for group in groups))
    quantiles = [shape.quantile(each) for shape, _ in fits]
    return crossing(
        lambda x: sum(tasks * shape.log_cdf(x) for shape, tasks in fits) >= math.log(probability),
        min(quantiles),
        max(quantiles),
    )


def task_probability(probability: float, fanout: Fanout) -> float:
    """The task's quantile q that is the job's: Σ P(k) · q^k = probability."""
    if isinstance(fanout, int):
        return math.exp(math.log(probability) / fanout)
    return _mixed_probability(probability, tuple(fanout.items()))


def crossing(reached: Callable[[float], bool], low: float, high: float) -> float:
    """The least value at which `reached` holds, by bisection."""
    while high - low > 1e-14 * max(abs(low), abs(high), 1e-200):
        middle = (low + high) / 2
        low, high = (low, middle) if reached(middle) else (middle, high)
    return high


@lru_cache(maxsize=1024)
def _mixed_probability(probability: float, mix: tuple[tuple[int, float], ...]) -> float:
    wanted = probability * sum(share for _, share in mix)
    log_q = crossing(
        lambda log_q: sum(share * math.exp(k * log_q) for k, share in mix) >= wanted,
        math.log(probability),
        math.log(probability) / max(k for k, _ in mix),
    )
    return math.exp(log_q)


@lru_cache(maxsize=4096)
def _unit_fit(cv: float) -> Fit:
    """The fit for a mean of 1, found by bisection, since V / E² falls as α rises."""
    gumbel_mean = math.sqrt(_TRIGAMMA_OF_1) / cv
    if gumbel_mean - _EULER > _GUMBEL_LOG_ALPHA:
        return Fit(gumbel_mean - _EULER, 1 / gumbel_mean)

    def reached(alpha_root: float) -> bool:
        mean, variance = _moments(alpha_root**16)
        return variance <= (cv * mean) ** 2

    # A root of α spans its range as evenly as ln α does, and is never 0, where bisection is slow.
    alpha = crossing(reached, 0.4, math.exp(_GUMBEL_LOG_ALPHA / 16)) ** 16
    return Fit(math.log(alpha), 1 / _moments(alpha)[0])


def _moments(alpha: float) -> tuple[float, float]:
    """For β = 1: ψ and ψ′ by recurrence up to where their asymptotic series are exact enough."""
    mean, variance, x = _EULER, _TRIGAMMA_OF_1, alpha + 1
    while x < 12:
        mean, variance, x = mean - 1 / x, variance - 1 / x**2, x + 1
    y = 1 / x**2
    mean += math.log(x) - 0.5 / x - y * (1 / 12 - y * (1 / 120 - y * (1 / 252 - y / 240)))
    variance -= (1 + 0.5 / x + y * (1 / 6 - y * (1 / 30 - y * (1 / 42 - y / 30)))) / x
    return mean, variance


def _log_1_minus_exp(x: float) -> float:
    """ln(1 − e^x) for x ≤ 0, without loss of precision at either end."""
    if x < -1:
        return math.log1p(-math.exp(x))
    return math.log(max(-math.expm1(x), 1e-300))
