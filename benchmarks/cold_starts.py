"""The default warmth policy beside `hybrid` and the best fixed keep-alive, on traces of yours.

    python benchmarks/cold_starts.py TRACE... [--parts 12]

Each TRACE is replayed on its own. With --parts, random parts of it are replayed instead: some of
its apps over some of its time, from no history. Cold starts leave out each app's first call.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from made_up_calls import log_uniform
from roost.formats.traces.read import read_trace
from roost.formats.traces.trace import Trace
from roost.policy.warmth.choice import Forecast, Hybrid
from roost.sim.replay.figures import Json, policy_figures
from roost.sim.replay.replaying import replay
from roost.sim.replay.units import Units, merged_activity, units_of

LEAST_PART_APPS = 10
LEAST_PART_MIN = 120
COLD, WASTED = "avoidable_cold_starts", "wasted_minutes"


class Score(NamedTuple):
    hybrid: Json
    forecast: Json
    # The longest that wastes no more minutes than the forecast, and its avoidable cold starts.
    keep_alive_min: int
    keep_alive_cold: int


def score(trace: Trace, processes: int | None) -> Score:
    units = units_of(trace, "app")
    tallies = replay(trace, units, [Hybrid(), Forecast()], processes=processes)
    hybrid, forecast = (policy_figures(each.name, units, tally) for each, tally in tallies.items())
    return Score(hybrid, forecast, *best_keep_alive(trace, units, forecast[WASTED]))


def best_keep_alive(trace: Trace, units: Units, wasted_min: int) -> tuple[int, int]:
    """Of all lengths at once: `fixed:K` wastes up to K of each idle time, and is cold from K on."""
    idle_min, last_idle_min = [], []
    for row in merged_activity(trace, units.functions):
        *ended, last = np.diff([*np.unpackbits(row).nonzero()[0], trace.minutes]) - 1
        idle_min += ended
        last_idle_min.append(last)
    longer = np.bincount(idle_min + last_idle_min)[:0:-1].cumsum()[::-1]
    keep_alive_min = int(np.searchsorted(longer.cumsum(), wasted_min, side="right"))
    return keep_alive_min, int(np.count_nonzero(np.array(idle_min) >= keep_alive_min))


def random_part(trace: Trace, rng: Generator) -> Trace:
    minutes = int(log_uniform(rng, min(LEAST_PART_MIN, trace.minutes), trace.minutes))
    start = int(rng.integers(trace.minutes - minutes + 1))
    called = np.unpackbits(trace.active, axis=1)[:, start : start + minutes]
    apps = np.unique(trace.app_of[called.any(axis=1)])
    if len(apps) > LEAST_PART_APPS:
        apps = rng.choice(apps, int(log_uniform(rng, LEAST_PART_APPS, len(apps))), replace=False)
    called[~np.isin(trace.app_of, apps)] = 0
    active, first_minute = np.packbits(called, axis=1), trace.first_minute + start
    return replace(trace, first_minute=first_minute, minutes=minutes, active=active)


def report_whole(traces: dict[str, Trace], processes: int | None) -> None:
    print(
        "| Trace | First calls | `hybrid` | `forecast` | Gain | Memory | Best keep-alive "
        "| p75 of cold % | Loads |\n" + "|---" * 9 + "|"
    )
    gains = []
    for name, trace in traces.items():
        hybrid, forecast, keep_alive_min, keep_alive_cold = score(trace, processes)
        gains.append(max(hybrid[COLD], 1) / max(forecast[COLD], 1))
        print(
            f"| {name} | {forecast['first_calls']:,} | {hybrid[COLD]:,} | {forecast[COLD]:,} "
            f"| {gains[-1]:.1f}× | {forecast[WASTED] / max(hybrid[WASTED], 1):.3f} "
            f"| {keep_alive_cold:,} (`fixed:{keep_alive_min}`) "
            f"| {forecast['cold_percent_p75']:.1f} against {hybrid['cold_percent_p75']:.1f} "
            f"| {forecast['loads'] / hybrid['loads']:.2f} |",
            flush=True,
        )
    print(f"\nThe geometric mean of the gains is {geometric_mean(gains):.1f}×.")


def report_parts(traces: dict[str, Trace], count: int, seed: int, processes: int | None) -> None:
    print(
        "| Trace | `hybrid` | `forecast` | Gain | Best keep-alive | Parts lost to `hybrid` "
        "| To a keep-alive |\n" + "|---" * 7 + "|"
    )
    for name, trace in traces.items():
        rng, rows = np.random.default_rng(seed), []
        while len(rows) < count:
            if (part := random_part(trace, rng)).active.any():
                each = score(part, processes)
                rows.append((each.hybrid[COLD], each.forecast[COLD], each.keep_alive_cold))
        hybrid, forecast, fixed = np.transpose(rows)
        print(
            f"| {name} | {hybrid.sum():,} | {forecast.sum():,} "
            f"| {hybrid.sum() / max(forecast.sum(), 1):.1f}× | {fixed.sum():,} "
            f"| {(forecast > hybrid).sum()} | {(forecast > fixed).sum()} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("traces", nargs="+", type=Path, metavar="TRACE")
    parser.add_argument("--parts", type=int, help="how many of each trace")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--processes", type=int)
    options = parser.parse_args()
    traces = {path.name: read_trace([path]) for path in options.traces}
    if not all(trace.active.any() for trace in traces.values()):
        parser.error("a trace has no calls")
    if options.parts:
        report_parts(traces, options.parts, options.seed, options.processes)
    else:
        report_whole(traces, options.processes)


if __name__ == "__main__":
    main()
