"""`roost simulate TRACE`"""

import itertools
import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from roost.cli.printing import print_json, print_table
from roost.cli.simulate.traces import SERVER, load_trace, progress_bar
from roost.formats.traces.read import read_trace
from roost.formats.traces.trace import Trace, Window
from roost.model.errors import InvalidInput
from roost.model.text import counted
from roost.policy.nodes.scoring import parse_policy
from roost.policy.warmth.choice import parse_warmth
from roost.sim.cluster.compare import Combination, Summary, compare
from roost.sim.cluster.filling import describe, make_workload
from roost.sim.cluster.sampling import Sample, sample_calls
from roost.sim.cluster.settings import MAX_COMBINATIONS, Assumptions, Cluster, Selection

_COLUMNS = [
    "NODE POLICY", "WARMTH", ">SLOWDOWN P50", ">P95", ">P99", ">COLD", ">FORKS", ">REFUSED",
    ">MEAN GB", ">PEAK GB", ">IDLE GB-HOURS",
]  # fmt: skip


def combine(node_policy: Sequence[str], warmth: Sequence[str]) -> list[Combination]:
    node_policies = ["".join(text.lower().split()) for text in node_policy]
    for text in node_policies:
        parse_policy(text)
    pairs = itertools.product(node_policies, map(parse_warmth, warmth))
    combinations = [Combination(*pair) for pair in dict.fromkeys(pairs)]
    if len(combinations) > MAX_COMBINATIONS:
        raise InvalidInput(
            f"that is {len(combinations):,} combinations of policies, "
            f"over the limit of {MAX_COMBINATIONS}"
        )
    return combinations


def simulate_trace(
    sources: list[str],
    columns: dict[str, str],
    cluster: Cluster,
    selection: Selection,
    assumed: Assumptions,
    combinations: list[Combination],
    as_json: bool,
) -> None:
    trace, window = _read(sources, columns, selection)
    chosen = sample_calls(
        trace, selection.sample, selection.call_budget(cluster.nodes), assumed.seed
    )
    workload = make_workload(trace, window, chosen, assumed)
    with progress_bar("Simulating") as progress:
        summaries = compare(workload, cluster, combinations, assumed.seed, progress)

    cuts = _cuts(trace, window, chosen)
    assumptions = describe(trace, chosen, cluster, assumed)
    calls, cpu_load = len(workload.at_s), workload.cpu_load(cluster)
    if as_json:
        selected = {
            "start_min": window.start_min,
            "minutes": window.length_min,
            "calls": calls,
            "calls_in_window": chosen.calls_in_window,
            "apps": chosen.apps,
            "apps_in_trace": len(trace.apps),
            "most_calls_a_minute": chosen.most_a_minute,
            "cpu_load": cpu_load,
            "notes": [*trace.notes, *cuts],
        }
        print_json(
            {
                "simulated": True,
                "policies": [asdict(summary) for summary in summaries],
                "cluster": asdict(cluster),
                "workload": selected,
                "assumptions": asdict(assumed) | {"notes": assumptions},
            }
        )
        return
    print(
        f"Simulated, not measured: {counted(calls, 'call')} on {counted(cluster.nodes, 'node')} of "
        f"{counted(cluster.cores, 'core')} and {cluster.memory_mb:,} MB. "
        f"They ask for {cpu_load:.0%} of the CPU."
    )
    print(*cuts, sep="\n", end="\n\n")
    print_table(_COLUMNS, map(_row, summaries))
    print(f"\nAssumed, with seed {assumed.seed}:", *assumptions, sep="\n  ")


def _read(
    sources: list[str], columns: dict[str, str], selection: Selection
) -> tuple[Trace, Window]:
    start_min = selection.start_min
    if start_min is None:
        start_min = max(0, _length_min(sources, columns) - selection.minutes)
    trace = load_trace(sources, columns, Window(start_min, selection.minutes))
    if start_min >= trace.minutes:
        raise InvalidInput(
            f"--start-min must be below the trace's {trace.minutes:,} minutes, not {start_min}"
        )
    return trace, Window(start_min, min(selection.minutes, trace.minutes - start_min))


def _length_min(sources: list[str], columns: dict[str, str]) -> int:
    """Read the trace to find its length. Its notes are printed at the second reading."""
    if sources == [SERVER]:
        return load_trace(sources, columns).minutes
    if any(os.path.exists(each) and Path(each).is_fifo() for each in sources):
        raise InvalidInput("a pipe can be read only once, so give --start-min")
    with progress_bar("Finding the trace's end") as progress:
        return read_trace(
            [Path(each) for each in sources], columns=columns, progress=progress
        ).minutes


def _cuts(trace: Trace, window: Window, sample: Sample) -> list[str]:
    start_min, last_min = window.start_min, window.start_min + window.length_min - 1
    cuts = [
        f"Minutes {start_min:,} to {last_min:,} of the trace's {trace.minutes:,}; "
        + ("those before taught" if start_min else "there were none before to teach")
        + " the warmth policy."
    ]
    ways = []
    if sample.apps < len(trace.apps):
        ways.append(f"{sample.apps:,} of {len(trace.apps):,} apps, drawn at random")
    if sample.most_a_minute is not None:
        ways.append(f"at most {counted(sample.most_a_minute, 'call')} a minute of each function")
    if ways:
        cuts.append(
            f"Cut from {sample.calls_in_window:,} calls to {', and '.join(ways)}. "
            "--sample 1 keeps all."
        )
    return cuts


def _row(summary: Summary) -> list[object]:
    slowdowns = (summary.slowdown_p50, summary.slowdown_p95, summary.slowdown_p99)
    memory = (summary.mean_memory_gb, summary.peak_memory_gb, summary.idle_gb_hours)
    return [
        summary.node_policy,
        summary.warmth,
        *(f"{each:,.2f}" for each in slowdowns),
        *(f"{each:,}" for each in (summary.cold_starts, summary.forks, summary.refused)),
        *(f"{each:,.2f}" for each in memory),
    ]
