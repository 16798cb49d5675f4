"""A replay's counts for each unit, summed up as `roost replay --json` prints them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from roost.formats.traces.trace import Trace
from roost.model.text import counted
from roost.policy.warmth.keeper import Mask
from roost.sim.replay.replaying import Tally
from roost.sim.replay.units import Units

Json = dict[str, Any]

PERCENTILES = (25, 50, 75, 90, 95, 99)
MB_PER_GB = 1024


def trace_figures(trace: Trace, units: Units) -> Json:
    """Sum up a trace, without the apps and functions that have no call."""
    return {
        "kind": trace.kind,
        "minutes": trace.minutes,
        "apps": len({name[0] for name in units.names}),
        "functions": sum(map(len, units.functions)),
        "calls": int(units.calls.sum()),
        "notes": trace.notes,
    }


def policy_figures(name: str, units: Units, tally: Tally) -> Json:
    triggers = np.array(units.triggers, object)
    return {
        "name": name,
        **_figures(units, tally, np.ones(len(units), np.bool_)),
        "triggers": {
            trigger: _figures(units, tally, triggers == trigger)
            for trigger in sorted(set(units.triggers))
        },
    }


def cold_percents(units: Units, tally: Tally) -> NDArray[np.float64]:
    """Return the percentage of each unit's calls that were cold."""
    return 100 * tally.cold_starts / units.calls


def describe_trace(figures: Json) -> str:
    counts = [counted(figures[f"{noun}s"], noun) for noun in ("call", "function", "app", "minute")]
    return "{}: {} to {} of {} in {}".format(figures["kind"], *counts)


def _figures(units: Units, tally: Tally, among: Mask) -> Json:
    calls, cold, wasted = units.calls[among], tally.cold_starts[among], tally.wasted_minutes[among]
    percentiles = np.percentile(cold_percents(units, tally)[among], PERCENTILES).tolist()
    wasted_gb_hours = None
    if units.memory_mb is not None:
        wasted_gb_hours = float((wasted * units.memory_mb[among]).sum()) / MB_PER_GB / 60
    return {
        "units": len(calls),
        "calls": int(calls.sum()),
        "cold_starts": int(cold.sum()),
        # No policy can load a unit before it has heard of it.
        "first_calls": len(calls),
        "avoidable_cold_starts": int(cold.sum()) - len(calls),
        "cold_percent": 100 * int(cold.sum()) / int(calls.sum()),
        **{f"cold_percent_p{p}": value for p, value in zip(PERCENTILES, percentiles, strict=True)},
        "always_cold": int((cold == calls).sum()),
        "wasted_minutes": int(wasted.sum()),
        "wasted_gb_hours": wasted_gb_hours,
        "loads": int(tally.loads[among].sum()),
    }


# A column whose name starts with ">" is right-aligned.
COLUMNS = (
    ">COLD STARTS",
    ">AVOIDABLE",
    ">COLD % p50",
    ">p75",
    ">p90",
    ">ALWAYS COLD",
    ">WASTED MIN",
    ">WASTED GB-H",
    ">LOADS",
)


def policy_table(policies: list[Json]) -> tuple[list[str], list[list[str]]]:
    return ["POLICY", *COLUMNS], [[policy["name"], *_cells(policy)] for policy in policies]


def trigger_table(policies: list[Json], by: str) -> tuple[list[str], list[list[str]]]:
    """Make the table by trigger. It has no rows if there is only one trigger."""
    triggers = policies[0]["triggers"]
    return ["TRIGGER", f">{by.upper()}S", "POLICY", *COLUMNS], [
        [trigger, f"{figures['units']:,}", policy["name"], *_cells(policy["triggers"][trigger])]
        for trigger, figures in triggers.items()
        for policy in policies
        if len(triggers) > 1
    ]


def _cells(figures: Json) -> list[str]:
    gb_hours = figures["wasted_gb_hours"]
    return [
        f"{figures['cold_starts']:,}",
        f"{figures['avoidable_cold_starts']:,}",
        *(f"{figures[f'cold_percent_p{p}']:.2f}" for p in (50, 75, 90)),
        f"{figures['always_cold']:,}",
        f"{figures['wasted_minutes']:,}",
        "-" if gb_hours is None else f"{gb_hours:,.1f}",
        f"{figures['loads']:,}",
    ]
