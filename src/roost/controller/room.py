"""Back-pressure from the store: which tenants have filled their part with what cannot be deleted.

The retention's census gives true figures now and then. Between two, each commit adds an estimate.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from roost.controller.full_store import why_full
from roost.model.calls import Payload
from roost.model.errors import Busy, StoreFull
from roost.model.limits import KB, MB
from roost.policy.store_parts import needed_limit_bytes
from roost.store.blobs import Blobs
from roost.store.census import Census, State
from roost.store.entities import Namespace
from roost.store.records import Batch, Record, StoredCall

RECORD_BYTES = KB
# From here on maps wait for their readers, which leaves room for the calls that are running.
TIGHT_FRACTION = 0.75
# So much growth asks for a sweep.
SWEEP_FRACTION = 0.05
SWEEP_RECORDS_FRACTION = 0.25
MIN_SWEEP_CALLS = 100
# A tenant's store has to stay full for this long before work is refused.
PATIENCE_S = 5.0
# Or for this long, if the end of its unfinished calls would make room.
DRAINING_PATIENCE_S = 600.0
# A job of calls this small is not cut short by its own records, until they take this much.
SMALL_CALL_BYTES = 4 * KB
MAX_SMALL_JOB_BYTES = 2048 * MB
# So that a long traceback among its first calls does not make a job large.
SMALL_JOB_SLACK_BYTES = 256 * KB
# A result that has been sent may not have arrived, and be asked for again.
JUST_READ_S = 1.0
MAX_UNSAVED_READS = 50_000
# A job whose results were read within this time may be read on.
READER_PATIENCE_S = 86_400.0
MAX_READ_JOBS = 10_000


class Asking(NamedTuple):
    """Who asks for room, beyond the tenant."""

    job: str | None = None
    job_key: str | None = None
    # The job has had inputs before these.
    is_begun: bool = False
    # Its parent takes room until it has been answered.
    is_nested: bool = False


class _Growth(NamedTuple):
    namespace: str
    job: str | None
    state: State
    calls: int
    payload: Payload | None


class Room:
    def __init__(
        self, max_bytes: int, max_records: int, blobs: Blobs, namespaces: Mapping[str, Namespace]
    ) -> None:
        self.wants_sweep = asyncio.Event()
        # The tenants that are close to their limit.
        self.tight: set[str] = set()
        # Told when the jobs that are paused or have a backlog may have changed.
        self.on_change: Callable[[], None] = lambda: None
        self._max_bytes = max_bytes
        self._sweep_calls = max(MIN_SWEEP_CALLS, SWEEP_RECORDS_FRACTION * max_records)
        self._blobs = blobs
        self._namespaces = namespaces
        self._census = Census()
        self._limits: dict[str, int] = {}
        # What the census that is under way may not see.
        self._meanwhile: list[_Growth] | None = None
        self._grown_bytes = self._grown_calls = 0
        self._full_since_s: dict[str, float] = {}
        self._unsaved_reads: list[int] = []
        self._recent_reads: deque[tuple[float, int]] = deque()
        self._read_jobs: dict[str, float] = {}

    @property
    def weights(self) -> dict[str, float]:
        return {name: each.weight for name, each in self._namespaces.items()}

    # Admission.

    def check(self, namespace: str, batch: Sequence[Payload], asking: Asking) -> None:
        """Raise Busy while room may come, and then StoreFull."""
        tenant, limit_bytes = self._census.tenants[namespace], self._limit_bytes(namespace)
        needed = tenant.needed
        if needed.size_bytes < limit_bytes:
            return
        own = tenant.load_of(asking.job, asking.job_key)
        with_batch_bytes = own.size_bytes + sum(each.size_bytes for each in batch)
        allowed_bytes = min(SMALL_CALL_BYTES * (own.calls + len(batch)), MAX_SMALL_JOB_BYTES)
        if (asking.is_begun or own.calls) and with_batch_bytes <= allowed_bytes:
            return
        cause = why_full(namespace, tenant, limit_bytes)
        now_s = time.monotonic()
        is_draining = needed.finished_bytes < limit_bytes
        patience_s = DRAINING_PATIENCE_S if is_draining and not asking.is_nested else PATIENCE_S
        # A map makes room itself, however slowly it is read.
        if now_s < self._full_since_s.setdefault(namespace, now_s) + patience_s or own.unread_bytes:
            raise Busy(cause)
        self._blobs.note_used(each.blob for each in batch if each.blob)
        self.wants_sweep.set()
        raise StoreFull(cause)

    def why_paused(self, namespace: str, job: str, key: str | None) -> str | None:
        """The reason why a job whose results are kept may start no more calls, if there is one."""
        if not self._outgrows(namespace, job, key):
            return None
        return why_full(namespace, self._census.tenants[namespace], self._limit_bytes(namespace))

    def is_paused(self, record: Record) -> bool:
        """Whether this call's job is. A nested call belongs to work that has begun, and goes on."""
        if not record.kept or record.job is None or record.parent is not None:
            return False
        key = record.idempotency_key and record.idempotency_key.partition("\n")[0]
        return self._outgrows(record.namespace, record.job, key)

    def has_backlog(self, record: Record) -> bool:
        """Whether this call's map should wait until its large results have been read."""
        if record.namespace not in self.tight or record.job is None or record.kept:
            return False
        load = self._census.tenants[record.namespace].by_job.get(record.job)
        return load is not None and load.unread_bytes > SMALL_CALL_BYTES * load.calls

    # What happens.

    def note_written(self, batch: Batch, new: Iterable[StoredCall]) -> None:
        """After a commit, in which the `new` calls were stored for the first time."""
        for call in new:
            self._grown_calls += 1
            if call.record.finished_at is None:
                record = call.record
                self._need(
                    _Growth(record.namespace, record.job, State.UNFINISHED, 1, call.arguments)
                )
            self._note_payload(call.arguments, RECORD_BYTES)
        for each in batch.inputs:
            self._need(_Growth(each.namespace, each.job, State.UNFINISHED, 1, each.arguments))
            self._note_payload(each.arguments, RECORD_BYTES)
        for chunk in batch.logs:
            self._grown_bytes += len(chunk.text)
        holds = {hold.call: hold for hold in batch.holds} if batch.holds else None
        has_backlog = False
        for call in batch.calls:
            record = call.record
            if record.finished_at is not None:
                self._note_payload(call.value, 0)
                if holds and (hold := holds.get(record.id)):
                    state = State.UNREAD if hold.until_read else State.HELD
                    self._need(_Growth(record.namespace, record.job, state, 0, call.value))
                    has_backlog = has_backlog or self.has_backlog(record) or self.is_paused(record)
                elif record.namespace in self.tight:
                    self.wants_sweep.set()
        if has_backlog:
            self.on_change()
        has_grown = self._grown_bytes > SWEEP_FRACTION * self._max_bytes
        if has_grown or self._grown_calls > self._sweep_calls:
            self.wants_sweep.set()

    def note_read(self, record: Record) -> None:
        """A caller has been sent this finished call's whole result."""
        now_s = time.monotonic()
        self._unsaved_reads.append(record.id)
        self._recent_reads.append((now_s, record.id))
        if record.job is not None:
            self._read_jobs.pop(record.job, None)
            self._read_jobs[record.job] = now_s
        if record.namespace in self.tight or len(self._unsaved_reads) > MAX_UNSAVED_READS:
            self.wants_sweep.set()

    # For the retention.

    def take_reads(self) -> list[int]:
        """The calls read since it was last asked. Losing them only keeps records for longer."""
        reads, self._unsaved_reads = self._unsaved_reads, []
        return reads

    def just_read(self) -> set[int]:
        recent, since_s = self._recent_reads, time.monotonic() - JUST_READ_S
        while recent and recent[0][0] < since_s:
            recent.popleft()
        return {call_id for _, call_id in recent}

    def jobs_being_read(self) -> set[str]:
        since_s = time.monotonic() - READER_PATIENCE_S
        latest = list(self._read_jobs.items())[-MAX_READ_JOBS:]
        self._read_jobs = {job: at_s for job, at_s in latest if at_s > since_s}
        return set(self._read_jobs)

    def begin_census(self) -> None:
        self._meanwhile, self._grown_bytes, self._grown_calls = [], 0, 0

    def end_census(self, census: Census | None) -> None:
        """With None, it has failed, and the estimates stand."""
        meanwhile, self._meanwhile = self._meanwhile or [], None
        if census is None:
            return
        self._census, self._limits = census, {}
        self.tight.clear()
        for growth in meanwhile:
            self._need(growth)
        for namespace in census.tenants:
            self._review(namespace)
        self._full_since_s = {
            name: since_s
            for name, since_s in self._full_since_s.items()
            if census.tenants[name].needed.size_bytes >= self._limit_bytes(name)
        }
        self.on_change()

    def _outgrows(self, namespace: str, job: str, key: str | None) -> bool:
        if namespace not in self.tight:
            return False
        tenant = self._census.tenants[namespace]
        # Waiting inputs do not count, since only running them makes room.
        if tenant.needed.finished_bytes < self._limit_bytes(namespace):
            return False
        own = tenant.load_of(job, key)
        return own.finished_bytes > SMALL_CALL_BYTES * own.finished_calls + SMALL_JOB_SLACK_BYTES

    def _note_payload(self, payload: Payload | None, more_bytes: int) -> None:
        self._grown_bytes += more_bytes + (payload.size_bytes if payload else 0)
        if payload and payload.blob:
            self._blobs.note_used([payload.blob])

    def _need(self, growth: _Growth) -> None:
        if self._meanwhile is not None:
            self._meanwhile.append(growth)
        namespace, job, state, calls, payload = growth
        tenant = self._census.tenants[namespace]
        tenant.need(job, state, calls, calls * RECORD_BYTES + (len(payload.data) if payload else 0))
        if job is not None and state != State.UNFINISHED:
            tenant.by_job[job].finished_calls += 1
        if payload and payload.blob:
            tenant.need_blob(job, state, payload.blob, payload.size_bytes)
        if self._review(namespace) and self._meanwhile is None:
            self.wants_sweep.set()

    def _review(self, namespace: str) -> bool:
        """Note whether the tenant is close to its limit."""
        needed_bytes = self._census.tenants[namespace].needed.size_bytes
        if is_tight := needed_bytes >= TIGHT_FRACTION * self._limit_bytes(namespace):
            self.tight.add(namespace)
        return is_tight

    def _limit_bytes(self, namespace: str) -> int:
        if namespace not in self._limits:
            needed = {name: each.needed.size_bytes for name, each in self._census.tenants.items()}
            limit_bytes = needed_limit_bytes(namespace, needed, self.weights, self._max_bytes)
            self._limits[namespace] = limit_bytes
        return self._limits[namespace]
