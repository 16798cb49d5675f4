"""Handles nodes joining, reporting, reconnecting, draining and being lost."""

from roost.bus.messages import Cancel, Heartbeat, Hello, Left, Parents, Ready, Sync
from roost.model.calls import Failure, Key
from roost.model.limits import MAX_FUNCTIONS_PER_APP
from roost.model.nodes import NodeInfo, NodeReport, WorkerReport
from roost.policy.nodes.state import NodeState, WorkerState
from roost.scheduler.calls import lifecycle, provisional, queues, recovery, streams
from roost.scheduler.calls.states import CANCELLING
from roost.scheduler.effects import Disconnect, NodeLost, Send
from roost.scheduler.events import DrainNode, FindSource, Imported
from roost.scheduler.state import State
from roost.scheduler.workers import component_keepalive, fusion, gpus, pool, prewarm, scaling
from roost.wire.cluster.peers import PeerPort

# In the controller's one-second ticks, not by the clock: if the controller itself was paused, as
# on a laptop that slept, the silence is not the node's.
LOST_AFTER_TICKS = 15
# How long a new controller waits for the nodes that were running calls.
ORPHANS_WAIT_TICKS = 20
# Trying every node for each node's heartbeat would be quadratic.
RECONSIDER_S_PER_NODE = 0.0001


def on_hello(state: State, hello: Hello) -> None:
    """Begin a new session with a node. Anything sent in the last one may have been lost."""
    name = hello.info.name
    if (known := state.by_name.get(name)) and known.life != hello.life:
        _lose(state, known, "was restarted")
    node = _add(state, hello.info)
    node.life = hello.life
    state.sources.note_port(name, hello.peer_port)
    recovery.adopt_orphans(state, node)
    running = [call for call in state.calls.values() if call.node is node]
    attempts = [(call.worker, call.record.id, call.dispatch) for call in running]
    # Sent after the commit, so that the `Sync` follows every dispatch that it lists.
    state.journal.after_commit(Send(name, Sync(tuple(node.workers), attempts)))
    for call in running:
        if call.state is CANCELLING:
            state.journal.after_commit(Send(name, Cancel(call.worker, call.record.id)))
        if call.record.is_streamed:
            streams.cut(state, call)
    fusion.on_new_session(state, node)
    component_keepalive.tell(state, node)


def on_heartbeat(state: State, message: Heartbeat) -> None:
    name, report, now_s = message.info.name, message.report, state.now_s
    if name in state.lost:
        state.lost.discard(name)
        state.effects.append(Disconnect(name))
        return
    node = _add(state, message.info)
    node.draining |= message.leaving
    if message.dropped:
        state.locations.drop(name, message.dropped)
    _log_changes(state, node, report)
    state.profiles.zygote_bytes.update(report.loaded)
    running: dict[Key, list[tuple[WorkerState, WorkerReport]]] = {}
    for worker, seen in node.observe(report, now_s):
        kind = worker.request.kind
        # What a worker of several calls uses says little about one of them.
        if kind.concurrency == 1 and (version := state.apps.versions.get(kind.version)):
            running.setdefault((version.namespace, kind.function), []).append((worker, seen))
    for key, calls in running.items():
        state.profiles.note_running(key, calls, now_s)
    scaling.scale_out(state, node)
    if state.rate_limits.sent:
        state.rate_limits.observe(node, report, state.now)
        state.may_place = True
    if report.paused or any(seen.wanted_bytes for seen in report.workers):
        pool.relieve(state, node)
        parents = tuple(worker.id for worker in node.busy.values() if worker.has_children)
        state.send(node, Parents(parents))
    if node.info.gpus:
        gpus.observe(state, node)
    if report.disk_full or state.why_full:
        _note_disks(state)
    if now_s - state.tried_s > len(state.nodes) * RECONSIDER_S_PER_NODE:
        state.may_place = True


def on_ready(state: State, message: Ready) -> None:
    if (node := state.by_name.get(message.node)) is None:
        return
    state.may_place = True
    try:
        node.started(message.worker)
        prewarm.on_ready(state, message.worker)
    except Exception as error:
        prewarm.on_gone(state, message.worker, state.report(error))


def on_imported(state: State, event: Imported) -> None:
    version, node = state.apps.versions[event.version], state.by_name.get(event.node)
    if node is not None and node.has_zygotes and not event.manifest.fork_hazard:
        node.loaded.setdefault(version.id, 0)
    # A deploy's import says how early to load the app, before any call has been cold.
    if not version.ephemeral and event.import_s is not None:
        for spec in event.manifest.functions[:MAX_FUNCTIONS_PER_APP]:
            key = (version.namespace, f"{version.app}.{spec.name}")
            state.profiles.learn_start(key, "cold", event.import_s)


def on_left(state: State, message: Left) -> None:
    if (node := state.by_name.get(message.node)) is not None:
        _lose(state, node, message.how, message.undelivered_from)


def drain(state: State, event: DrainNode) -> None:
    if (node := state.by_name.get(event.name)) is not None:
        node.draining, state.may_place = event.draining, True
        if event.draining:
            pool.empty(state, node)
            provisional.want_all(state, event.name)


def find_source(state: State, event: FindSource) -> tuple[str, PeerPort] | None:
    name = state.sources.choose(event.node, event.value, event.shunned, state.now_s)
    return None if name is None else (name, state.sources.ports[name])


def tend(state: State) -> None:
    state.ticks += 1
    if state.ticks == ORPHANS_WAIT_TICKS:
        recovery.give_up_orphans(state)
    for node in state.nodes:
        if node.draining:
            pool.empty(state, node)
        pool.relieve(state, node)
    _refuse_impossible(state)


def _refuse_impossible(state: State) -> None:
    """Fail the calls that want more GPUs than any node has, unless such a node may yet join."""
    most = max((len(node.info.gpus) for node in state.nodes), default=0)
    for lane in [each for each in state.turns.lanes.values() if each.kind.gpus > most]:
        function, wanted = lane.kind.function, lane.kind.gpus
        if state.in_cluster and lane.calls:
            state.log_rationed("warning", "too_few_gpus", function=function, gpus=wanted)
        elif state.nodes and wanted > state.most_gpus:
            has = f"more than {state.most_gpus}" if state.most_gpus else "a GPU"
            why = f"{function} has gpus={wanted:g}, but no node has {has}; see `roost nodes`"
            while lane.calls:
                queues.withdraw(state, call := lane.calls[0])
                lifecycle.close(state, call, None, Failure("crash", f"it was not started: {why}"))


def lose_silent(state: State) -> None:
    """Give up a single server's nodes that send no heartbeats. In a cluster the bus does that."""
    for node in [node for node in state.nodes if not state.in_cluster]:
        state.silent_ticks[node.info.name] += 1
        if state.silent_ticks[node.info.name] >= LOST_AFTER_TICKS:
            state.lost.add(node.info.name)
            _lose(state, node, "stopped sending heartbeats")


def _add(state: State, info: NodeInfo) -> NodeState:
    if (node := state.by_name.get(info.name)) is None:
        node = state.by_name[info.name] = NodeState(info)
        state.nodes.append(node)
        state.most_gpus = max(state.most_gpus, len(info.gpus))
        state.log("info", "node_joined", node=info.name, cores=info.cores, sandbox=info.sandbox)
    state.silent_ticks[info.name] = 0
    return node


def _lose(state: State, node: NodeState, how: str, undelivered_from: int | None = None) -> None:
    name = node.info.name
    if how in ("has stopped", "was removed"):
        state.log("info", "node_left", f"{name} {how}", node=name)
    else:
        state.counters.nodes_lost += 1
        state.log("warning", "node_lost", f"{name} {how}", node=name)
    del state.by_name[name], state.silent_ticks[name]
    state.nodes[:] = state.by_name.values()
    state.locations.forget_node(name)
    state.sources.note_port(name, None)
    _note_disks(state)
    lifecycle.on_node_lost(state, node, f"{name} {how}", undelivered_from)
    provisional.on_node_lost(state, name, f"{name} {how}")
    prewarm.on_node_lost(state, node)
    state.effects.append(NodeLost(name, f"{name} {how}"))
    state.may_place = True


def _log_changes(state: State, node: NodeState, report: NodeReport) -> None:
    name, before = node.info.name, node.report
    if report.pins != before.pins:
        state.counters.repins += 1
        shown = " ".join(f"{pin.service}={pin.cpus}" for pin in report.pins)
        state.log_rationed("info", "repinned", node=name, pins=shown)
    if report.disk_trouble and not before.disk_trouble:
        state.log("warning", "node_disk_full", report.disk_trouble, node=name)
    elif before.disk_trouble and not report.disk_trouble:
        state.log("info", "node_disk_recovered", node=name)


def _note_disks(state: State) -> None:
    state.why_full = None
    if state.nodes and all(node.report.disk_full for node in state.nodes):
        first = state.nodes[0]
        state.why_full = f"no node takes calls; on {first.info.name}, {first.report.disk_full}"
