"""Keeps the workers that hold components, since those end with the worker that made them.

A worker is kept for as long as it says that it holds one between its calls. It is told to go, once
idle, if its version is done with or if one of its hosts stands in the way of a drain.
"""

from roost.bus.messages import Keep
from roost.policy.nodes.state import NodeState
from roost.scheduler.calls.call import LiveCall
from roost.scheduler.events import HoldsComponents, HostsStarted
from roost.scheduler.state import ComponentClient, State
from roost.scheduler.workers import pool

# A `roost run` that was killed never ends its version.
ABANDONED_RUN_S = 3600.0


def note_hosts(state: State, event: HostsStarted) -> None:
    """Link new hosts to the worker of the call that started them, which is still running."""
    for host in event.hosts:
        parent = state.calls.get(host.record.parent or 0)
        if parent is not None and (client := _client_of(state, parent)) is not None:
            client.hosts.add(host)


def note_holding(state: State, event: HoldsComponents) -> None:
    if (client := _client_of(state, event.call)) is not None:
        client.worker.holds_components = event.holds
        tell(state, client.node)


def tell(state: State, node: NodeState) -> None:
    """Send a node the list of its workers that hold components."""
    state.send(node, Keep(tuple(w.id for w in node.workers.values() if w.holds_components)))


def review(state: State) -> None:
    called = {lane.kind.version for lane in state.turns.lanes.values() if lane.kind.node is None}
    for client in list(state.component_clients.values()):
        node, worker = client.node, client.worker
        if worker.calls:
            client.busy_s = state.now_s
        client.hosts = {host for host in client.hosts if host.node is not None}
        is_gone = worker.id not in node.workers or state.by_name.get(node.info.name) is not node
        is_in_the_way = any(host.node and host.node.draining for host in client.hosts)
        if is_gone or not (client.hosts or worker.holds_components):
            del state.component_clients[worker.id]
        elif is_in_the_way or _is_over(state, client, called):
            pool.retire(state, node, worker)


def _client_of(state: State, call: LiveCall) -> ComponentClient | None:
    if call.node is None or (worker := call.node.workers.get(call.worker)) is None:
        return None
    new = ComponentClient(call.node, worker, state.now_s)
    return state.component_clients.setdefault(worker.id, new)


def _is_over(state: State, client: ComponentClient, called: set[str]) -> bool:
    version = state.apps.versions[client.worker.request.kind.version]
    return version.id not in called and (
        state.draining
        or state.apps.is_superseded(version)
        or (version.ephemeral and state.now_s - client.busy_s > ABANDONED_RUN_S)
    )
