"""Nodes' liveness and load."""

from collections import Counter
from collections.abc import Callable, Iterator

from roost.api.metrics.text import by, family, labels
from roost.api.views.records import Json, node_view
from roost.controller.facade import Facade
from roost.controller.metrics import OTHER
from roost.policy.nodes.state import NodeState

MAX_NODES = 1000
NODES_IN_A_PIECE = 25

# Its key in a node's figures, its meaning, and how the nodes past the limit are taken together.
_GAUGES: dict[str, tuple[str, str, Callable[[list[float]], float]]] = {
    "up": ("up", "Whether the node is connected and sends heartbeats.", min),
    "happiness": ("happiness", "Geometric mean of CPU given over CPU desired.", min),
    "cores": ("cores", "The node's cores.", sum),
    "desired_cores": ("desired_cores", "CPU that the node's jobs want.", sum),
    "overhead_cores": ("overhead_cores", "CPU that Roost itself uses.", sum),
    "foreign_cores": ("foreign_cores", "CPU that other processes use.", sum),
    "disk_bytes_per_second": ("io_bytes_per_s", "The node's disk load.", sum),
    "network_bytes_per_second": ("net_bytes_per_s", "The node's network load.", sum),
    "memory_bytes": ("memory_bytes", "Memory for workers and zygotes.", sum),
    "free_memory_bytes": ("free_memory_bytes", "Free memory for workers.", sum),
    "running_calls": ("running", "Calls on the node.", sum),
    "pinned_functions": ("pinned", "Functions that are pinned to a domain.", sum),
}


def pieces(controller: Facade) -> Iterator[str]:
    nodes, absent = controller.view.nodes, controller.roster.absent
    figures: list[Json] = []
    workers = Counter(dict.fromkeys(("busy", "idle", "fused"), 0))
    for number, node in enumerate(sorted(nodes, key=lambda each: each.info.name), 1):
        figures.append(_figures(node))
        workers.update(busy=len(node.busy), idle=len(node.idle), fused=len(node.lent))
        if number % NODES_IN_A_PIECE == 0:
            yield ""
    figures += [{"name": name, "status": "absent", "up": 0} for name in sorted(absent)]
    statuses = Counter(
        dict.fromkeys(("ready", "draining", "drained", "disk_full", "silent", "absent"), 0)
    )
    statuses.update(each["status"] for each in figures)
    yield family("nodes", "Nodes, by status.", by("status", statuses))
    yield family("nodes_lost_total", "Nodes that disappeared.", controller.view.counters.nodes_lost)
    yield family("workers", "Loaded workers, by state.", by("state", workers))

    named = [(labels(node=each["name"]), each) for each in figures[:MAX_NODES]]
    for name, (key, meaning, together) in _GAUGES.items():
        samples = [(own, each.get(key)) for own, each in named]
        if rest := [each[key] for each in figures[MAX_NODES:] if each.get(key) is not None]:
            samples.append((labels(node=OTHER), together(rest)))
        yield family(f"node_{name}", meaning, samples)


def _figures(node: NodeState) -> Json:
    summary = node_view(node)
    return {**summary, "up": int(summary["status"] != "silent"), "pinned": len(node.report.pins)}
