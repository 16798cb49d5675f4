"""Lends workers to the workers that keep calling them, and takes them back."""

import time
from collections.abc import Mapping
from dataclasses import dataclass

from roost.bus.messages import Fuse, Part, Renew
from roost.bus.transport import Bus
from roost.controller.catalog import Catalog
from roost.controller.counts import Counts
from roost.controller.dispatcher import Dispatcher
from roost.controller.fleet import Fleet
from roost.controller.journal import Journal
from roost.controller.live import Ids, LiveCall
from roost.controller.shares import Shares
from roost.controller.warming import Warmer
from roost.model.latest import Latest
from roost.model.shares import Claim
from roost.policy.cores import fusion
from roost.policy.cores.fusion import Heat
from roost.policy.nodes.state import NodeState, WorkerKind, WorkerState
from roost.wire.line import LEASED_IDS

# Calls are listed by id, so a lease must not be much older than the calls that draw on it.
RENEW_AFTER_S = 0.1
# After starting a worker for a caller, or finding no room for one.
START_AGAIN_AFTER_S = 5.0
MAX_EARLY_CANCELS = 1024
# A waiting call's reasons that a lent worker could be the cause of.
_SCARCE = ("memory", "workers")

# The caller's worker, and what it calls.
Pair = tuple[int, WorkerKind]


@dataclass(slots=True)
class _Loan:
    id: int
    node: NodeState
    pair: Pair
    worker: WorkerState
    renewed_s: float
    # The first ids of the leases that may still be drawn on, and the last id that was.
    leases: list[int]
    claim: Claim
    last_call: int = 0
    parting: bool = False


class Fusion:
    def __init__(
        self,
        catalog: Catalog,
        dispatcher: Dispatcher,
        fleet: Fleet,
        warmer: Warmer,
        shares: Shares,
        journal: Journal,
        bus: Bus,
        ids: Ids,
        counts: Counts,
    ) -> None:
        self._catalog = catalog
        self._dispatcher = dispatcher
        self._fleet = fleet
        self._warmer = warmer
        self._shares = shares
        self._journal = journal
        self._bus = bus
        self._ids = ids
        self._counts = counts
        self._heat: dict[Pair, Heat] = {}
        self._started_s: dict[Pair, float] = {}
        # By the worker that is lent.
        self._loans: dict[int, _Loan] = {}
        self._by_pair: dict[Pair, _Loan] = {}
        # Keys of submissions.
        self._cancelled: Latest[str, None] = Latest(MAX_EARLY_CANCELS)

    def pairs(self) -> list[tuple[WorkerKind, WorkerKind]]:
        """The callers and callees that are fused now."""
        return [
            (caller.request.kind, loan.pair[1])
            for loan in self._loans.values()
            if (caller := loan.node.workers.get(loan.pair[0])) and not loan.parting
        ]

    def why_apart(self, parent: LiveCall, call: LiveCall) -> str | None:
        if parent.kind.version != call.kind.version:
            return "its caller is of another version"
        functions = self._catalog.versions[call.kind.version].functions
        return fusion.why_apart(
            *(functions[c.kind.function.partition(".")[2]] for c in (parent, call))
        )

    def note_success(self, parent: LiveCall, call: LiveCall, run_s: float) -> None:
        """Of a call that could have gone by a line, or did. Its worker has been released."""
        if parent.node is None:
            return
        pair, now_s = (parent.worker, call.kind), time.monotonic()
        heat = self._heat.get(pair) or self._heat.setdefault(pair, Heat(now_s))
        heat.add(run_s, now_s)
        parent.awaits_fusion |= not call.record.fused_into and run_s <= fusion.FUSE_BELOW_RUN_S
        if pair not in self._by_pair and heat.pays(now_s) and not self._is_scarce():
            self._lend(parent.node, pair, call, now_s)

    def note_begun(self, worker_id: int, call_id: int) -> None:
        if (loan := self._loans.get(worker_id)) is None:
            return
        loan.last_call, now_s = call_id, time.monotonic()
        while len(loan.leases) > 1 and loan.leases[1] <= call_id:
            del loan.leases[0]
        if now_s - loan.renewed_s > RENEW_AFTER_S and self._journal.error is None:
            loan.renewed_s = now_s
            loan.leases.append(self._ids.lease(LEASED_IDS))
            self._bus.to_node(loan.node.info.name, Renew(worker_id, loan.leases[-1], loan.claim))

    def has_yet_to_hear_of(self, call_id: int) -> bool:
        """A fused call's own requests can overtake its node's report of it."""
        return any(
            call_id > loan.last_call and 0 <= call_id - first < LEASED_IDS
            for loan in self._loans.values()
            for first in loan.leases
        )

    def awaits_outcome(self, call_id: int, live: Mapping[int, LiveCall]) -> bool:
        """Whether the node has yet to report a fused call whose caller has its result."""
        call = live.get(call_id)
        return self.has_yet_to_hear_of(call_id) if call is None else not call.record.is_final

    def expect_cancelled(self, key: str) -> None:
        """A caller's cancellation can overtake the node's report of the call."""
        self._cancelled.keep(key, None)

    def was_cancelled(self, key: str) -> bool:
        return key in self._cancelled

    def on_parted(self, worker_id: int, loan_id: int | None) -> None:
        """With None, the worker is gone."""
        loan = self._loans.get(worker_id)
        if loan is not None and loan_id in (None, loan.id):
            del self._loans[worker_id], self._by_pair[loan.pair]
            self._heat.pop(loan.pair, None)
            self._counts.note_parting(loan.node, loan.worker)
            if loan_id is not None and loan.node.take_back(worker_id):
                self._fleet.release(loan.node, worker_id)

    def on_new_session(self, node: NodeState) -> None:
        """Whatever was said of its loans may have been lost."""
        for loan in self._loans.values():
            if loan.node is node:
                self._part(loan)

    def on_node_lost(self, node: NodeState) -> None:
        for loan in [each for each in self._loans.values() if each.node is node]:
            self.on_parted(loan.worker.id, None)

    def review(self) -> None:
        now_s = time.monotonic()
        strained = bool(self._loans) and (self._is_scarce() or self._journal.error is not None)
        for loan in self._loans.values():
            heat = self._heat.get(loan.pair)
            if not loan.parting and (
                strained
                or heat is None
                or heat.has_stopped_paying(now_s)
                or loan.worker.outdated
                or loan.node.free_bytes < 0
            ):
                self._part(loan)
            elif not loan.parting:
                self._revise_claim(loan)
        self._heat = {
            pair: heat
            for pair, heat in self._heat.items()
            if heat.at(now_s) > fusion.PART_BELOW_HEAT / 8
        }
        self._started_s = {
            pair: at_s
            for pair, at_s in self._started_s.items()
            if now_s - at_s < START_AGAIN_AFTER_S
        }

    def _lend(self, node: NodeState, pair: Pair, call: LiveCall, now_s: float) -> None:
        (caller, kind), urgent = pair, call.ticket is not None
        if caller not in node.workers or not fusion.has_room(node, kind):
            return
        group = self._group_of(caller)
        if any(node.workers[each].request.kind == kind for each in self._callers_of(caller, node)):
            return
        # Those for `min_warm` are for anyone's calls.
        idle = node.idle_by_kind.get(kind, {}).values()
        spare = [each for each in idle if each.serves(urgent) and not each.pinned]
        if not spare:
            if pair not in self._started_s:
                self._started_s[pair] = now_s
                self._warmer.start_on(node, self._catalog.versions[kind.version], kind)
            return
        worker = spare[-1]
        if worker.id in group or len(group | self._group_of(worker.id)) > fusion.MAX_GROUP_WORKERS:
            return
        node.lend(worker.id, urgent=urgent)
        self._counts.note_fusion(node, node.workers[caller], worker)
        claim = self._shares.claim(call, self._fleet.function(kind), node)
        leases = [self._ids.lease(LEASED_IDS)]
        loan = _Loan(self._ids.next(), node, pair, worker, now_s, leases, claim)
        self._loans[worker.id] = self._by_pair[pair] = loan
        message = Fuse(loan.id, caller, worker.id, loan.leases[0], claim)
        self._bus.to_node(node.info.name, message)

    def _revise_claim(self, loan: _Loan) -> None:
        """Late calls raise it, as they would without fusion. It goes with the next lease."""
        version = self._catalog.versions.get(loan.pair[1].version)
        if version is not None and (spec := self._fleet.function(loan.pair[1])).slo is not None:
            loan.claim = self._shares.fused_claim(version, spec, loan.node)

    def _part(self, loan: _Loan) -> None:
        loan.parting = True
        self._bus.to_node(loan.node.info.name, Part(loan.id, loan.worker.id))

    def _callers_of(self, worker_id: int, node: NodeState) -> list[int]:
        """It, the worker that it is lent to, and so on up."""
        found = [worker_id]
        while (loan := self._loans.get(found[-1])) and loan.pair[0] in node.workers:
            found.append(loan.pair[0])
        return found

    def _group_of(self, worker_id: int) -> set[int]:
        while loan := self._loans.get(worker_id):
            worker_id = loan.pair[0]
        group, size = {worker_id}, 0
        while len(group) > size:
            size = len(group)
            group |= {lent for lent, loan in self._loans.items() if loan.pair[0] in group}
        return group

    def _is_scarce(self) -> bool:
        return any(
            candidate.limit in _SCARCE
            for lane in self._dispatcher.turns.lanes.values()
            if lane.calls and lane.held is not None and lane.held_at_s >= lane.calls[0].enqueued_s
            for candidate in lane.held.candidates
        )
