"""Starts a further worker for a web app whose workers have room for requests, but no CPU."""

from roost.policy.nodes.request import WorkerKind
from roost.policy.nodes.state import NodeState, workers_of
from roost.scheduler.state import State
from roost.scheduler.workers import prewarm

# Python runs one thread of a process at a time, so one core is all that a worker can count on.
SATURATED_CORES = 0.85
SPARE_CORES = 0.75


def scale_out(state: State, node: NodeState) -> None:
    """Start a worker for each web app on the node whose workers have run out of CPU."""
    for kind in {each.request.kind for each in node.busy.values() if each.request.kind.is_web}:
        workers = workers_of(state.nodes, kind)
        if (
            kind.version not in state.apps.superseded
            and len(workers) != kind.max_workers
            and any(worker.calls > 1 for _, worker in workers)
            and not any(worker.starting for _, worker in workers)
            and _used_cores(state, kind) >= SATURATED_CORES * len(workers)
        ):
            idle = [n for n in state.nodes if n.available_cores - sum(n.demands()) >= SPARE_CORES]
            if idle and not state.draining:
                prewarm.start_ahead(state, kind, idle)


def _used_cores(state: State, kind: WorkerKind) -> float:
    return sum(
        seen.rates.cpu_cores or 0.0
        for node in state.nodes
        for seen in node.report.workers
        if seen.rates and (worker := node.workers.get(seen.worker)) and worker.request.kind == kind
    )
