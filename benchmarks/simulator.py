"""Checks the simulator against the live two-node benchmark, and compares policies at 100 nodes.

`check` gives the simulator the very calls of node_policies.py. `large` runs a trace.
"""

import argparse
import math
import sys
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import uvloop

import node_policies
from node_policies import LINK_MB_PER_S, MB, POLICIES, WARM_UP_S, WORKLOADS, Slowdowns, arrivals
from rig import percentile
from roost.formats.traces.read import read_trace
from roost.formats.traces.trace import Window
from roost.policy.nodes.scoring import parse_policy
from roost.policy.warmth.choice import Fixed, parse_warmth
from roost.sim.cluster.compare import Combination, compare
from roost.sim.cluster.engine import Simulation
from roost.sim.cluster.filling import describe, make_workload
from roost.sim.cluster.pretraining import teach
from roost.sim.cluster.sampling import sample_calls
from roost.sim.cluster.settings import Assumptions, Cluster
from roost.sim.cluster.workload import App, Function, Workload

# Every cost was measured with the live runs, for an app that imports only `roost`. The client and
# the controller run on the nodes' cores there, so all of a warm call's 1.72 ms is the nodes' CPU.
TWO_NODES = Cluster(
    nodes=2,
    cores=1,
    net_mb_per_s=LINK_MB_PER_S,
    one_disk=True,
    call_delay_s=0.0,
    call_cpu_s=0.00172,
    fork_cpu_s=0.0039,
)
LOAD_CPU_S = 0.0093 - TWO_NODES.fork_cpu_s
ZYGOTE_BYTES = 16 * MB
WORKER_BYTES = 10 * MB

LARGE_COMBINATIONS = (
    ("happiness", "forecast"),
    ("fewest-in-flight", "forecast"),
    ("round-robin", "forecast"),
    ("hashed", "forecast"),
    ("happiness", "hybrid"),
    ("happiness", "fixed:10"),
)


def simulate(
    policy: str, name: str, seed: int, duration_s: float, costs: dict[str, float]
) -> Slowdowns:
    """The twin of `node_policies.run`."""
    calls = arrivals(WORKLOADS[name], seed, duration_s)
    names = [kind.function for kind in WORKLOADS[name].kinds]
    app = App(f"mix{seed}", LOAD_CPU_S, ZYGOTE_BYTES)

    def amounts(*functions: str) -> np.ndarray:
        return np.array([amount * (function in functions) for _, function, amount in calls])

    workload = Workload(
        functions=[Function(app, function) for function in names],
        minutes=math.ceil((WARM_UP_S + duration_s) / 60),
        function=np.array([names.index(function) for _, function, _ in calls], np.int32),
        at_s=np.array([at_s for at_s, _, _ in calls]),
        net_bytes=amounts("fetch"),
        cpu_s=amounts("short", "long"),
        disk_bytes=amounts("write"),
        wait_s=amounts("sleep"),
        memory_bytes=np.full(len(calls), WORKER_BYTES),
    )
    # Without a live run to measure the disk, it has the speed that the server assumes.
    costs = {"write": 1 / (TWO_NODES.disk_mb_per_s * MB)} | costs
    cluster = replace(TWO_NODES, disk_mb_per_s=1 / (costs["write"] * MB))
    run = Simulation(
        workload, cluster, parse_policy(policy), teach(Fixed(10), workload), seed
    ).run()
    slowdowns: Slowdowns = defaultdict(list)
    for (at_s, function, amount), latency_s in zip(calls, run.latency_s, strict=True):
        if at_s >= WARM_UP_S:
            slowdowns[function].append(latency_s / (amount * costs.get(function, 1)))
    return slowdowns


def p95(runs: list[Slowdowns], functions: list[str]) -> float:
    return percentile([each for run in runs for name in functions for each in run[name]], 95)


def report(
    name: str, simulated: dict[str, list[Slowdowns]], live: dict[str, list[Slowdowns]]
) -> None:
    functions = [kind.function for kind in WORKLOADS[name].kinds]
    print(f"\nWorkload `{name}`, p95 slowdown. By function: simulated{', live' if live else ''}.\n")
    print(f"| Policy | Simulated | Live | Simulated / live | {' | '.join(functions)} |")
    print("|---" * (4 + len(functions)) + "|")
    for policy, runs in simulated.items():
        sides = [runs, live[policy]] if live else [runs]
        overall = [p95(side, functions) for side in sides]
        cells = [policy, f"{overall[0]:.1f}"]
        cells += [f"{overall[1]:.1f}", f"{overall[0] / overall[1]:.2f}"] if live else ["", ""]
        cells += [", ".join(f"{p95(side, [each]):.1f}" for side in sides) for each in functions]
        print(f"| {' | '.join(cells)} |", flush=True)


async def check(options: argparse.Namespace) -> None:
    if options.live:
        node_policies.take_two_cores()
    costs = {"fetch": 1 / (LINK_MB_PER_S * MB)}
    policies = options.policy or POLICIES
    for name in options.workload or WORKLOADS:
        live: dict[str, list[Slowdowns]] = defaultdict(list)
        for seed in options.seeds if options.live else ():
            for policy in policies:
                print(f"{name}, seed {seed}: {policy}, live", file=sys.stderr)
                run = await node_policies.run(policy, name, seed, options.seconds, costs)
                live[policy].append(run)
        simulated = {
            policy: [simulate(policy, name, seed, options.seconds, costs) for seed in options.seeds]
            for policy in policies
        }
        report(name, simulated, live)


def large(options: argparse.Namespace) -> None:
    cluster = Cluster(options.nodes, options.cores, options.memory_mb)
    window = Window(max(0, read_trace(options.trace).minutes - options.minutes), options.minutes)
    trace = read_trace(options.trace, window=window)
    sample = sample_calls(trace, 1.0, options.max_calls, options.seed)
    assumed = Assumptions(options.seed)
    cpu_load = make_workload(trace, window, sample, assumed).cpu_load(cluster)
    assumed = replace(assumed, duration_scale=round(options.cpu_load / cpu_load, 1))
    workload = make_workload(trace, window, sample, assumed)
    print(
        "Simulated, not measured. The same as:\n\n"
        f"    roost simulate TRACE --nodes {cluster.nodes} --cores {cluster.cores} "
        f"--memory-mb {cluster.memory_mb} --minutes {window.length_min} --sample 1 "
        f"--max-calls {options.max_calls} --duration-scale {assumed.duration_scale:g} "
        f"--seed {options.seed}\n\n"
        f"{len(workload.at_s):,} of the {sample.calls_in_window:,} calls of the trace's last "
        f"{window.length_min} minutes, which ask for {workload.cpu_load(cluster):.0%} of the CPU.",
        *describe(trace, sample, cluster, assumed),
        flush=True,
    )
    combinations = [Combination(node, parse_warmth(warmth)) for node, warmth in LARGE_COMBINATIONS]
    print(
        "\n| Node policy | Warmth | Slowdown p50 | p95 | p99 | Cold starts | Forks | Refused "
        "| Mean GB | Peak GB | Idle GB-hours |\n" + "|---" * 11 + "|"
    )
    for each in compare(workload, cluster, combinations, options.seed):
        print(
            f"| `{each.node_policy}` | `{each.warmth}` | {each.slowdown_p50:,.2f} "
            f"| {each.slowdown_p95:,.1f} | {each.slowdown_p99:,.1f} | {each.cold_starts:,} "
            f"| {each.forks:,} | {each.refused:,} | {each.mean_memory_gb:.1f} "
            f"| {each.peak_memory_gb:.1f} | {each.idle_gb_hours:.1f} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    two = commands.add_parser("check", help="beside the live benchmark")
    two.set_defaults(run=lambda options: uvloop.run(check(options)))
    two.add_argument("--live", action="store_true", help="run that too: 40 s a policy and seed")
    node_policies.add_options(two)
    many = commands.add_parser("large", help="a trace on many nodes")
    many.set_defaults(run=large)
    many.add_argument("trace", nargs="+", type=Path)
    many.add_argument("--nodes", type=int, default=100)
    many.add_argument("--cores", type=int, default=1)
    many.add_argument("--memory-mb", type=int, default=2048)
    many.add_argument("--cpu-load", type=float, default=0.7, help="durations are scaled to this")
    many.add_argument("--minutes", type=int, default=30)
    many.add_argument("--max-calls", type=int, default=40_000)
    many.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    options.run(options)


if __name__ == "__main__":
    main()
