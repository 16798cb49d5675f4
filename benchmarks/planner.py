"""The planner's computed costs. No figure here is a measured speed-up.

`graphs` runs the whole command on graph files and compares it with flat k-way METIS, and `shapes`
makes that comparison on generated graphs. `factors` shows how payload size, load and the number of
domains change a plan.
"""

import argparse
import json
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from itertools import pairwise
from statistics import geometric_mean

from made_up_graphs import made_up_graphs
from rig import describe_machine
from roost.pin.planning import propose
from roost.policy.cores.graph import Graph, Traffic, Use
from roost.policy.cores.plans import Distances, PinOptions, PinPlan
from roost.policy.cores.topology import Cpu, Topology

KB, MB, GB = 2**10, 2**20, 2**30
FEATURES, SERVICES_EACH, STORES = 6, 6, 4


def graphs(paths: list[str], topology: str, domains: int, distances: str) -> None:
    print("| Graph | Services | Flat METIS | Roost | Ratio | Balance | CPU | Wall |")
    print("|---|---|---|---|---|---|---|---|")
    ratios = []
    for path in paths:
        options = ["--topology", topology, "--domains", str(domains), "--distances", distances]
        plan, cpu_s, wall_s = run_command(["--graph", path, *options])
        ours, flat = plan["comparison"]["hierarchical"], plan["comparison"]["flat"]
        ratios.append(ours["cost"] / flat["cost"])
        print(
            f"| {os.path.basename(path).split('.')[0]} | {plan['graph']['services']:,} "
            f"| {flat['cost']:,.0f} | {ours['cost']:,.0f} | {ratios[-1]:.3f} "
            f"| {ours['balance']:.3f} | {cpu_s:.1f} s | {wall_s:.1f} s |"
        )
    print(f"\nGeometric mean of the ratios: {geometric_mean(ratios):.3f}")


def shapes(seeds: list[int]) -> None:
    options = PinOptions(domains=16, distances=Distances(1, 10, 100), thorough=True)
    ratios: dict[str, list[float]] = {}
    for seed in seeds:
        for name, graph in made_up_graphs(seed).items():
            scores = propose(graph, two_sockets(), options).scores
            ratios.setdefault(name, []).append(scores["hierarchical"].cost / scores["flat"].cost)
    print("| Shape and services | Cost over flat METIS's | Range over seeds |\n|---|---|---|")
    for name, each in ratios.items():
        print(f"| {name} | {geometric_mean(each):.2f} | {min(each):.2f} to {max(each):.2f} |")
    print(f"\nGeometric mean: {geometric_mean(map(geometric_mean, ratios.values())):.3f}")


def run_command(arguments: list[str]) -> tuple[dict, float, float]:
    def cpu_s() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    # A home of its own, or this would become the plan that `roost pin apply` takes.
    with tempfile.TemporaryDirectory() as home:
        before_s, started_s = cpu_s(), time.perf_counter()
        output = subprocess.check_output(
            [sys.executable, "-m", "roost", "pin", "plan", "--json", *arguments],
            env=os.environ | {"ROOST_HOME": home},
        )
        return json.loads(output), cpu_s() - before_s, time.perf_counter() - started_s


def two_sockets() -> Topology:
    """Like two EPYC 7451s: 8 NUMA nodes of 2 L3 caches, each with 3 cores of 2 threads."""
    cpus = tuple(
        Cpu(cpu, cpu % 48, cpu % 48 // 3 * 3, cpu % 48 // 6, cpu % 48 // 24) for cpu in range(96)
    )
    return Topology(cpus, dict.fromkeys(range(8), 32 * GB))


def shop(store_payload_bytes: int = KB, load: float = 1.0) -> Graph:
    """A gateway calls six chains of six services, often and with 1 KB. Half of the services also
    read one of four shared stores, a tenth as often. At load 1 it uses 12 CPUs."""
    rng = random.Random(0)
    edges = {}
    for feature in range(FEATURES):
        chain = [f"feature{feature}-{at}" for at in range(SERVICES_EACH)]
        calls = rng.uniform(500, 1500) * load
        for pair in pairwise(["gateway", *chain]):
            edges[pair] = Traffic(calls * KB, calls)
        for name in rng.sample(chain, SERVICES_EACH // 2):
            store = f"db{rng.randrange(STORES)}"
            edges[name, store] = Traffic(calls / 10 * store_payload_bytes, calls / 10)
    sizes = {name: rng.uniform(1, 3) for name in sorted({end for pair in edges for end in pair})}
    scale = 12 * load / sum(sizes.values())
    services = {name: Use(size * scale, size * 200 * MB) for name, size in sizes.items()}
    return Graph(services, edges)


def beside_their_store(graph: Graph, plan: PinPlan) -> str:
    reads = [(name, store) for name, store in graph.edges if store.startswith("db")]
    return f"{sum(plan.services[a] == plan.services[b] for a, b in reads)} of {len(reads)}"


def factors() -> None:
    default = PinOptions(thorough=True)
    tables = {
        "Payload of a store's reply": [
            (f"{size_kb:,} KB", shop(size_kb * KB), default) for size_kb in (1, 16, 64, 1024)
        ],
        "Load in CPUs": [
            (f"{12 * load:g}", shop(load=load), default) for load in (0.25, 0.5, 1, 2, 4, 6, 10)
        ],
        "`--domains`": [
            (str(count), shop(), replace(default, domains=count)) for count in (2, 4, 8, 16)
        ],
    }
    for title, cases in tables.items():
        print(
            f"\n| {title} | Domains | Fullest CPU | Balance | Cross-domain traffic "
            "| Cost over flat METIS's | Over round-robin's | Readers beside their store |"
        )
        print("|---" * 8 + "|")
        for label, graph, options in cases:
            proposal = propose(graph, two_sockets(), options)
            ours = proposal.plan.score
            costs = (proposal.scores[name].cost for name in ("flat", "round-robin"))
            ratios = " | ".join(f"{ours.cost / cost:.2f}" if cost else "-" for cost in costs)
            print(
                f"| {label} | {ours.domains} | {ours.fullest_cpu:.0%} | {ours.balance:.2f} "
                f"| {ours.cross_domain:.1%} | {ratios} "
                f"| {beside_their_store(graph, proposal.plan)} |"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("factors")
    commands.add_parser("shapes").add_argument("--seeds", type=int, nargs="+", default=[2, 3, 4])
    files = commands.add_parser("graphs")
    files.add_argument("paths", nargs="+", metavar="GRAPH")
    files.add_argument("--topology", required=True)
    files.add_argument("--domains", type=int, default=16)
    files.add_argument("--distances", default="1:10:100")
    given = parser.parse_args()
    if given.command == "factors":
        factors()
    elif given.command == "shapes":
        shapes(given.seeds)
    else:
        print(describe_machine(), end="\n\n")
        graphs(given.paths, given.topology, given.domains, given.distances)


if __name__ == "__main__":
    main()
