"""Made-up workloads of many shapes, as a row of active minutes for each app.

A workload draws its own mix of patterns, its own rates and its own rhythm of day and week. So a
model that is fitted on many of them must find out from the calls which kind it is in.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

Series = NDArray[np.bool_]
Times = NDArray[np.float64]

DAY_MIN = 1440
CRON_PERIODS_MIN = {
    2: 2, 3: 1, 5: 10, 10: 5, 15: 6, 20: 1, 30: 5, 60: 10, 120: 2, 180: 1, 240: 2, 360: 2, 480: 1,
    720: 2, DAY_MIN: 10, 7 * DAY_MIN: 1,
}  # fmt: skip


@dataclass
class World:
    """What the apps of one workload have in common."""

    rng: Generator
    minutes: int
    # For each minute, how busy people are. Its mean is 1.
    tide: Times
    # The share of the apps that follow the tide, and not a rhythm of their own.
    together: float
    # The typical time between an app's sessions.
    apart_min: float
    # The typical time between the calls of a session.
    within_min: float


def log_uniform(rng: Generator, least: float, most: float) -> float:
    return float(np.exp(rng.uniform(np.log(least), np.log(most))))


def wander(rng: Generator, minutes: int, span_min: float, spread: float) -> Times:
    """A factor that drifts around 1."""
    knots = np.arange(-rng.uniform(0, span_min), minutes + span_min, span_min)
    return np.exp(np.interp(np.arange(minutes), knots, rng.normal(0, spread, len(knots))))


def rhythm(rng: Generator, minutes: int) -> Times:
    """Days and nights, weekends, and busy and slack spells."""
    clock = np.arange(minutes) + rng.integers(7 * DAY_MIN)
    angle = clock * (2 * np.pi / DAY_MIN)
    wave = rng.uniform(0, 2.2) * (np.cos(angle + np.pi) + 0.4 * np.cos(2 * angle + rng.normal()))
    level = np.exp(np.minimum(wave, 1)) * np.where(clock // DAY_MIN % 7 > 4, rng.uniform(0.1, 1), 1)
    level *= wander(rng, minutes, log_uniform(rng, 30, 2000), rng.uniform(0, 0.7))
    return level / level.mean()


def arrivals(world: World, apart_min: float) -> Times:
    """Independent of each other, at a rate that follows the day."""
    rng, minutes = world.rng, world.minutes
    rate = world.tide if rng.random() < world.together else rhythm(rng, minutes)
    rate = rate * wander(rng, minutes, log_uniform(rng, 60, 5000), rng.uniform(0, 1.3))
    return np.flatnonzero(rng.random(minutes) < rate / apart_min).astype(np.float64)


def cron(world: World) -> Times:
    """By the clock: often on the hour, and perhaps late, skipped, or in office hours only."""
    rng, shares = world.rng, np.array(list(CRON_PERIODS_MIN.values()))
    period = rng.choice(list(CRON_PERIODS_MIN), p=shares / shares.sum())
    step = rng.choice([60, 5, 1], p=[0.55, 0.15, 0.3])
    times = np.arange(rng.integers(7 * DAY_MIN) // step * step % period, world.minutes, period)
    if rng.random() < 0.12:
        times = times[(times - 60 * rng.integers(24)) % DAY_MIN < 60 * rng.integers(6, 18)]
    if rng.random() < 0.1:
        times = times[(times // DAY_MIN + rng.integers(7)) % 7 < 5]
    times = times[rng.random(len(times)) > rng.choice([0, 0, 0, 0.002, 0.03, 0.4])]
    times = times + rng.exponential(rng.choice([0, 0, 0, 0, 0.2, 0.5, 3]), len(times))
    length = 1 if rng.random() < 0.8 else rng.integers(2, 8)
    return (times[:, None] + np.arange(length)).ravel()


def timer(world: World) -> Times:
    """Of any period, with jitter and drift, and now and then a restart or another period."""
    rng, times = world.rng, []
    at, jitter = -rng.uniform(0, DAY_MIN), rng.choice([0, 0, 0.005, 0.03, 0.15])
    period = log_uniform(rng, 2, 3 * DAY_MIN)
    while at < world.minutes:
        period = log_uniform(rng, 2, 3 * DAY_MIN) if rng.random() < 0.4 else period
        period = round(period) if rng.random() < 0.6 else period
        count = 5 + int(rng.exponential(10 * DAY_MIN) / period)
        times.append(at + np.cumsum(period * (1 + jitter * rng.normal(size=count))))
        at = times[-1][-1] + rng.uniform(0, period)
    return np.concatenate(times)


def independent(world: World) -> Times:
    rng = world.rng
    return arrivals(world, log_uniform(rng, 1, 5000))


def sessions(world: World) -> Times:
    """People at work: visits of a few calls, some of which bring on a later visit."""
    rng, times = world.rng, []
    starts = arrivals(world, max(world.apart_min * rng.lognormal(0, 1.6), 20))
    returns, calls = rng.uniform(0, 0.7), rng.lognormal(0.3, 1.1)
    within_min, spread = world.within_min * rng.lognormal(0, 0.6), rng.uniform(0.6, 1.6)
    while len(starts):
        counts = rng.geometric(1 / (1 + calls * rng.lognormal(0, 0.8, len(starts))))
        elapsed = np.cumsum(within_min * rng.lognormal(0, spread, counts.sum()))
        firsts = np.cumsum(counts) - counts
        times.append(elapsed + np.repeat(starts - elapsed[firsts], counts))
        starts = starts[rng.random(len(starts)) < returns]
        starts = starts + rng.lognormal(np.log(90), 1.5, len(starts))
        busy = world.tide.take(starts.astype(np.intp), mode="clip")
        starts = starts[rng.random(len(starts)) < busy + 1 - world.together]
    return np.concatenate([[], *times])


def heavy_tailed(world: World) -> Times:
    """Independent gaps, from nearly equal ones to ones of every order of magnitude."""
    rng = world.rng
    median_min = log_uniform(rng, 1, 600)
    gaps = median_min * rng.lognormal(0, rng.uniform(0.3, 2.5), int(world.minutes / median_min) + 9)
    return np.cumsum(gaps) - rng.uniform(0, 3 * median_min)


def busy(world: World) -> Times:
    """Called in most minutes, but for pauses."""
    rng = world.rng
    active = rng.random(world.minutes) < rng.choice([1, 1, 0.99, 0.9, 0.6])
    for start in np.flatnonzero(rng.random(world.minutes) < log_uniform(rng, 1e-5, 3e-3)):
        active[start : start + int(rng.lognormal(3, 1.8))] = False
    return np.flatnonzero(active).astype(np.float64)


def one_off(world: World) -> Times:
    """Tried out once or a few times, and then forgotten."""
    rng = world.rng
    gaps = rng.lognormal(np.log(world.within_min), 1.8, rng.geometric(0.5))
    return rng.uniform(0, world.minutes) + np.cumsum(gaps)


# Each pattern's usual weight in a workload.
PATTERNS: dict[Callable[[World], Times], float] = {
    cron: 1.5, timer: 0.4, independent: 0.6, sessions: 1.8, heavy_tailed: 0.4, busy: 0.3,
    one_off: 0.4,
}  # fmt: skip


def workload(rng: Generator, apps: int, minutes: int) -> Series:
    """Minute 0 is a midnight. A few of the apps may have no call."""
    world = World(
        rng, minutes, rhythm(rng, minutes), together=rng.uniform(0, 1) ** 0.5,
        apart_min=log_uniform(rng, 200, 6000), within_min=log_uniform(rng, 1, 8),
    )  # fmt: skip
    patterns, mix = list(PATTERNS), rng.dirichlet(list(PATTERNS.values()))
    passing, merged = rng.uniform(0, 0.7) ** 2, rng.uniform(0, 0.4)
    called = np.zeros((apps, minutes), np.bool_)
    for row in called:
        for pattern in rng.choice(len(patterns), rng.geometric(1 - merged), p=mix):
            times = patterns[pattern](world)
            if rng.random() < passing:
                born = rng.uniform(-0.3, 1) * minutes
                times = times[(times >= born) & (times < born + rng.lognormal(8, 1.5))]
            row[times[(times >= 0) & (times < minutes)].astype(np.intp)] = True
    return called
