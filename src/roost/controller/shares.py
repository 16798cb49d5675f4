"""The job scheduler: admits a job by its SLO, gives its calls their claims, and learns from them.

A call that belongs to no map is a job of fanout 1. A job's latency runs from the arrival of its
first call to the end of its last.
"""

import math
import time
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from roost.bus.messages import Outcome
from roost.controller.access import Access
from roost.controller.cluster import Cluster
from roost.controller.counts import Counts
from roost.controller.live import LiveCall, Ticket
from roost.controller.profiles import Key, Profiles
from roost.model.apps import FunctionSpec, Version
from roost.model.errors import SloRefused
from roost.model.latest import Latest
from roost.model.limits import MB
from roost.model.shares import Claim, Share
from roost.model.slo import Slo, parse_slo
from roost.policy.allotment import Allotment
from roost.policy.nodes.state import NodeState
from roost.policy.shares.admission import Room, judge, reserved_against
from roost.policy.shares.budget import Rates
from roost.policy.shares.deadlines import start_by_s
from roost.policy.shares.measured import Attainment, Seen, TaskLog
from roost.policy.shares.utility import weight_of

# Of a function whose callers choose their own.
MAX_SLOS = 16
MAX_VERSIONS = 4
# A map sends its inputs bit by bit, and may have nothing running in between.
MAX_OPEN_JOBS = 10_000
# Marks a call that mostly sleeps as one that has a target.
LEAST_CORES = 0.01


@dataclass(slots=True)
class _Known:
    # By version, since a run of a file goes on beside its deployed self.
    logs: Latest[str, TaskLog] = field(default_factory=lambda: Latest(MAX_VERSIONS))
    attainments: Latest[Slo, Attainment] = field(default_factory=lambda: Latest(MAX_SLOS))


class Shares:
    def __init__(
        self, cluster: Cluster, profiles: Profiles, access: Access, counts: Counts
    ) -> None:
        self._cluster = cluster
        self._profiles = profiles
        self._access = access
        self._counts = counts
        self._known: dict[Key, _Known] = defaultdict(_Known)
        # By tenant and job.
        self._jobs: dict[str, OrderedDict[str, Ticket]] = defaultdict(OrderedDict)
        self._open_jobs = Allotment(MAX_OPEN_JOBS)
        # Those with a reservation and unfinished calls.
        self._running: set[Ticket] = set()
        # Unfinished calls with an SLO of their own, by function.
        self._unfinished: Counter[Key] = Counter()

    @property
    def reserved(self) -> Rates:
        return _total(ticket.reserved for ticket in self._running)

    def attainments(self, key: Key) -> list[Attainment]:
        return list(self._known[key].attainments.values()) if key in self._known else []

    def forget(self, key: Key) -> None:
        self._known.pop(key, None)

    def ticket(
        self,
        version: Version,
        spec: FunctionSpec,
        slo_text: str | None,
        job: str | None,
        fanout: int,
        slots: int | None,
        *,
        may_refuse: bool,
    ) -> Ticket | None:
        """What the calls of one job share. None for best effort.

        Raises SloRefused, but only for a function with `refuse_late`.
        """
        if job and (ticket := self._jobs[version.namespace].get(job)) is not None:
            return ticket
        own = Rates(spec.min_cores or 0.0, (spec.min_mb_per_s or 0.0) * MB)
        if (slo_text := slo_text or spec.slo) is not None:
            key = (version.namespace, f"{version.app}.{spec.name}")
            slo = parse_slo(slo_text)
            ticket = self._admit(key, version.id, spec, slo, fanout, slots, own, may_refuse)
        elif any(own):
            cores = max(own.cores, LEAST_CORES)
            # Nothing is reserved: on a node, such minimums get what those of SLOs leave.
            ticket = Ticket(Share(None, fanout, cores, own.bytes_per_s))
        else:
            return None
        if job:
            self._remember(version.namespace, job, ticket)
        return ticket

    def inherited(self, parent: LiveCall | None, spec: FunctionSpec) -> Ticket | None:
        """A parent's budget counts its wait for children as fixed, so they go at full speed."""
        if parent is None or parent.ticket is None or (share := parent.ticket.share).slo is None:
            return None
        own = Share(share.slo, 1, float(spec.cpu_cores), share.min_bytes_per_s, basis="inherited")
        return Ticket(own, deadline_s=parent.ticket.deadline_s, is_late=parent.ticket.is_late)

    def for_fused(self, version: Version, spec: FunctionSpec, began_s: float) -> Ticket | None:
        """It has begun, under the claim that its worker had, so it is only counted."""
        if spec.slo is None:
            return None
        key = (version.namespace, f"{version.app}.{spec.name}")
        attainment = self._attainment(key, parse_slo(spec.slo))
        share = attainment.last or Share(str(attainment.slo), 1, 0.0, 0.0)
        return Ticket(share._replace(fanout=1), attainment=attainment, arrived_s=began_s)

    def enter(self, call: LiveCall, ticket: Ticket) -> None:
        call.ticket, call.record.share = ticket, ticket.share
        ticket.unfinished += 1
        if ticket.function is not None:
            self._unfinished[ticket.function] += 1
            if ticket.at_once:
                self._running.add(ticket)

    def leave(self, call: LiveCall) -> None:
        """It is final."""
        ticket, record = call.ticket, call.record
        assert ticket is not None
        ticket.unfinished -= 1
        ticket.finished += 1
        if ticket.function is not None:
            self._unfinished[ticket.function] -= 1
            if not self._unfinished[ticket.function]:
                del self._unfinished[ticket.function]
        latency_s, attainment = time.monotonic() - ticket.arrived_s, ticket.attainment
        # A job that failed or was cancelled is not in time, however soon that was.
        if attainment and record.status != "succeeded" and latency_s <= attainment.slo.latency_s:
            self._count(call, ticket, "failed")
            ticket.attainment = None
        if ticket.unfinished:
            return
        self._running.discard(ticket)
        if ticket.finished >= ticket.share.fanout and ticket.attainment is not None:
            in_time = latency_s <= ticket.attainment.slo.latency_s
            self._count(call, ticket, "met" if in_time else "missed")
            ticket.latency = ticket.attainment.add(latency_s, ticket.latency)

    def claim(self, call: LiveCall, spec: FunctionSpec, node: NodeState) -> Claim:
        namespace, share = call.record.namespace, None
        if call.ticket is not None:
            key = (namespace, call.kind.function)
            share = self._share_on(node, call.ticket, key, call.kind.version, spec)
            call.record.share = share
        return self._claim_for(namespace, spec, share, call.ticket)

    def fused_claim(self, version: Version, spec: FunctionSpec, node: NodeState) -> Claim:
        """What its next call would claim, if fused calls passed admission as others do."""
        ticket = self.ticket(version, spec, None, None, 1, None, may_refuse=False)
        key = (version.namespace, f"{version.app}.{spec.name}")
        share = self._share_on(node, ticket, key, version.id, spec) if ticket else None
        return self._claim_for(version.namespace, spec, share, ticket)

    def learn(self, call: LiveCall, node: NodeState, outcome: Outcome, now_s: float) -> None:
        """From a call that has succeeded, or has run out of time."""
        usage, run_s = outcome.usage, outcome.run_s
        if usage is None or usage.cpu_s is None or not run_s:
            return
        wanted_s = usage.cpu_s + (usage.cpu_wait_s or 0.0)
        cores = max(1.0, wanted_s / run_s)
        idle_s, moved_bytes = max(0.0, run_s - wanted_s / cores), 0
        if node.life is not None:
            payloads = (call.stored.arguments, outcome.value)
            moved_bytes = sum(each.size_bytes for each in payloads if each and each.blob)
        if node.info.sandbox == "docker" and usage.net_bytes:
            # Only a container's own traffic can be given a rate.
            moved_bytes += usage.net_bytes
            idle_s = max(0.0, idle_s - usage.net_bytes / node.info.net_bytes_per_s)
        seen = Seen(usage.cpu_s, idle_s, moved_bytes, node.info.net_bytes_per_s)
        log = self._log((call.record.namespace, call.kind.function), call.kind.version)
        fused = bool(call.record.fused_callees)
        if (fused or call.awaits_fusion) and log.excuses(unfused=call.awaits_fusion, fused=fused):
            return
        log.add(seen, cores, node.info.name, warm=outcome.start == "warm", now_s=now_s)

    def _remember(self, tenant: str, job: str, ticket: Ticket) -> None:
        """Keep a job's ticket for its later calls. Only its tenant's own older jobs make room."""
        own = self._jobs[tenant]
        while own and not self._open_jobs.room(tenant):
            own.popitem(last=False)
            self._open_jobs.add(tenant, -1)
        own[job] = ticket
        self._open_jobs.add(tenant, 1)

    def _share_on(
        self, node: NodeState, ticket: Ticket, key: Key, version_id: str, spec: FunctionSpec
    ) -> Share:
        """The budget is the slowest node's, and a faster one meets it with less."""
        if ticket.budget is None:
            return ticket.share
        budget, task = ticket.budget
        there = self._log(key, version_id).on(node.info.name, task)
        cores = max(budget.rates_for(there).cores, spec.min_cores or LEAST_CORES)
        return ticket.share._replace(min_cores=cores)

    def _claim_for(
        self, namespace: str, spec: FunctionSpec, share: Share | None, ticket: Ticket | None
    ) -> Claim:
        tenant = self._access.namespaces.get(namespace)
        weights = (1.0 if tenant is None else tenant.weight, weight_of(spec.utility))
        if share is None or ticket is None:
            return Claim(namespace, *weights)
        is_reserved = bool(share.slo) and not ticket.is_late
        return Claim(namespace, *weights, share.min_cores, share.min_bytes_per_s, is_reserved)

    def _admit(
        self,
        key: Key,
        version_id: str,
        spec: FunctionSpec,
        slo: Slo,
        fanout: int,
        slots: int | None,
        own: Rates,
        may_refuse: bool,
    ) -> Ticket:
        now_s, log = time.monotonic(), self._log(key, version_id)
        attainment = self._attainment(key, slo)
        nodes = [
            node.info
            for node in self._cluster.nodes
            if not node.draining and all(label in node.info.labels for label in spec.labels)
        ]
        capacity = _total(Rates(node.cores, node.net_bytes_per_s) for node in nodes)
        room = Room(
            capacity,
            self._reserved_against(key[0], capacity),
            min(slots or math.inf, spec.concurrency * sum(node.max_workers for node in nodes) or 1),
            self._unfinished[key],
        )
        profile = self._profiles.by_key.get(key)
        verdict = judge(slo, fanout, own, room, log, profile, attainment.correction.factor, now_s)
        is_trial = not room.calls_ahead and log.is_due_for_trial(now_s)
        if verdict.refusal and spec.refuse_late and may_refuse and nodes and not is_trial:
            log.note_refusal(now_s)
            attainment.refused += 1
            self._counts.note_slo(version_id, key, slo, "refused")
            would_fit = verdict.refusal.would_fit
            raise SloRefused(f"{key[1]}: {verdict.refusal}", would_fit and str(would_fit))
        moves_bytes = verdict.task.moved_bytes and room.capacity.bytes_per_s
        most = Rates(spec.cpu_cores, verdict.task.link_bytes_per_s / fanout if moves_bytes else 0.0)
        cores, bytes_per_s = map(max, most, own)
        ticket = Ticket(
            Share(str(slo), fanout, cores, bytes_per_s), verdict.reserved, verdict.at_once,
            now_s, attainment=attainment, function=key, arrived_s=now_s,
            is_late=verdict.refusal is not None,
        )  # fmt: skip
        if (given := verdict.budget) is not None:
            ticket.deadline_s = start_by_s(now_s, slo, given.unloaded_tail_s)
            ticket.budget = (given, verdict.task)
            cores, bytes_per_s = map(max, given.task_rates, own)
            ticket.share = Share(
                str(slo), fanout, max(cores, LEAST_CORES), bytes_per_s, given.basis,
                given.task_mean_s, given.task_variance_s2, given.network_s, given.compute_s,
                ticket.deadline_s - now_s, attainment.correction.factor,
            )  # fmt: skip
        attainment.last = ticket.share
        return ticket

    def _reserved_against(self, tenant: str, capacity: Rates) -> Rates:
        rates: dict[str, list[Rates]] = defaultdict(list)
        for ticket in self._running:
            assert ticket.function is not None
            rates[ticket.function[0]].append(ticket.reserved)
        if rates.keys() <= {tenant}:
            return _total(rates[tenant])
        known = self._access.namespaces
        weights = {name: known[name].weight for name in (tenant, *rates) if name in known}
        reserved = {name: _total(each) for name, each in rates.items()}
        return reserved_against(tenant, reserved, weights, capacity)

    def _count(self, call: LiveCall, ticket: Ticket, outcome: str) -> None:
        # A map of unknown length can seem to be over more than once.
        if ticket.latency is None:
            key = (call.record.namespace, call.record.function)
            self._counts.note_slo(call.record.version, key, ticket.share.slo, outcome)

    def _log(self, key: Key, version_id: str) -> TaskLog:
        return self._known[key].logs.renew(version_id, TaskLog)

    def _attainment(self, key: Key, slo: Slo) -> Attainment:
        return self._known[key].attainments.renew(slo, lambda: Attainment(slo))


def _total(rates: Iterable[Rates]) -> Rates:
    return Rates(*map(sum, zip(Rates(), *rates, strict=True)))
