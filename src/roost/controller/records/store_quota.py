"""Tracks which tenants have filled their part of the store with records that must be kept.

A *census*, which scans the store, gives true figures now and then. In between, each commit adds an
estimate. The *overdraft* is how far work that was already accepted may go past the limit.
"""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from roost.controller.records.full_store import why_full
from roost.model.calls import Part, Payload
from roost.model.errors import Busy, StoreFull
from roost.model.latest import Latest
from roost.model.limits import KB
from roost.policy.store_parts import fair_parts, fit_to_disk, needed_limit_bytes, on_large_disk
from roost.records.calls import Record
from roost.records.entities import Namespace
from roost.scheduler.effects import Commit
from roost.store.blobs.files import Blobs
from roost.store.census import Census, Load, State, passing_load

RECORD_BYTES = KB
# From here on maps wait for their readers, which leaves room for the calls that are running.
NEARLY_FULL_FRACTION = 0.75
# Growth by this part of the store's bytes, or of its records, asks for a sweep.
SWEEP_FRACTION = 0.05
SWEEP_RECORDS_FRACTION = 0.25
# A large store is counted again only after this part of that growth.
RECOUNT_FRACTION = 0.2
MIN_SWEEP_CALLS = 100
# A tenant's store has to stay full for this long before work is refused.
PATIENCE_S = 5.0
# The longer wait that applies if the end of the tenant's unfinished calls would make room.
DRAINING_PATIENCE_S = 600.0
# On a small disk, work waits this long at most for a sweep to make room.
SWEEP_PATIENCE_S = 30.0
# A job of calls this small is not cut short by its own records, as long as the overdraft lasts.
SMALL_CALL_BYTES = 4 * KB
# So that a long traceback among its first calls does not make a job large.
SMALL_JOB_SLACK_BYTES = 256 * KB
# A result that has been sent may not have arrived, and be asked for again.
JUST_READ_S = 1.0
MAX_UNSAVED_READS = 50_000
# A job whose results were read within this time, and within the retention, may be read on.
READER_PATIENCE_S = 86_400.0
MAX_READ_JOBS = 10_000


class Requester(NamedTuple):
    """The job or parent on whose behalf a tenant asks for room."""

    job: str | None = None
    job_key: str | None = None
    # The job has had inputs before these.
    is_begun: bool = False
    # The call has a parent, which takes room until the call has been answered.
    is_nested: bool = False


class _Limits(NamedTuple):
    """A tenant's limits, as of the last census."""

    needed_bytes: int
    with_overdraft_bytes: int
    # The size of the waiting calls and inputs whose results will take more room than they do.
    growing_bytes: int


# A tenant, a job and why its calls are needed.
_Group = tuple[str, str | None, State]


class _Growth(NamedTuple):
    group: _Group
    new_calls: int
    finished_calls: int
    inline_bytes: int
    blobs: set[Part]


class StoreQuota:
    def __init__(
        self, max_bytes: int, max_records: int, blobs: Blobs, namespaces: Mapping[str, Namespace]
    ) -> None:
        self.wants_sweep = asyncio.Event()
        # The tenants that are close to their limit.
        self.nearly_full: set[str] = set()
        # Called when the set of jobs that are paused or have a backlog may have changed.
        self.on_change: Callable[[], None] = lambda: None
        # Gives a tenant's jobs whose callers are known to be alive.
        self.maps_with_readers: Callable[[str], Iterable[str]] = lambda _: ()
        # A change takes effect with the next census.
        self.capacity = on_large_disk(max_bytes)
        self._max_bytes = max_bytes
        # What the store's files take, as last measured and with what has been written since.
        self._used_bytes = 0
        self.behind_since_s: float | None = None
        self._sweep_calls = max(MIN_SWEEP_CALLS, SWEEP_RECORDS_FRACTION * max_records)
        self._blobs = blobs
        self._namespaces = namespaces
        self._census = Census()
        self._known_limits: dict[str, _Limits] = {}
        # The growth since the running census began, which that census may not see.
        self._meanwhile: list[_Growth] | None = None
        self._grown_bytes = self._grown_calls = 0
        # The shared arguments among what has been written since the last census.
        self._grown_parts: set[Part] = set()
        self._full_since_s: dict[str, float] = {}
        self._unsaved_reads: set[int] = set()
        # The calls that a client still refers to. A read that is noted later does not release them.
        self._referred_to: Latest[int, None] = Latest(MAX_UNSAVED_READS)
        self._recent_reads: deque[tuple[float, int]] = deque()
        # By tenant and job, the latest last.
        self._read_jobs: defaultdict[str, dict[str, float]] = defaultdict(dict)

    @property
    def weights(self) -> dict[str, float]:
        return {name: each.weight for name, each in self._namespaces.items()}

    @property
    def has_grown(self) -> bool:
        """Whether enough has been written since the last census to be worth another."""
        return (
            self._grown_bytes > RECOUNT_FRACTION * SWEEP_FRACTION * self.capacity.cap_bytes
            or self._grown_calls > RECOUNT_FRACTION * self._sweep_calls
        )

    @property
    def is_behind(self) -> bool:
        """Whether a small disk is being written faster than sweeps make room on it."""
        since_s = self.behind_since_s
        return since_s is not None and time.monotonic() < since_s + SWEEP_PATIENCE_S

    # Admission.

    def check_disk(self) -> None:
        """Raise Busy while a small disk is being written faster than sweeps make room on it."""
        if self.is_behind:
            # Something else may have filled it, and have gone since the last sweep.
            self.note_disk(self._used_bytes, self._blobs.free_bytes())
        if self.is_behind:
            raise Busy("the server's disk is nearly full, and old records are being deleted")

    def check(self, namespace: str, batch: Sequence[Payload], requester: Requester) -> None:
        """Raise if the tenant's part is full: Busy while room may come, and then StoreFull."""
        tenant, limit_bytes = self._census.tenants[namespace], self._limit_bytes(namespace)
        if (needed_bytes := tenant.needed.size_bytes) < limit_bytes:
            return
        needed_bytes -= self._being_read(namespace, but=requester.job).size_bytes
        if needed_bytes < limit_bytes:
            self._full_since_s.pop(namespace, None)
            return
        own = tenant.load_of(requester.job, requester.job_key)
        parts = {part for each in batch for part in each.parts}
        with_batch_bytes = own.size_bytes + sum(each.size_bytes for each in batch)
        with_batch_bytes += sum(size for blob, size in parts if blob not in tenant.needed_blobs)
        allowed_bytes = SMALL_CALL_BYTES * (own.calls + len(batch))
        is_small = (requester.is_begun or own.calls) and with_batch_bytes <= allowed_bytes
        most_bytes = self._limits(namespace).with_overdraft_bytes
        if is_small and needed_bytes < most_bytes:
            return
        cause = self._why_full(namespace)
        now_s = time.monotonic()
        is_draining = self._lasting_bytes(namespace) < (most_bytes if is_small else limit_bytes)
        patience_s = DRAINING_PATIENCE_S if is_draining and not requester.is_nested else PATIENCE_S
        # A map makes room itself, however slowly it is read.
        if own.unread_bytes or now_s < self._full_since_s.setdefault(namespace, now_s) + patience_s:
            raise Busy(cause)
        self._blobs.note_used(each.blob for payload in batch for each in payload.blobs)
        self.wants_sweep.set()
        raise StoreFull(cause)

    def why_refusing(self, namespace: str) -> str | None:
        """The reason why the tenant's new calls find no room in the store, if there is one."""
        if namespace not in self.nearly_full:
            return None
        needed_bytes = self._census.tenants[namespace].needed.size_bytes
        needed_bytes -= self._being_read(namespace).size_bytes
        return self._why_full(namespace) if needed_bytes >= self._limit_bytes(namespace) else None

    def why_paused(self, namespace: str, job: str, key: str | None) -> str | None:
        """Why a job whose results are kept may start no more calls, or None if it may."""
        if not self._outgrows(namespace, job, key):
            return None
        return self._why_full(namespace)

    def is_paused(self, record: Record) -> bool:
        """Whether this call's job is paused. A nested call belongs to begun work, and goes on."""
        if not record.kept or record.job is None or record.parent is not None:
            return False
        key = record.idempotency_key and record.idempotency_key.partition("\n")[0]
        return self._outgrows(record.namespace, record.job, key)

    def is_overdrawn(self, namespace: str) -> bool:
        """Whether the tenant has used its overdraft too, so that all its calls should wait."""
        if namespace not in self.nearly_full:
            return False
        return self._lasting_bytes(namespace) >= self._limits(namespace).with_overdraft_bytes

    def has_backlog(self, record: Record) -> bool:
        """Whether this call's map should wait until its large results have been read."""
        if record.namespace not in self.nearly_full or record.job is None or record.kept:
            return False
        load = self._census.tenants[record.namespace].by_job.get(record.job)
        return load is not None and load.unread_bytes > SMALL_CALL_BYTES * load.calls

    # What happens.

    def note_written(self, commit: Commit) -> None:
        """Add what a commit has stored to the estimates."""
        batch, self._grown_calls = commit.batch, self._grown_calls + len(commit.new)
        payloads, size_bytes = [], RECORD_BYTES * len(commit.new)
        for call in commit.new:
            payloads.append(call.arguments)
        for call in batch.calls:
            payloads.append(call.value)
        if batch.inputs or batch.logs:
            payloads += (each.arguments for each in batch.inputs)
            size_bytes += RECORD_BYTES * len(batch.inputs)
            self._grown_bytes += sum(len(chunk.text) for chunk in batch.logs)
        for payload in filter(None, payloads):
            size_bytes += payload.size_bytes
            if payload.blob or payload.parts:
                self._blobs.note_used(each.blob for each in payload.blobs)
                size_bytes += sum(each.size_bytes for each in {*payload.parts} - self._grown_parts)
                self._grown_parts.update(payload.parts)
        self._grown_bytes += size_bytes
        self._used_bytes += size_bytes
        # A commit that does not wait for the disk has only results that nobody needs.
        if commit.sync or self.nearly_full:
            self._note_needed(commit)
        if self.capacity.disk_bytes is not None:
            self._review_disk()
        most_bytes = SWEEP_FRACTION * self.capacity.cap_bytes
        if self._grown_bytes > most_bytes or self._grown_calls > self._sweep_calls:
            self.wants_sweep.set()

    def note_read(self, record: Record) -> None:
        """Note that a caller has been sent this finished call's whole result."""
        now_s = time.monotonic()
        if record.id not in self._referred_to:
            self._unsaved_reads.add(record.id)
        self._recent_reads.append((now_s, record.id))
        if record.job is not None:
            self._read_jobs[record.namespace].pop(record.job, None)
            self._read_jobs[record.namespace][record.job] = now_s
        if record.namespace in self.nearly_full or len(self._unsaved_reads) > MAX_UNSAVED_READS:
            self.wants_sweep.set()

    def note_released(self, record: Record) -> None:
        """Note that no client refers to a result, and let refused work wait anew for that room."""
        self._referred_to.pop(record.id, None)
        self.note_read(record)
        self._full_since_s.pop(record.namespace, None)

    def note_unread(self, record: Record) -> None:
        """Note that a result is still needed, though it has been read or is about to be."""
        self._referred_to.keep(record.id, None)
        self._unsaved_reads.discard(record.id)

    # For the retention.

    def note_disk(self, used_bytes: int, free_bytes: int) -> None:
        fitting = fit_to_disk(self._max_bytes, used_bytes, free_bytes, len(self._namespaces))
        self.capacity, self._used_bytes = fitting or self.capacity, used_bytes
        self._review_disk()

    def take_reads(self) -> list[int]:
        """The calls read since the last time. Losing them only keeps their records for longer."""
        reads, self._unsaved_reads = list(self._unsaved_reads), set()
        return reads

    def just_read(self) -> set[int]:
        recent, since_s = self._recent_reads, time.monotonic() - JUST_READ_S
        while recent and recent[0][0] < since_s:
            recent.popleft()
        return {call_id for _, call_id in recent}

    def jobs_being_read(self, retention_s: float) -> set[str]:
        since_s = time.monotonic() - min(READER_PATIENCE_S, retention_s)
        counts = {name: len(jobs) for name, jobs in self._read_jobs.items()}
        for name, part in fair_parts(counts, {}, MAX_READ_JOBS).items():
            latest = list(self._read_jobs[name].items())[counts[name] - part :]
            self._read_jobs[name] = {job: at_s for job, at_s in latest if at_s > since_s}
        return {job for jobs in self._read_jobs.values() for job in jobs}

    def begin_census(self) -> None:
        self._meanwhile, self._grown_bytes, self._grown_calls = [], 0, 0
        self._grown_parts.clear()

    def end_census(self, census: Census | None) -> None:
        """Take in a census. None means that it has failed, and the estimates stand."""
        meanwhile, self._meanwhile = self._meanwhile or [], None
        if census is None:
            return
        self._census, self._known_limits = census, {}
        self.nearly_full.clear()
        for growth in meanwhile:
            self._grow(growth)
        for namespace in census.tenants:
            self._review(namespace)
        self._full_since_s = {
            name: since_s
            for name, since_s in self._full_since_s.items()
            if census.tenants[name].needed.size_bytes >= self._limit_bytes(name)
        }
        self.on_change()

    def _outgrows(self, namespace: str, job: str, key: str | None) -> bool:
        if namespace not in self.nearly_full:
            return False
        if self._lasting_bytes(namespace) < self._limit_bytes(namespace):
            return False
        own = self._census.tenants[namespace].load_of(job, key)
        small_bytes = SMALL_CALL_BYTES * own.finished_calls + SMALL_JOB_SLACK_BYTES
        return own.finished_bytes > small_bytes or self.is_overdrawn(namespace)

    def _lasting_bytes(self, namespace: str) -> int:
        """The least that the tenant will still need once its calls have run and maps are read."""
        finished_bytes = self._census.tenants[namespace].needed.finished_bytes
        finished_bytes -= self._being_read(namespace).unread_bytes
        limits = self._limits(namespace)
        # A job's first few results say too little of the rest.
        is_known = finished_bytes >= min(limits.needed_bytes // 4, self.capacity.overdraft_bytes)
        return finished_bytes + (limits.growing_bytes if is_known else 0)

    def _being_read(self, namespace: str, *, but: str | None = None) -> Load:
        """The unread results and waiting calls of the tenant's maps that have a live reader.

        Other work must not wait for that room, since the reader may be waiting for that work.
        """
        by_job, maps = self._census.tenants[namespace].by_job, self.maps_with_readers(namespace)
        loads = [by_job[job] for job in maps if job != but and job in by_job]
        return passing_load(loads, self.capacity.overdraft_bytes)

    def _why_full(self, namespace: str) -> str:
        tenant, limit_bytes = self._census.tenants[namespace], self._limit_bytes(namespace)
        return why_full(
            namespace, tenant, limit_bytes, by_disk=self.capacity.disk_bytes is not None
        )

    def _review_disk(self) -> None:
        if self.capacity.disk_bytes is None or self._used_bytes <= self.capacity.disk_bytes:
            self.behind_since_s = None
        elif self.behind_since_s is None:
            self.behind_since_s = time.monotonic()
            self.on_change()
        if self.is_behind:
            self.wants_sweep.set()

    def _note_needed(self, commit: Commit) -> None:
        """Count what the commit has stored that may not be deleted."""
        batch = commit.batch
        groups: defaultdict[_Group, list[Payload | None]] = defaultdict(list)
        for call in commit.new:
            if (record := call.record).finished_at is None:
                groups[record.namespace, record.job, State.UNFINISHED].append(call.arguments)
        for each in batch.inputs:
            groups[each.namespace, each.job, State.UNFINISHED].append(each.arguments)
        held = {hold.call: State.UNREAD if hold.until_read else State.HELD for hold in batch.holds}
        samples = {}
        for call in batch.calls:
            if (state := held.get((record := call.record).id)) is not None:
                groups[record.namespace, record.job, state].append(call.value)
                samples[record.namespace, record.job] = record
            elif record.finished_at is not None and record.namespace in self.nearly_full:
                self.wants_sweep.set()
        for group, payloads in groups.items():
            self._need(group, payloads)
        if self.nearly_full and any(
            self.has_backlog(record) or self.is_paused(record) or self.is_overdrawn(namespace)
            for (namespace, _), record in samples.items()
        ):
            self.on_change()

    def _need(self, group: _Group, payloads: list[Payload | None]) -> None:
        """Count the arguments of new calls, or the results of finished ones, as needed."""
        given = list(filter(None, payloads))
        calls = len(payloads) if group[2] == State.UNFINISHED else 0
        growth = _Growth(
            group, calls, len(payloads) - calls,
            calls * RECORD_BYTES + sum([len(payload.data) for payload in given]),
            {each for payload in given for each in payload.blobs},
        )  # fmt: skip
        if self._meanwhile is not None:
            self._meanwhile.append(growth)
        self._grow(growth)

    def _grow(self, growth: _Growth) -> None:
        namespace, job, state = growth.group
        tenant = self._census.tenants[namespace]
        tenant.need(job, state, growth.new_calls, growth.inline_bytes)
        if job is not None:
            tenant.by_job[job].finished_calls += growth.finished_calls
        for digest, size_bytes in growth.blobs:
            tenant.need_blob(job, state, digest, size_bytes)
        if self._review(namespace) and self._meanwhile is None:
            self.wants_sweep.set()

    def _review(self, namespace: str) -> bool:
        """Note whether the tenant is close to its limit."""
        needed_bytes = self._census.tenants[namespace].needed.size_bytes
        if is_nearly_full := needed_bytes >= NEARLY_FULL_FRACTION * self._limit_bytes(namespace):
            self.nearly_full.add(namespace)
        return is_nearly_full

    def _limit_bytes(self, namespace: str) -> int:
        return self._limits(namespace).needed_bytes

    def _limits(self, namespace: str) -> _Limits:
        if namespace not in self._known_limits:
            tenants, (cap_bytes, overdraft_bytes, _) = self._census.tenants, self.capacity
            needed = {name: each.needed.size_bytes for name, each in tenants.items()}
            self._known_limits[namespace] = _Limits(
                needed_limit_bytes(namespace, needed, self.weights, cap_bytes),
                needed_limit_bytes(namespace, needed, self.weights, cap_bytes + overdraft_bytes),
                sum(
                    job.unfinished_bytes for job in tenants[namespace].by_job.values() if job.grows
                ),
            )
        return self._known_limits[namespace]
