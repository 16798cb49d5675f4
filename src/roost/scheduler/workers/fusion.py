"""Lends workers to the workers that keep calling them, and takes them back."""

from roost.bus.messages import Fuse, Part, Renew
from roost.model.limits import LEASED_IDS
from roost.policy.cores import fusion
from roost.policy.cores.fusion import RecentCalls
from roost.policy.nodes.request import WorkerKind
from roost.policy.nodes.state import NodeState
from roost.scheduler.calls.call import LiveCall
from roost.scheduler.state import Loan, Pair, State
from roost.scheduler.workers import pool, prewarm

# Calls are listed by id, so a lease must not be much older than the calls that draw on it.
RENEW_AFTER_S = 0.1
# The pause after starting a worker for a caller, or after finding no room for one.
START_AGAIN_AFTER_S = 5.0
# The reasons for a call's wait that ending a loan could remove.
_SCARCE = ("memory", "workers")


def pairs(state: State) -> list[tuple[WorkerKind, WorkerKind]]:
    """The callers and callees that are fused now."""
    return [
        (caller.request.kind, loan.pair[1])
        for loan in state.loans.values()
        if (caller := loan.node.workers.get(loan.pair[0])) and not loan.parting
    ]


def why_apart(state: State, parent: LiveCall, call: LiveCall) -> str | None:
    if parent.kind.version != call.kind.version:
        return "its caller is of another version"
    return fusion.why_apart(state.apps.function(parent.kind), state.apps.function(call.kind))


def note_success(state: State, parent: LiveCall, call: LiveCall, run_s: float) -> None:
    """Count a call that was fused or could have been. Its worker has been released."""
    if parent.node is None:
        return
    pair, now_s = (parent.worker, call.kind), state.now_s
    recent = state.recent_calls.get(pair) or state.recent_calls.setdefault(pair, RecentCalls(now_s))
    recent.add(run_s, now_s)
    parent.awaits_fusion |= not call.record.fused_into and run_s <= fusion.FUSE_BELOW_RUN_S
    if pair not in state.pair_loans and recent.pays(now_s) and not _is_scarce(state):
        _lend(state, parent.node, pair, call)


def note_begun(state: State, worker_id: int, call_id: int) -> None:
    if (loan := state.loans.get(worker_id)) is None:
        return
    loan.last_call = call_id
    while len(loan.leases) > 1 and loan.leases[1] <= call_id:
        del loan.leases[0]
    if state.now_s - loan.renewed_s > RENEW_AFTER_S and state.journal.error is None:
        loan.renewed_s = state.now_s
        loan.leases.append(state.take_ids(LEASED_IDS))
        state.send(loan.node, Renew(worker_id, loan.leases[-1], loan.claim))


def is_unreported(state: State, call_id: int) -> bool:
    """Whether this may be a fused call whose node has yet to report it."""
    return any(
        call_id > loan.last_call and 0 <= call_id - first < LEASED_IDS
        for loan in state.loans.values()
        for first in loan.leases
    )


def on_parted(state: State, worker_id: int, loan_id: int | None) -> None:
    """End a worker's loan. With None for the loan's id, the worker is gone."""
    loan = state.loans.get(worker_id)
    if loan is not None and loan_id in (None, loan.id):
        del state.loans[worker_id], state.pair_loans[loan.pair]
        state.recent_calls.pop(loan.pair, None)
        state.counters.partings += 1
        function = loan.worker.request.kind.function
        state.log_rationed("info", "parted", function=function, node=loan.node.info.name)
        if loan_id is not None and loan.node.take_back(worker_id):
            pool.tidy(state, loan.node, loan.worker)


def on_new_session(state: State, node: NodeState) -> None:
    """End a node's loans when its link is renewed, since messages about them may be lost."""
    for loan in state.loans.values():
        if loan.node is node:
            _part(state, loan)


def on_node_lost(state: State, node: NodeState) -> None:
    for loan in [each for each in state.loans.values() if each.node is node]:
        on_parted(state, loan.worker.id, None)


def review(state: State) -> None:
    now_s = state.now_s
    strained = bool(state.loans) and (_is_scarce(state) or state.journal.error is not None)
    for loan in state.loans.values():
        recent = state.recent_calls.get(loan.pair)
        if not loan.parting and (
            strained
            or recent is None
            or recent.has_stopped_paying(now_s)
            or loan.worker.outdated
            or loan.node.free_bytes < 0
        ):
            _part(state, loan)
        elif not loan.parting:
            _revise_claim(state, loan)
    least = fusion.PART_BELOW_CALLS / 8
    state.recent_calls = {
        pair: recent for pair, recent in state.recent_calls.items() if recent.at(now_s) > least
    }
    started = state.pair_started_s.items()
    state.pair_started_s = {pair: s for pair, s in started if now_s - s < START_AGAIN_AFTER_S}


def _lend(state: State, node: NodeState, pair: Pair, call: LiveCall) -> None:
    (caller, kind), urgent = pair, call.reservation is not None
    if caller not in node.workers or not fusion.has_room(node, kind):
        return
    if any(node.workers[each].request.kind == kind for each in _callers_of(state, caller, node)):
        return
    # Workers kept for `min_warm` serve any caller, so they are never lent.
    idle = node.idle_by_kind.get(kind, {}).values()
    spare = [each for each in idle if each.serves(urgent) and not each.for_min_warm]
    if not spare:
        if pair not in state.pair_started_s:
            state.pair_started_s[pair] = state.now_s
            prewarm.start_ahead(state, kind, [node])
        return
    worker, group = spare[-1], _group_of(state, caller)
    if worker.id in group or len(group | _group_of(state, worker.id)) > fusion.MAX_GROUP_WORKERS:
        return
    claim = state.shares.claim(call, state.apps.function(kind), node)
    state.cached_grants.clear()
    node.lend(worker.id, urgent=urgent)
    state.counters.fusions += 1
    by = node.workers[caller].request.kind.function
    state.log_rationed("info", "fused", function=kind.function, caller=by, node=node.info.name)
    leases = [state.take_ids(LEASED_IDS)]
    loan = Loan(state.take_ids(), node, pair, worker, state.now_s, leases, claim)
    state.loans[worker.id] = state.pair_loans[pair] = loan
    state.send(node, Fuse(loan.id, caller, worker.id, loan.leases[0], claim))


def _revise_claim(state: State, loan: Loan) -> None:
    """Update a lent worker's claim, which late calls raise. It is sent with the next lease."""
    version = state.apps.versions.get(loan.pair[1].version)
    if version is not None and (spec := state.apps.function(loan.pair[1])).slo is not None:
        loan.claim = state.shares.fused_claim(version, spec, loan.node, state.now_s)


def _part(state: State, loan: Loan) -> None:
    loan.parting = True
    state.send(loan.node, Part(loan.id, loan.worker.id))


def _callers_of(state: State, worker_id: int, node: NodeState) -> list[int]:
    """The worker, the worker that it is lent to, and so on up the chain."""
    found = [worker_id]
    while (loan := state.loans.get(found[-1])) and loan.pair[0] in node.workers:
        found.append(loan.pair[0])
    return found


def _group_of(state: State, worker_id: int) -> set[int]:
    while loan := state.loans.get(worker_id):
        worker_id = loan.pair[0]
    group, size = {worker_id}, 0
    while len(group) > size:
        size = len(group)
        group |= {lent for lent, loan in state.loans.items() if loan.pair[0] in group}
    return group


def _is_scarce(state: State) -> bool:
    return any(
        candidate.limit in _SCARCE
        for lane in state.turns.lanes.values()
        if lane.calls and lane.held is not None and lane.held_at_s >= lane.calls[0].enqueued_s
        for candidate in lane.held.candidates
    )
