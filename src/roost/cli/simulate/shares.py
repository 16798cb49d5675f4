"""`roost simulate fork-join` and `roost simulate leaf-spine`"""

from collections.abc import Callable
from itertools import count
from typing import Any

from roost.cli.outputs import check_outputs, write_output
from roost.cli.printing import print_json, print_table
from roost.cli.simulate.fanouts import parse_fanouts
from roost.cli.simulate.traces import progress_bar
from roost.model.errors import InvalidInput
from roost.model.settings.flags import check_ranges
from roost.model.settings.slo import CLASSES, parse_slo

FORK_JOIN, LEAF_SPINE = "fork-join", "leaf-spine"
# The parameters of `roost simulate` that each scenario takes.
PARAMETERS = {
    FORK_JOIN: ("nodes", "jobs", "fanout", "slo", "service", "schedulers", "seed", "report"),
    LEAF_SPINE: ("leaves", "spines", "flows", "seed", "report"),
}
SERVICES = ("exponential", "lognormal")
NODES, JOBS, SCHEDULERS = 100, 1_000_000, 4
LEAVES, SPINES, FLOWS = 4, 3, 24
MAX_CLASSES = MAX_FANOUTS = 16

_RANGES = {
    "nodes": (1, 1000),
    "jobs": (1000, 10_000_000),
    "schedulers": (1, 64),
    "leaves": (2, 16),
    "spines": (2, 8),
    "flows": (3, 96),
    "seed": (0, 2**63),
}


def fork_join(
    nodes: int,
    jobs: int,
    fanout: str | None,
    slo: list[str] | None,
    service: str | None,
    schedulers: int,
    seed: int,
    report: str | None,
    as_json: bool,
) -> None:
    _check(report, nodes=nodes, jobs=jobs, schedulers=schedulers, seed=seed)
    slos = list(dict.fromkeys(map(parse_slo, slo or ())))
    fanouts = None if fanout is None else parse_fanouts(fanout)
    if len(slos) > MAX_CLASSES or len(fanouts or ()) > MAX_FANOUTS:
        raise InvalidInput(f"the limits are {MAX_CLASSES} SLOs and {MAX_FANOUTS} fanouts")
    if service is not None and service.lower() not in SERVICES:
        raise InvalidInput(f"--service is {' or '.join(SERVICES)}, not {service[:40]!r}")
    # Imported late, so that --help and bad input are answered without NumPy.
    from roost.sim.shares import forkjoin, plots

    fanouts = fanouts or forkjoin.default_fanouts(nodes)
    orders = forkjoin.orders(schedulers)
    services = [service.lower()] if service else SERVICES
    targets = {name: slos or forkjoin.default_slos(name, max(fanouts)) for name in services}
    outcomes = {}
    with progress_bar("Simulating") as progress:
        done, total = count(1), len(services) * len(orders) * forkjoin.BISECTIONS
        for name in services:
            drawn = forkjoin.Jobs(
                forkjoin.Scenario(nodes, jobs, fanouts, targets[name], name, seed)
            )
            outcomes[name] = [
                forkjoin.highest_load(drawn, order, lambda: progress(next(done), total))
                for order in orders
            ]
    results = [
        {"service": name, "slos": list(map(str, targets[name])), "policies": forkjoin.figures(each)}
        for name, each in outcomes.items()
    ]
    summary = (
        f"Simulated, not measured: {jobs:,} jobs with a fanout of {', '.join(map(str, fanouts))} "
        f"on {nodes:,} nodes, seed {seed}. The mean task takes 1 ms. Baselines are for comparison, "
        "and exist only in the simulator."
    )
    rows = [
        [name, " ".join(map(str, targets[name])), str(outcome.order), *_loads(figures)]
        for name, each in outcomes.items()
        for outcome, figures in zip(each, forkjoin.figures(each), strict=True)
    ]
    table = ["SERVICE", "SLOS", "ORDER", ">HIGHEST LOAD", ">OVER FIFO"], rows
    figures = {"scenario": FORK_JOIN, "nodes": nodes, "jobs": jobs, "services": results}
    _show(
        summary,
        table,
        figures,
        as_json,
        report,
        lambda: plots.fork_join_page(summary, table, outcomes),
    )


def leaf_spine(
    leaves: int, spines: int, flows: int, seed: int, report: str | None, as_json: bool
) -> None:
    _check(report, leaves=leaves, spines=spines, flows=flows, seed=seed)
    from roost.sim.shares import leafspine, plots

    runs = []
    with progress_bar("Simulating") as progress:
        fabric = leafspine.Fabric(leaves, spines, flows, seed)
        for done, routing in enumerate(leafspine.ROUTINGS):
            progress(done, len(leafspine.ROUTINGS))
            runs.append(fabric.run(routing))
    results = [fabric.figures(run.routing, run.rates) for run in runs]
    optimum = fabric.figures("optimum", fabric.optimum)
    summary = (
        f"Simulated, not measured: {flows} flows across {leaves} leaves and {spines} spines, seed "
        f"{seed}. Links carry {leafspine.LINK_GBIT_PER_S:g} Gbit/s, and one spine's "
        f"{leafspine.SLOW_LINK_GBIT_PER_S:g}."
    )
    columns = ["ROUTING", ">GBIT/S", *(f">{name.upper()}" for name in CLASSES)]
    columns += [">OF OPTIMUM", ">WORST FLOW OFF BY", ">OF MINIMUM"]
    table = columns, [_routing_row(each) for each in (*results, optimum)]
    figures = {"scenario": LEAF_SPINE, "policies": results, "optimum": optimum}
    _show(
        summary,
        table,
        figures,
        as_json,
        report,
        lambda: plots.leaf_spine_page(summary, table, fabric, runs),
    )


def _check(report: str | None, **numbers: int) -> None:
    check_ranges(numbers, **_RANGES)
    check_outputs([report])


def _loads(figures: dict[str, Any]) -> list[str]:
    load, gain = figures["highest_load"], figures["over_fifo"]
    return ["none" if load is None else f"{load:.3f}", "-" if gain is None else f"{gain:.2f}"]


def _routing_row(figures: dict[str, Any]) -> list[str]:
    rates = (figures["total_gbit_per_s"], *figures["gbit_per_s_by_class"].values())
    shares = (figures[key] for key in ("of_optimum", "worst_error", "least_of_minimum"))
    return [
        figures["name"],
        *(f"{rate:.1f}" for rate in rates),
        *("-" if share is None else f"{share:.1%}" for share in shares),
    ]


def _show(
    summary: str,
    table: tuple[list[str], list[list[str]]],
    figures: dict[str, Any],
    as_json: bool,
    report: str | None,
    page: Callable[[], str],
) -> None:
    try:
        if report is not None:
            write_output(report, page())
    finally:
        # A full disk must not cost the figures too.
        if as_json:
            print_json({"simulated": True} | figures)
        else:
            print(summary, end="\n\n")
            print_table(*table)
