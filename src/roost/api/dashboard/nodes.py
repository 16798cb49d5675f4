"""Nodes as a caller may see them: a tenant gets their load, and only its own functions' names."""

from collections import Counter
from statistics import fmean

from roost.api.dashboard.paging import page_of
from roost.api.http.callers import Caller
from roost.api.views.records import Json, node_happiness, node_load_view
from roost.controller.facade import Facade
from roost.policy.nodes.state import NodeState

NODES_A_PAGE = 48
MAX_FUNCTIONS_OF_A_NODE = 100


def nodes_view(controller: Facade, caller: Caller, name: str, page: int) -> Json:
    """The least happy come first."""
    nodes = controller.view.nodes
    happiness = {node.info.name: node_happiness(node) for node in nodes}
    matching = [node for node in nodes if name.casefold() in node.info.name.casefold()]
    matching.sort(key=lambda node: happiness[node.info.name])
    shown, place = page_of(matching, page, NODES_A_PAGE)
    absent = controller.roster.absent
    return {
        "policy": controller.settings.policy.name,
        "count": len(nodes),
        "page": place,
        "happiness": fmean(happiness.values()) if nodes else None,
        "absent": sorted(absent) if caller.role == "admin" else [],
        "nodes": [_node_view(controller, caller, node) for node in shown],
    }


def _node_view(controller: Facade, caller: Caller, node: NodeState) -> Json:
    pins = {pin.service: pin.cpus for pin in node.report.pins}
    workers: Counter[tuple[str, str] | None] = Counter()
    busy, fused = workers.copy(), workers.copy()
    for worker in node.workers.values():
        kind, key = worker.request.kind, None
        version = controller.catalog.versions.get(kind.version)
        if version and (caller.role == "admin" or version.namespace == caller.namespace):
            key = (version.namespace, kind.function)
        workers[key] += 1
        busy[key] += worker.id in node.busy
        fused[key] += worker.id in node.lent
    named = sorted(filter(None, workers), key=lambda key: not busy[key])[:MAX_FUNCTIONS_OF_A_NODE]
    return {
        **node_load_view(node),
        "used_memory_bytes": sum(each.memory_bytes or 0 for each in node.report.workers)
        + sum(size_bytes for _, size_bytes in node.report.loaded),
        "disk_bytes_per_s": node.disk_bytes_per_s,
        "link_bytes_per_s": node.net_bytes_per_s,
        "functions": [
            {
                "namespace": key[0],
                "name": key[1],
                "workers": workers[key],
                "busy": busy[key],
                "fused": fused[key],
                "cpus": pins.get("/".join(key)),
            }
            for key in sorted(named)
        ],
        "other_workers": workers.total() - sum(workers[key] for key in named),
    }
