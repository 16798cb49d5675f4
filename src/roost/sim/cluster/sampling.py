"""Which of a trace's calls are simulated, and when each arrives."""

from bisect import bisect_right
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from roost.formats.traces.trace import Counts, Events, Trace
from roost.model.errors import InvalidInput
from roost.sim.cluster.settings import MAX_CALLS

TIMER_SPREAD_S = 1.0
# Apps are left out once thinning would leave fewer calls than this in an average busy minute.
LEAST_CALLS_A_MINUTE = 3


class Sample(NamedTuple):
    # Rows of the trace's functions, including those without a call in the window.
    functions: NDArray[np.intp]
    calls: Events
    calls_in_window: int
    apps: int
    # Calls of one function in one minute; None if all were kept.
    most_a_minute: int | None


def sample_calls(trace: Trace, fraction: float | None, budget: int, seed: int) -> Sample:
    """Keep a fraction of the apps, then thin the busiest functions until the budget holds.

    Thinning leaves every function its active minutes, from which warmth policies learn.
    """
    assert trace.arrivals is not None
    rng = np.random.default_rng([seed, 0])
    counts = trace.arrivals if isinstance(trace.arrivals, Counts) else _count(trace.arrivals)
    if not len(counts.calls):
        raise InvalidInput("the trace has no calls in those minutes; try another --start-min")
    kept_apps = _choose_apps(trace, counts, fraction, budget, rng)
    is_kept = kept_apps[trace.app_of]
    calls = np.where(is_kept[counts.function], counts.calls, 0)
    if not calls.any():
        raise InvalidInput("the sampled apps have no calls in those minutes; raise --sample")
    most = _most_a_minute(calls, budget)
    if isinstance(trace.arrivals, Counts):
        events = _spread(trace, Counts(counts.function, counts.minute, calls.clip(0, most)), rng)
    else:
        events = _thin(trace.arrivals, is_kept, most, rng)
    return Sample(
        np.flatnonzero(is_kept),
        events,
        int(counts.calls.sum(dtype=np.float64)),
        int(kept_apps.sum()),
        most if most < calls.max() else None,
    )


def _cells(events: Events) -> NDArray[np.int64]:
    """One number for each function and minute."""
    cells = (events.at_s // 60).astype(np.int64)
    cells |= events.function.astype(np.int64) << 32
    return cells


def _count(events: Events) -> Counts:
    cells, calls = np.unique(_cells(events), return_counts=True)
    return Counts((cells >> 32).astype(np.int32), (cells & 0xFFFFFFFF).astype(np.int32), calls)


def _choose_apps(
    trace: Trace, counts: Counts, fraction: float | None, budget: int, rng: np.random.Generator
) -> NDArray[np.bool_]:
    order = rng.permutation(len(trace.apps))
    if fraction is not None:
        apps = max(1, round(fraction * len(order)))
    else:
        least_calls = np.minimum(counts.calls, LEAST_CALLS_A_MINUTE)
        by_app = np.bincount(trace.app_of[counts.function], least_calls, len(order))
        totals = by_app[order].cumsum()
        # At least up to the first that has a call.
        apps = max(int((totals <= budget).sum()), int((totals == 0).sum()) + 1)
    kept = np.zeros(len(order), np.bool_)
    kept[order[:apps]] = True
    return kept


def _most_a_minute(calls: NDArray[np.int64], budget: int) -> int:
    if (least := np.count_nonzero(calls)) > budget:
        raise InvalidInput(
            f"one call for each active minute of each function makes {least:,}, over the limit "
            f"of {budget:,}; lower --minutes or --sample"
            + (", or raise --max-calls" if budget < MAX_CALLS else "")
        )
    caps = range(1, min(int(calls.max()), budget) + 1)
    return bisect_right(caps, budget, key=lambda cap: int(calls.clip(0, cap).sum()))


def _spread(trace: Trace, counts: Counts, rng: np.random.Generator) -> Events:
    """Give calls random times within their minute, but space a timer's calls evenly."""
    cell = np.repeat(np.arange(len(counts.calls)), counts.calls)
    function = counts.function[cell]
    rank = np.arange(len(cell)) - (counts.calls.cumsum() - counts.calls)[cell]
    gap_s = 60 / counts.calls[cell]
    is_timer = np.array([trigger == "timer" for trigger in trace.triggers])[function]
    draw = rng.random(len(cell))
    timer_s = rank * gap_s + draw * np.minimum(gap_s, TIMER_SPREAD_S)
    at_s = 60.0 * counts.minute[cell] + np.where(is_timer, timer_s, 60 * draw)
    order = np.argsort(at_s, kind="stable")
    return Events(function[order], at_s[order], np.full(len(cell), np.nan))


def _thin(
    events: Events, is_kept: NDArray[np.bool_], most: int, rng: np.random.Generator
) -> Events:
    cells = _cells(events)
    order = np.lexsort((rng.random(len(cells)), cells))
    rank = np.empty(len(cells), np.intp)
    rank[order] = np.arange(len(cells)) - np.searchsorted(cells[order], cells[order])
    keep = (rank < most) & is_kept[events.function]
    return Events(events.function[keep], events.at_s[keep], events.duration_s[keep])
