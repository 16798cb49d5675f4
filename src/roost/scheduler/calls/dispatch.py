"""Asks the node policy where queued calls go, and sends them to the chosen workers.

The scheduler names the worker, and not only the node, so that it can price starts and evictions. An
invoker may still refuse, by returning the calls.
"""

import math
from functools import partial

from roost.bus.messages import Attempt, Dispatch, WorkerSpec
from roost.model.limits import KB
from roost.model.nodes import Candidate, Placement
from roost.model.shares import Claim
from roost.policy.nodes.place import limit_of
from roost.policy.nodes.profile import UNKNOWN_RUN_S, expected_run_s
from roost.policy.nodes.request import Request
from roost.policy.nodes.state import NodeState
from roost.policy.nodes.threads import granted_threads
from roost.policy.nodes.turns import BATCH_S, Grant, Lane, waits_for_batch
from roost.records.calls import Holder
from roost.scheduler.calls import batches, by_input, lifecycle, transfers
from roost.scheduler.calls.call import LiveCall
from roost.scheduler.calls.states import RUNNING
from roost.scheduler.effects import Send
from roost.scheduler.events import SendFailed
from roost.scheduler.state import CachedGrant, State
from roost.scheduler.workers import cold_start_reasons, gpus, pool, prewarm

# About what the path of an argument's file takes in a worker's inbox.
PATH_BYTES = 256
# A whole batch must fit in a worker's inbox.
MAX_BATCH_BYTES = 64 * KB


def place_calls(state: State) -> None:
    """Dispatch every queued call for which there is room."""
    now_s = state.tried_s = state.now_s
    more, state.last_tried = True, None
    is_partial = now_s < state.shortlist.all_due_s
    try:
        while more:
            lanes = state.shortlist.to_try(state.turns.lanes.values(), now_s)
            for grant in state.turns.grants(state.nodes, partial(_predict, state), now_s, lanes):
                _grant(state, grant)
            more = state.shortlist.note(lanes, now_s)
        if is_partial and state.queued:
            # Lanes that were not tried may have room too, and no further event need come to wake
            # them.
            state.place_again_s = min(state.place_again_s, state.shortlist.all_due_s)
    except Exception as error:
        # Each try that raises ends one call, so the queue behind it moves on.
        suspects = (state.last_tried, *state.turns.lanes.values())
        lifecycle.crash(
            state, [lane.calls[0] for lane in suspects if lane and lane.calls][:1], error
        )


def repeat(state: State, cached: CachedGrant, calls: list[LiveCall]) -> None:
    """Send a new call to the worker that the cached grant names, without queueing it."""
    lane = calls[0].lane = cached.grant.lane
    state.turns.lanes[lane.kind, 0, None, lane.urgency] = lane
    if cached.grant.node.life is None:
        lane.sent_nearby_s = state.now_s
    _send(state, cached.grant, calls, cached.claim, None)


def on_send_failed(state: State, event: SendFailed) -> None:
    if not isinstance(message := event.message, Dispatch):
        raise event.error
    calls = [state.calls.get(attempt.call) for attempt in message.attempts]
    lifecycle.crash(state, [c for c in calls if c and c.worker == message.worker], event.error)
    if message.spec is not None and (node := state.by_name.get(event.node)) is not None:
        node.forget(message.worker)
        prewarm.on_gone(state, message.worker, state.report(event.error))


def _predict(state: State, lane: Lane[LiveCall]) -> Request | None:
    state.last_tried = lane
    namespace = lane.calls[0].record.namespace
    if lane.kind.batch:
        if batches.is_filling(state, lane):
            return None
    elif lane.running and _waits_for_batch(state, namespace, lane):
        return None
    request = _request_for_next(state, namespace, lane)
    if lane.kind.rate_limit and _is_at_rate_limit(state, namespace, lane, request):
        return None
    if lane.kind.gpus and lane.depth:
        request.gpu_hosts = gpus.hosts(state)
    if (search := lane.calls[0].disk_search) is not None:
        request.no_room_on = search.avoided(state.now_s)
    # Outside a cluster, all nodes read large values from the controller's own folder.
    arguments = lane.calls[0].stored.arguments
    if state.in_cluster and arguments and (arguments.blob or arguments.parts):
        request.values = transfers.values_of(state.locations, lane.calls[0])
    if state.draining and not request.nested:
        is_known = request.run_s != UNKNOWN_RUN_S
        if not is_known or state.now_s + 2 * request.run_s > state.start_until_s:
            return None
    return request


def _request_for_next(state: State, namespace: str, lane: Lane[LiveCall]) -> Request:
    """Choose the lane's next call, move it to the front, and predict what it needs."""
    profile = state.profiles.by_key.get((namespace, lane.kind.function))
    predict = partial(
        state.profiles.predict, namespace, lane.kind, state.now_s, nested=lane.depth > 0
    )
    if lane.kind.batch:
        return predict()
    if len(lane.calls) > 1:
        by_input.choose_first(lane, profile)
    if profile is None or not (profile.time_fit or profile.memory_fit):
        return predict()
    request = predict(features=by_input.features_of(lane.calls[0]))
    if profile.memory_fit:
        by_input.charge_probe(lane, profile)
        if by_input.fill_gap(lane, request, profile, state.nodes, state.now_s):
            return predict(features=by_input.features_of(lane.calls[0]))
    return request


def _is_at_rate_limit(state: State, namespace: str, lane: Lane[LiveCall], request: Request) -> bool:
    limit, now_s = lane.kind.rate_limit, state.now_s
    assert limit is not None
    at_s = state.rate_limits.free_at_s((namespace, lane.kind.function), limit, now_s)
    if at_s <= now_s:
        return False
    why = f"{limit.calls:,} of its calls may begin in {limit.period_s:g} s"
    full = Candidate("its function", limit="rate_limit", reason=why)
    lane.held = Placement(state.turns.policy.name, [full], request.cpu_cores, request.run_s)
    lane.held_at_s, state.shortlist.dirty[lane] = now_s, None
    state.place_again_s = min(state.place_again_s, at_s)
    return True


def _waits_for_batch(state: State, namespace: str, lane: Lane[LiveCall]) -> bool:
    profile = state.profiles.by_key.get((namespace, lane.kind.function))
    if not waits_for_batch(lane, expected_run_s(profile) if profile else None, state.now_s):
        return False
    # The running batch may be slower than predicted, so the wait for it has a time limit.
    state.shortlist.dirty[lane] = None
    state.place_again_s = min(state.place_again_s, state.now_s + BATCH_S)
    return True


def _grant(state: State, grant: Grant[LiveCall]) -> None:
    lane, request, node, room, _, max_calls = grant
    # Whatever can raise comes first, while the calls are still in their lane.
    spec: WorkerSpec | None = None
    claim = state.shares.claim(lane.calls[0], state.apps.function(lane.kind), node)
    if lane.kind.follows_free_cores:
        request.threads = granted_threads(node, request, _waiting_for(state, lane, node))
    if room.worker is None:
        spec = pool.worker_spec(state, lane.kind)
        why = cold_start_reasons.why_not_warm(state, lane.kind, spec, request.urgent)
        lane.calls[0].record.warmth_reason = why
    elif room.worker.request.is_prewarm:
        state.counters.prewarm_hits += 1
    if room.evict or room.unload:
        cold_start_reasons.note_evictions(state, room, lane.kind)
        pool.make_room(state, node, room)
    elif state.queued == 1 and not (state.running or request.values) and room.worker is not None:
        _cache_grant(state, grant, claim)

    if lane.kind.batch:
        calls = batches.take(state, lane)
    else:
        calls = [lane.calls.popleft()] if max_calls == 1 else _take_batch(state, grant)
    state.queued -= len(calls)
    try:
        worker_id = _send(state, grant, calls, claim, spec)
    except Exception as error:
        # The calls have left their lane, so `place_calls` would not find them to fail them.
        for call in calls:
            call.lane = None if call.node is None else lane
        lifecycle.crash(state, calls, error)
        return
    if lane.kind.max_workers is not None:
        pool.trim(state, lane.kind)
    cold_start_reasons.note_use(state, lane.kind, worker_id, lane.running)


def _waiting_for(state: State, lane: Lane[LiveCall], node: NodeState) -> int:
    """How many queued calls are likely to start on the node now, with the lane's first one."""
    kind, waiting = lane.kind, state.queued
    if waiting == 1:
        return 1
    most = min(lane.cap[1] if lane.cap else math.inf, kind.max_workers or math.inf)
    if kind.batch:
        waiting -= len(lane.calls) - int(min(most, batches.count_waiting(state, lane)))
    elif len(lane.calls) > most - lane.running:
        waiting -= len(lane.calls) - int(max(1, most - lane.running))
    # With a long queue the answer makes no difference, and a large cluster is not gone through.
    if kind.labels or kind.needs_docker or waiting > node.info.cores * len(state.nodes):
        return waiting
    # Other nodes take their part only if they have nothing to do.
    return math.ceil(waiting / max(1, sum(not each.busy for each in state.nodes)))


def _cache_grant(state: State, grant: Grant[LiveCall], claim: Claim) -> None:
    """Remember the choice of a warm worker on an idle cluster, for the function's next call."""
    lane, call = grant.lane, grant.lane.calls[0]
    spec = state.apps.function(lane.kind)
    is_plain = not (lane.depth or lane.cap or lane.urgency or lane.kind.node or call.disk_search)
    is_open = not (state.draining or state.journal.error or lane.kind.rate_limit or spec.batch)
    if (
        is_plain
        and is_open
        and lane.kind.memory_mb == spec.memory_mb
        and state.turns.policy.is_repeatable
    ):
        until_s = (state.now_min // 1 + 1) * state.settings.minute_s
        state.cached_grants[lane.kind.version, spec.name] = CachedGrant(grant, claim, until_s)


def _send(
    state: State,
    grant: Grant[LiveCall],
    calls: list[LiveCall],
    claim: Claim,
    spec: WorkerSpec | None,
) -> int:
    """Give calls that are in no queue to the granted worker, and return its id."""
    lane, request, node, room, _, _ = grant
    worker_id = room.worker.id if room.worker else state.take_ids()
    worker = node.occupy(worker_id, request, len(calls), state.now_s)
    worker.single_use |= spec is not None and spec.keep_alive_s == 0
    if lane.kind.gpus:
        spec = spec and gpus.give(state, worker, room, spec)
        gpus.note_dispatch(worker, calls)
    dispatch_id = 0 if node.life is None else state.take_ids()
    attempts, stored_first = _begin_attempts(state, grant, calls, worker_id, dispatch_id)
    victims = tuple([victim.id for victim in room.evict]) if room.evict else ()
    message = Dispatch(worker_id, attempts, spec, victims, room.unload, dispatch_id, claim)
    state.journal.save_all(calls, unacknowledged=not stored_first)
    # Calls that join a worker must not overtake the message that starts it.
    if stored_first or lane.kind.concurrency > 1:
        state.journal.after_commit(Send(node.info.name, message))
    else:
        state.effects.append(Send(node.info.name, message))
        if calls[0].record.is_streamed and not lane.kind.is_web:
            # A stream's first item must follow a commit, so commit while the worker produces the
            # item.
            state.journal.save_now(calls[0])
    return worker_id


def _begin_attempts(
    state: State, grant: Grant[LiveCall], calls: list[LiveCall], worker: int, dispatch: int
) -> tuple[list[Attempt], bool]:
    """Mark calls as running. Returns their attempts, and whether to commit before sending."""
    lane, node, count = grant.lane, grant.node, len(calls)
    state.running += count
    lane.running += count
    state.counters.placements += count
    holder = None if node.life is None else Holder(node.life, worker, dispatch)
    # A node that outlives this controller gets nothing that the next one will not know of.
    attempts, stored_first, held = [], holder is not None, 0
    for call in calls:
        call.move(RUNNING)
        call.node, call.worker, call.dispatch = node, worker, dispatch
        call.dispatched_s = state.now_s
        record = call.record
        record.attempts += 1
        record.started_at, record.node = state.now.wall_s, node.info.name
        record.holder, record.placement = holder, grant.placement
        if lane.held_at_s >= call.enqueued_s and lane.held is not None:
            record.held = lane.held
            held += 1
        # After a crash, a record that still said `queued` would run the call a second time, as
        # would a client that sends it again and finds no record.
        stored_first = stored_first or call.in_store or record.idempotency_key is not None
        if lane.kind.rate_limit:
            # The next controller must count this attempt against the rate limit too.
            state.rate_limits.note_sent(call, state.now)
            stored_first = True
        arguments = call.stored.arguments
        assert arguments is not None
        if holder is not None and (arguments.blob or arguments.parts):
            state.locations.expect(node, arguments.blobs, state.now_s)
        attempts.append(
            Attempt(
                record.id, arguments, record.reply, record.timeout_s, record.called_by,
                record.attempts, record.job, record.job_index, grant.request.threads,
                grant.request.memory_bytes, record.is_streamed,
            )
        )  # fmt: skip
    if held and lane.held is not None:
        state.counters.holds[limit_of(lane.held)] += held
    return attempts, stored_first


def _take_batch(state: State, grant: Grant[LiveCall]) -> list[LiveCall]:
    lane, _, node, _, _, max_calls = grant
    calls = [lane.calls.popleft()]
    size_bytes, fetched_bytes = _inline_bytes(calls[0]), 0
    while len(calls) < max_calls and not (calls[0].alone or lane.calls[0].alone):
        size_bytes += _inline_bytes(lane.calls[0])
        arguments = lane.calls[0].stored.arguments
        if node.life is not None and arguments and (arguments.blob or arguments.parts):
            fetched_bytes += transfers.added_bytes(state.locations, node, calls[-1], arguments)
        # A batch begins once all its values are there, and a call left out gets its own choice.
        if size_bytes > MAX_BATCH_BYTES or fetched_bytes > BATCH_S * node.net_bytes_per_s:
            break
        calls.append(lane.calls.popleft())
    return calls


def _inline_bytes(call: LiveCall) -> int:
    if (arguments := call.stored.arguments) is None:
        return 0
    # Encrypted arguments wait in the worker's inbox too, as a file in memory.
    if arguments.is_encrypted:
        return arguments.size_bytes
    return len(arguments.data) + PATH_BYTES * len(arguments.parts)
