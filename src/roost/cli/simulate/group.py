"""`roost simulate`"""

import inspect
from collections.abc import Mapping
from dataclasses import fields
from typing import Annotated

from typer import Argument, Option

from roost.cli.printing import JsonFlag
from roost.cli.simulate import shares
from roost.cli.simulate.fanouts import FANOUT_HELP
from roost.cli.simulate.traces import DurationColumn, FunctionColumn, TimeColumn, named_columns
from roost.model.errors import InvalidInput
from roost.model.settings.flags import flag_of
from roost.sim.cluster.settings import (
    DEFAULT_NODE_POLICIES,
    DEFAULT_WARMTH,
    Assumptions,
    Cluster,
    Selection,
)


def simulate(
    sources: Annotated[
        list[str],
        Argument(
            metavar="TRACE...",
            help="Whatever `roost replay` reads, or a scenario: fork-join or leaf-spine.",
        ),
    ],
    nodes: Annotated[
        int | None,
        Option(help=f"How many nodes. [default: {Cluster.nodes}, or {shares.NODES} for fork-join]"),
    ] = None,
    cores: Annotated[int, Option(help="Cores of each node.")] = Cluster.cores,
    memory_mb: Annotated[int, Option(help="Memory of each node.")] = Cluster.memory_mb,
    disk_mb_per_s: Annotated[float, Option(help="Each node's disk.")] = Cluster.disk_mb_per_s,
    net_mb_per_s: Annotated[float, Option(help="Each node's link.")] = Cluster.net_mb_per_s,
    max_workers: Annotated[int, Option(help="Workers on each node.")] = Cluster.max_workers,
    max_queue: Annotated[
        int, Option(help="Waiting calls of one function, past which they are refused.")
    ] = Cluster.max_queue,
    node_policy: Annotated[
        list[str] | None,
        Option(
            help="As for `roost serve`. May be repeated. "
            f"[default: {', '.join(DEFAULT_NODE_POLICIES)}]"
        ),
    ] = None,
    policy: Annotated[
        list[str] | None,
        Option(help=f"A warmth policy. May be repeated. [default: {', '.join(DEFAULT_WARMTH)}]"),
    ] = None,
    start_min: Annotated[
        int | None,
        Option(
            help="The first minute to simulate, counted from 0. Those before it teach the warmth "
            "policy. [default: so as to end with the trace]"
        ),
    ] = None,
    minutes: Annotated[int, Option(help="How many to simulate.")] = Selection.minutes,
    sample: Annotated[
        float | None,
        Option(metavar="FRACTION", help="Keep this fraction of the apps, with all their calls."),
    ] = None,
    max_calls: Annotated[
        int | None,
        Option(
            help="Thin the busiest functions, and if need be leave out apps, down to this many "
            "calls. [default: 500,000 / (nodes + 15), unless --sample is given]"
        ),
    ] = None,
    cpu_bound: Annotated[
        float, Option(help="The fraction of functions assumed to be CPU-bound.")
    ] = Assumptions.cpu_bound,
    network_bound: Annotated[
        float, Option(help="The same for the network.")
    ] = Assumptions.network_bound,
    disk_bound: Annotated[
        float, Option(help="The same for the disk. The other functions mostly wait.")
    ] = Assumptions.disk_bound,
    cold_start_s: Annotated[
        float, Option(help="The median CPU time to load an app.")
    ] = Assumptions.cold_start_s,
    zygote_share: Annotated[
        float, Option(help="The fraction of an app's memory that its workers share.")
    ] = Assumptions.zygote_share,
    duration_scale: Annotated[
        float, Option(help="Multiply every duration by this, to vary the load.")
    ] = Assumptions.duration_scale,
    duration_s: Annotated[
        float, Option(help="The median duration, if the trace has none.")
    ] = Assumptions.duration_s,
    app_memory_mb: Annotated[
        float, Option(help="The median memory of an app, if the trace has none.")
    ] = Assumptions.app_memory_mb,
    function_column: FunctionColumn = None,
    time_column: TimeColumn = None,
    duration_column: DurationColumn = None,
    seed: Annotated[int, Option(help="Seed all that is drawn at random.")] = Assumptions.seed,
    jobs: Annotated[int, Option(help="fork-join: jobs at each load.")] = shares.JOBS,
    fanout: Annotated[str | None, Option(help=f"fork-join: {FANOUT_HELP}")] = None,
    slo: Annotated[
        list[str] | None,
        Option(help="fork-join: a class's SLO, for tasks of 1 ms. May be repeated."),
    ] = None,
    service: Annotated[
        str | None, Option(help="fork-join: exponential or lognormal times. [default: both]")
    ] = None,
    schedulers: Annotated[
        int, Option(help="fork-join: job schedulers of a baseline. A server has one.")
    ] = shares.SCHEDULERS,
    leaves: Annotated[int, Option(help="leaf-spine: leaves, of 4 hosts each.")] = shares.LEAVES,
    spines: Annotated[int, Option(help="leaf-spine: spines, one of them slow.")] = shares.SPINES,
    flows: Annotated[int, Option(help="leaf-spine: flows, of three classes.")] = shares.FLOWS,
    report: Annotated[
        str | None, Option(metavar="FILE.html", help="Either scenario: write a page with plots.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Run a trace or a scenario through the real policies on a modelled cluster.

    Every node policy is run with every warmth policy, on the very same calls. A call's slowdown
    is its time from arrival to reply, over what it takes alone on a warm worker.

    fork-join finds the highest load at which each queue order meets every SLO. A server runs only
    `roost`, with one job scheduler: fifo, priority, edf and several schedulers are baselines for
    comparison. leaf-spine sets the rates that the distributed law reaches beside the optimum.

    \b
    Example:
      roost simulate azure/ --nodes 20 --policy fixed:10 --policy forecast
      roost simulate fork-join --service exponential --report fork-join.html
    """
    options = dict(locals())
    scenario = _scenario(sources, options)
    if scenario == shares.LEAF_SPINE:
        shares.leaf_spine(leaves, spines, flows, seed, report, as_json)
        return
    if nodes is None:
        nodes = shares.NODES if scenario else Cluster.nodes
    if scenario == shares.FORK_JOIN:
        shares.fork_join(nodes, jobs, fanout, slo, service, schedulers, seed, report, as_json)
        return
    cluster = Cluster(nodes, cores, memory_mb, disk_mb_per_s, net_mb_per_s, max_workers, max_queue)
    selection = Selection(start_min, minutes, sample, max_calls)
    assumed = Assumptions(**{each.name: options[each.name] for each in fields(Assumptions)})
    # Imported late, so that --help loads no NumPy.
    from roost.cli.simulate.cluster import combine, simulate_trace

    combinations = combine(node_policy or DEFAULT_NODE_POLICIES, policy or DEFAULT_WARMTH)
    columns = named_columns(function_column, time_column, duration_column)
    simulate_trace(sources, columns, cluster, selection, assumed, combinations, as_json)


def _scenario(sources: list[str], options: Mapping[str, object]) -> str | None:
    """Name the scenario, or None for a trace. Refuses settings that it would ignore."""
    scenario = sources[0] if sources[0] in shares.PARAMETERS else None
    if scenario and len(sources) > 1:
        raise InvalidInput(
            f"{scenario} takes no trace; for a file of that name, write ./{scenario}"
        )
    for name, parameter in inspect.signature(simulate).parameters.items():
        if name in ("sources", "as_json") or options[name] == parameter.default:
            continue
        takers = [each for each, names in shares.PARAMETERS.items() if name in names]
        if scenario not in takers and (scenario or (takers and name not in ("nodes", "seed"))):
            raise InvalidInput(f"{flag_of(name)} does not apply to {scenario or 'a trace'}")
    return scenario
