"""Runs warmth policies over a trace, a minute at a time, and counts what each one costs.

A unit is loaded in a minute if the policy, having seen only earlier minutes, says so. A minute with
calls while not loaded is one cold start. A minute that is loaded and has no call is wasted. A load
is a cold start, or a loaded minute after one that was neither loaded nor had a call.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from roost.formats.traces.trace import Trace
from roost.host.machine import allowed_cpus
from roost.policy.warmth.choice import Choice, Fixed, Forecast, Hybrid
from roost.policy.warmth.keeper import Mask
from roost.policy.warmth.keepers import make_keepers
from roost.sim.pool import Advance, run_jobs
from roost.sim.replay.units import Units, merged_activity

# A forecast learns across the units of one keeper, and pools their budget. So who is stepped
# together is part of the result, and must depend neither on the machine nor on units yet to come.
COHORT_UNITS = 2048
# Counting a day at once costs next to nothing beside deciding it. A multiple of 8, for unpacking.
BLOCK_MIN = 1440
# Policies × minutes. Less takes no longer than starting processes for it would.
MIN_STEPS_FOR_POOL = 5000


class Tally(NamedTuple):
    """What one policy's replay counted, with an entry for each unit."""

    cold_starts: NDArray[np.int64]
    wasted_minutes: NDArray[np.int64]
    loads: NDArray[np.int64]


@dataclass(frozen=True)
class _Job:
    cohort: slice
    choices: list[Choice]


class _Block(NamedTuple):
    start_min: int
    # By minute and unit.
    called: Mask
    # By policy, minute and unit. The next block overwrites it.
    loaded: Mask


def replay(
    trace: Trace,
    units: Units,
    choices: Sequence[Choice],
    *,
    processes: int | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> dict[Choice, Tally]:
    """Replay a trace under each policy. The number of processes does not change the result."""
    distinct = list(dict.fromkeys(choices))
    cohorts = _cohorts(units)
    minutes = sum(trace.minutes - units.first_call_min[cohort.start] for cohort in cohorts)
    done, total = 0, minutes * len(distinct)
    if processes is None:
        processes = len(allowed_cpus()) if total >= MIN_STEPS_FOR_POOL else 1
    jobs = [_Job(cohort, group) for group in _groups(distinct) for cohort in cohorts]

    def advance(steps: int) -> None:
        nonlocal done
        done += steps
        if progress is not None:
            progress(done, total)

    advance(0)
    counting = [partial(_count, trace, units, job) for job in jobs]
    results = run_jobs(counting, processes, advance, "try fewer --processes")
    tallies = {choice: np.zeros((3, len(units)), np.int64) for choice in distinct}
    for job, result in zip(jobs, results, strict=True):
        for choice, counts in zip(job.choices, result, strict=True):
            tallies[choice][:, job.cohort] = counts
    return {choice: Tally(*counts) for choice, counts in tallies.items()}


def decisions(trace: Trace, units: Units, choice: Choice) -> Mask:
    """Whether each unit is loaded in each minute. A byte for each, so for small traces."""
    loaded = np.zeros((len(units), trace.minutes), np.bool_)
    for cohort in _cohorts(units):
        for block in _blocks(trace, units, _Job(cohort, [choice])):
            minutes = slice(block.start_min, block.start_min + len(block.called))
            loaded[cohort, minutes] = block.loaded[0].T
    return loaded


def _cohorts(units: Units) -> list[slice]:
    return [slice(start, start + COHORT_UNITS) for start in range(0, len(units), COHORT_UNITS)]


def _groups(choices: list[Choice]) -> list[list[Choice]]:
    """Group the policies, slowest first. Forecasts share most of their work, so stay together."""
    forecasts: list[Choice] = [each for each in choices if isinstance(each, Forecast)]
    hybrids: list[list[Choice]] = [[each] for each in choices if isinstance(each, Hybrid)]
    fixed: list[Choice] = [each for each in choices if isinstance(each, Fixed)]
    return [group for group in (forecasts, *hybrids, fixed) if group]


def _blocks(trace: Trace, units: Units, job: _Job) -> Iterator[_Block]:
    active = merged_activity(trace, units.functions[job.cohort])
    first_min = units.first_call_min[job.cohort.start]
    keepers = make_keepers(job.choices, len(active), trace.first_minute + first_min)
    loaded = np.empty((len(keepers), BLOCK_MIN, len(active)), np.bool_)
    for edge_min in range(first_min - first_min % 8, trace.minutes, BLOCK_MIN):
        start_min, end_min = max(edge_min, first_min), min(edge_min + BLOCK_MIN, trace.minutes)
        bits = np.unpackbits(active[:, edge_min // 8 : (edge_min + BLOCK_MIN) // 8], axis=1)
        called = np.ascontiguousarray(bits[:, start_min - edge_min : end_min - edge_min].T)
        for minute, mask in enumerate(called.view(np.bool_)):
            for policy, keeper in enumerate(keepers):
                loaded[policy, minute] = keeper.decide()
            for keeper in keepers:
                keeper.observe(mask)
        yield _Block(start_min, called.view(np.bool_), loaded[:, : len(called)])


def _count(trace: Trace, units: Units, job: _Job, advance: Advance) -> NDArray[np.int64]:
    """Count a replay's outcomes, in an array by policy, field of `Tally` and unit."""
    size = len(units.functions[job.cohort])
    counts = np.zeros((len(job.choices), 3, size), np.int64)
    was_present = np.zeros((len(job.choices), size), np.bool_)
    for _, called, loaded_by_policy in _blocks(trace, units, job):
        for policy, loaded in enumerate(loaded_by_policy):
            present = loaded | called
            cold = _sum_minutes(called > loaded)
            ahead = _sum_minutes(loaded[1:] > present[:-1]) + (loaded[0] > was_present[policy])
            counts[policy] += cold, _sum_minutes(loaded > called), cold + ahead
            was_present[policy] = present[-1]
        advance(len(called) * len(job.choices))
    return counts


def _sum_minutes(block: Mask) -> NDArray[np.uint16]:
    sums: NDArray[np.uint16] = block.view(np.uint8).sum(axis=0, dtype=np.uint16)
    return sums
