"""The job scheduler: admits a job by its SLO, gives its calls their claims, and learns from them.

A call that belongs to no map is a job of fanout 1. A job's latency runs from the arrival of its
first call to the end of its last.
"""

import math
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from roost.bus.messages import Outcome
from roost.model.apps import FunctionSpec, Version
from roost.model.calls import Key
from roost.model.errors import SloRefused
from roost.model.latest import Latest
from roost.model.limits import MB
from roost.model.settings.slo import Slo, parse_slo
from roost.model.shares import Claim, Share
from roost.policy.allotment import Allotment
from roost.policy.nodes.state import NodeState
from roost.policy.shares.admission import Headroom, judge, reserved_against
from roost.policy.shares.budget import Rates
from roost.policy.shares.deadlines import start_by_s
from roost.policy.shares.measured import Attainment, TaskLog, TaskSample
from roost.policy.shares.utility import weight_of
from roost.records.entities import Namespace
from roost.scheduler.calls.call import LiveCall, Reservation
from roost.scheduler.effects import Effect, SloJudged
from roost.scheduler.profiles import Profiles

# The most SLOs that are tracked for one function, whose callers may each choose their own.
MAX_SLOS = 16
MAX_VERSIONS = 4
# A map sends its inputs bit by bit, and may have nothing running in between.
MAX_OPEN_JOBS = 10_000
# The least reservation, which marks even a call that mostly sleeps as having a target.
LEAST_CORES = 0.01


@dataclass(slots=True)
class _Known:
    # By version, since a run of a file goes on beside its deployed self.
    logs: Latest[str, TaskLog] = field(default_factory=lambda: Latest(MAX_VERSIONS))
    attainments: Latest[Slo, Attainment] = field(default_factory=lambda: Latest(MAX_SLOS))


class Shares:
    def __init__(
        self,
        nodes: Sequence[NodeState],
        profiles: Profiles,
        tenants: Mapping[str, Namespace],
        effects: list[Effect],
    ) -> None:
        self._nodes = nodes
        self._profiles = profiles
        self._tenants = tenants
        self._effects = effects
        self._known: dict[Key, _Known] = defaultdict(_Known)
        # By tenant and job.
        self._jobs: dict[str, OrderedDict[str, Reservation]] = defaultdict(OrderedDict)
        self._open_jobs = Allotment(MAX_OPEN_JOBS)
        # The reservations that hold rates and have unfinished calls.
        self._running: dict[Reservation, None] = {}
        # Unfinished calls with an SLO of their own, by function.
        self._unfinished: Counter[Key] = Counter()
        # The functions whose attainments their profiles do not have yet.
        self._changed: set[Key] = set()

    @property
    def reserved(self) -> Rates:
        return _total(reservation.reserved for reservation in self._running)

    def attainments(self, key: Key) -> list[Attainment]:
        return list(self._known[key].attainments.values()) if key in self._known else []

    def forget(self, key: Key) -> None:
        self._known.pop(key, None)
        self._changed.discard(key)

    def restore(self) -> None:
        for key, profile in self._profiles.by_key.items():
            for saved in profile.attainments:
                attainment = Attainment(parse_slo(saved.slo))
                attainment.restore(saved)
                self._known[key].attainments.keep(attainment.slo, attainment)

    def save_changed(self) -> None:
        for key in sorted(self._changed):
            saved = tuple(each.saved() for each in self.attainments(key))
            self._profiles.keep_attainments(key, saved)
        self._changed.clear()

    def reserve(
        self,
        version: Version,
        spec: FunctionSpec,
        slo_text: str | None,
        job: str | None,
        fanout: int,
        slots: int | None,
        now_s: float,
        *,
        may_refuse: bool,
    ) -> Reservation | None:
        """Admit a job, and return the reservation that its calls share. None for best effort.

        Raises SloRefused, but only for a function with `refuse_late`.
        """
        if job and (reservation := self._jobs[version.namespace].get(job)) is not None:
            return reservation
        own = Rates(spec.min_cores or 0.0, (spec.min_mb_per_s or 0.0) * MB)
        if (slo_text := slo_text or spec.slo) is not None:
            key = (version.namespace, f"{version.app}.{spec.name}")
            slo = parse_slo(slo_text)
            reservation = self._admit(
                key, version, spec, slo, fanout, slots, own, may_refuse, now_s
            )
        elif any(own):
            cores = max(own.cores, LEAST_CORES)
            # Nothing is reserved: on a node, such minimums get what those of SLOs leave.
            reservation = Reservation(Share(None, fanout, cores, own.bytes_per_s))
        else:
            return None
        if job:
            self._remember(version.namespace, job, reservation)
        return reservation

    def inherited(self, parent: LiveCall | None, spec: FunctionSpec) -> Reservation | None:
        """The reservation of an urgent parent's child, which runs at full speed.

        The parent's budget counts its wait for children as fixed.
        """
        if (
            parent is None
            or parent.reservation is None
            or (share := parent.reservation.share).slo is None
        ):
            return None
        own = Share(share.slo, 1, float(spec.cpu_cores), share.min_bytes_per_s, basis="inherited")
        return Reservation(
            own, deadline_s=parent.reservation.deadline_s, is_late=parent.reservation.is_late
        )

    def for_fused(self, version: Version, spec: FunctionSpec, began_s: float) -> Reservation | None:
        """The reservation of a fused call. It has already begun, so it is only counted."""
        if spec.slo is None:
            return None
        key = (version.namespace, f"{version.app}.{spec.name}")
        attainment = self._attainment(key, version, parse_slo(spec.slo))
        share = attainment.last or Share(str(attainment.slo), 1, 0.0, 0.0)
        return Reservation(share._replace(fanout=1), attainment=attainment, arrived_s=began_s)

    def enter(self, call: LiveCall, reservation: Reservation) -> None:
        call.reservation, call.record.share = reservation, reservation.share
        reservation.unfinished += 1
        if reservation.function is not None:
            self._unfinished[reservation.function] += 1
            if reservation.at_once:
                self._running[reservation] = None

    def leave(self, call: LiveCall, now_s: float, *, has_succeeded: bool) -> None:
        """Take an answered call out of its reservation, and judge its job if that is over."""
        reservation = call.reservation
        assert reservation is not None
        reservation.unfinished -= 1
        reservation.finished += 1
        if reservation.function is not None:
            self._unfinished[reservation.function] -= 1
            if not self._unfinished[reservation.function]:
                del self._unfinished[reservation.function]
        latency_s, attainment = now_s - reservation.arrived_s, reservation.attainment
        # A job that failed or was cancelled is not in time, however soon that was.
        if attainment and not has_succeeded and latency_s <= attainment.slo.latency_s:
            self._count(call, reservation, "failed")
            if call.record.status == "failed" and reservation.latency is None:
                attainment.add_failure()
            reservation.attainment = None
        if reservation.unfinished:
            return
        self._running.pop(reservation, None)
        if reservation.finished >= reservation.share.fanout and reservation.attainment is not None:
            in_time = latency_s <= reservation.attainment.slo.latency_s
            self._count(call, reservation, "met" if in_time else "missed")
            reservation.latency = reservation.attainment.add(latency_s, reservation.latency)

    def claim(self, call: LiveCall, spec: FunctionSpec, node: NodeState) -> Claim:
        namespace, share = call.record.namespace, None
        if call.reservation is not None:
            key = (namespace, call.kind.function)
            share = self._share_on(node, call.reservation, key, call.kind.version, spec)
            call.record.share = share
        return self._claim_for(namespace, spec, share, call.reservation)

    def fused_claim(
        self, version: Version, spec: FunctionSpec, node: NodeState, now_s: float
    ) -> Claim:
        """The claim for a fused worker: what its next call would get if it passed admission."""
        reservation = self.reserve(version, spec, None, None, 1, None, now_s, may_refuse=False)
        key = (version.namespace, f"{version.app}.{spec.name}")
        share = self._share_on(node, reservation, key, version.id, spec) if reservation else None
        return self._claim_for(version.namespace, spec, share, reservation)

    def learn(self, call: LiveCall, node: NodeState, outcome: Outcome, now_s: float) -> None:
        """Learn a task's CPU time, idle time and bytes from a call that succeeded or timed out."""
        usage, run_s = outcome.usage, outcome.run_s
        if usage is None or usage.cpu_s is None or not run_s:
            return
        wanted_s = usage.cpu_s + (usage.cpu_wait_s or 0.0)
        cores = max(1.0, wanted_s / run_s)
        idle_s, moved_bytes = max(0.0, run_s - wanted_s / cores), 0
        if outcome.was_wide:
            # A promise cannot count on threads that only an idle node grants.
            cores = 1.0
        if node.life is not None:
            payloads = (call.stored.arguments, outcome.value)
            moved_bytes = sum(each.size_bytes for each in payloads if each and each.blob)
        if node.info.sandbox == "docker" and usage.net_bytes:
            # Only a container's own traffic can be given a rate.
            moved_bytes += usage.net_bytes
            idle_s = max(0.0, idle_s - usage.net_bytes / node.info.net_bytes_per_s)
        seen = TaskSample(usage.cpu_s, idle_s, moved_bytes, node.info.net_bytes_per_s)
        log = self._log((call.record.namespace, call.kind.function), call.kind.version)
        fused = bool(call.record.fused_callees)
        if (fused or call.awaits_fusion) and log.excuses(unfused=call.awaits_fusion, fused=fused):
            return
        log.add(seen, cores, node.info.name, warm=outcome.start == "warm", now_s=now_s)

    def _remember(self, tenant: str, job: str, reservation: Reservation) -> None:
        """Keep a job's reservation for its later calls. Only its tenant's older jobs make room."""
        own = self._jobs[tenant]
        while own and not self._open_jobs.room(tenant):
            own.popitem(last=False)
            self._open_jobs.add(tenant, -1)
        own[job] = reservation
        self._open_jobs.add(tenant, 1)

    def _share_on(
        self,
        node: NodeState,
        reservation: Reservation,
        key: Key,
        version_id: str,
        spec: FunctionSpec,
    ) -> Share:
        """The job's share on one node. A faster node meets the same budget with fewer cores."""
        if reservation.budget is None:
            return reservation.share
        budget, task = reservation.budget
        there = self._log(key, version_id).on(node.info.name, task)
        cores = max(budget.rates_for(there).cores, spec.min_cores or LEAST_CORES)
        return reservation.share._replace(min_cores=cores)

    def _claim_for(
        self,
        namespace: str,
        spec: FunctionSpec,
        share: Share | None,
        reservation: Reservation | None,
    ) -> Claim:
        tenant = self._tenants.get(namespace)
        weights = (1.0 if tenant is None else tenant.weight, weight_of(spec.utility))
        if share is None or reservation is None:
            return Claim(namespace, *weights)
        is_reserved = bool(share.slo) and not reservation.is_late
        return Claim(namespace, *weights, share.min_cores, share.min_bytes_per_s, is_reserved)

    def _admit(
        self,
        key: Key,
        version: Version,
        spec: FunctionSpec,
        slo: Slo,
        fanout: int,
        slots: int | None,
        own: Rates,
        may_refuse: bool,
        now_s: float,
    ) -> Reservation:
        log = self._log(key, version.id)
        attainment = self._attainment(key, version, slo)
        nodes = [
            node.info
            for node in self._nodes
            if not node.draining and all(label in node.info.labels for label in spec.labels)
        ]
        capacity = _total(Rates(node.cores, node.net_bytes_per_s) for node in nodes)
        headroom = Headroom(
            capacity,
            self._reserved_against(key[0], capacity),
            min(slots or math.inf, spec.concurrency * sum(node.max_workers for node in nodes) or 1),
            self._unfinished[key] // (spec.batch or 1),
        )
        profile = self._profiles.by_key.get(key)
        tasks = math.ceil(fanout / (spec.batch or 1))
        verdict = judge(
            slo, tasks, own, headroom, log, profile, attainment.correction.factor, now_s
        )
        is_trial = not headroom.calls_ahead and log.is_due_for_trial(now_s)
        if verdict.refusal and spec.refuse_late and may_refuse and nodes and not is_trial:
            log.note_refusal(now_s)
            attainment.refused += 1
            attainment.admitted_since_refusal = 0
            self._changed.add(key)
            self._effects.append(SloJudged(version.id, key, slo, "refused"))
            would_fit = verdict.refusal.would_fit
            raise SloRefused(f"{key[1]}: {verdict.refusal}", would_fit and str(would_fit))
        moves_bytes = verdict.task.moved_bytes and headroom.capacity.bytes_per_s
        most = Rates(spec.cpu_cores, verdict.task.link_bytes_per_s / fanout if moves_bytes else 0.0)
        cores, bytes_per_s = map(max, most, own)
        reservation = Reservation(
            Share(str(slo), fanout, cores, bytes_per_s), verdict.reserved, verdict.at_once,
            now_s, attainment=attainment, function=key, arrived_s=now_s,
            is_late=verdict.refusal is not None,
        )  # fmt: skip
        if (given := verdict.budget) is not None:
            reservation.deadline_s = start_by_s(now_s, slo, given.unloaded_tail_s)
            reservation.budget = (given, verdict.task)
            cores, bytes_per_s = map(max, given.task_rates, own)
            reservation.share = Share(
                str(slo), fanout, max(cores, LEAST_CORES), bytes_per_s, given.basis,
                given.task_mean_s, given.task_variance_s2, given.network_s, given.compute_s,
                reservation.deadline_s - now_s, attainment.correction.factor,
            )  # fmt: skip
        attainment.last = reservation.share
        attainment.admitted_since_refusal += 1
        return reservation

    def _reserved_against(self, tenant: str, capacity: Rates) -> Rates:
        rates: dict[str, list[Rates]] = defaultdict(list)
        for reservation in self._running:
            assert reservation.function is not None
            rates[reservation.function[0]].append(reservation.reserved)
        if rates.keys() <= {tenant}:
            return _total(rates[tenant])
        known = self._tenants
        weights = {name: known[name].weight for name in (tenant, *rates) if name in known}
        reserved = {name: _total(each) for name, each in rates.items()}
        return reserved_against(tenant, reserved, weights, capacity)

    def _count(self, call: LiveCall, reservation: Reservation, outcome: str) -> None:
        # A map of unknown length can seem to be over more than once.
        if reservation.latency is None:
            key = (call.record.namespace, call.record.function)
            slo = reservation.share.slo
            self._changed.add(key)
            self._effects.append(SloJudged(call.record.version, key, slo, outcome))

    def _log(self, key: Key, version_id: str) -> TaskLog:
        return self._known[key].logs.renew(version_id, TaskLog)

    def _attainment(self, key: Key, version: Version, slo: Slo) -> Attainment:
        """The results against an SLO, reset by a deploy. Runs count with the deployed code."""
        attainment = self._known[key].attainments.renew(slo, lambda: Attainment(slo))
        if attainment.version != version.id and not version.ephemeral:
            attainment.begin_version(version.id)
        return attainment


def _total(rates: Iterable[Rates]) -> Rates:
    return Rates(*map(sum, zip(Rates(), *rates, strict=True)))
