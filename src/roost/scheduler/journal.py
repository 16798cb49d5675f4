"""Group commit: every change is noted here, and one transaction writes all that have gathered.

A caller who waits for its call is told nothing until the call ends, so such a call is written
lazily, and a quick one only once. Whatever tells anyone of a call commits first.
A commit waits for the disk, unless `holds.may_stay_unsynced` is true of all its calls.
"""

import math
from collections.abc import Iterable
from dataclasses import replace

from roost.model.calls import Failure, Key, LogChunk
from roost.model.errors import Unavailable
from roost.model.limits import KB, MB
from roost.policy.allotment import Allotment
from roost.policy.nodes.profile import Profile
from roost.records.calls import Batch, JobInput, StoredCall
from roost.records.entities import Entity, Job
from roost.scheduler.calls.call import LiveCall
from roost.scheduler.calls.holds import hold_for, may_stay_unsynced
from roost.scheduler.calls.states import COMMITTING
from roost.scheduler.effects import Commit, Deliver, Send
from roost.scheduler.events import Flush

LAZY_S = 0.1
# For calls that have run and been answered, whose records a crash would lose.
SOON_S = 0.01
RETRY_S = 0.5
MAX_CHUNK_CHARS = 64 * KB
# Logs gather in memory while the store cannot be written. Past its part, a tenant's are dropped.
MAX_UNWRITTEN_LOG_CHARS = 64 * MB

# A message to send, a piece to deliver, a call to settle or a question to answer.
Deferred = Send | Deliver | LiveCall | Flush


class Journal:
    def __init__(self, *, sync_all: bool) -> None:
        # Why the last commit failed, and since when none has succeeded.
        self.error: Unavailable | None = None
        self.failing_since_s: float | None = None
        self.changed: dict[int, LiveCall] = {}
        # Calls whose ids nobody has been told. They wait for the lazy timer, or for a flush.
        self.unacknowledged: dict[int, LiveCall] = {}
        # What waits for the next commit, in order, for as long as that takes.
        self.deferred: list[Deferred] = []
        # The commit that is under way: its calls, what waits for it, and the rest of its batch.
        self.writing: tuple[dict[int, LiveCall], list[Deferred], Batch] | None = None
        self.is_wanted = self.has_others = False
        # The deadlines for writing every change, and for writing all but the unacknowledged calls.
        self.lazy_s = self.soon_s = math.inf
        self._is_flushed = False
        self._sync_all = sync_all
        self._logs: list[LogChunk] = []
        self._log_chars = Allotment(MAX_UNWRITTEN_LOG_CHARS)
        # The last chunk of a write that failed, and yet may have been stored.
        self._doubtful_log_id = 0
        # No later output is joined to the chunks up to this one.
        self._ended_log_id = 0
        self._profiles: dict[Key, Profile] = {}
        self._jobs: dict[tuple[str, str], Job] = {}
        self._inputs: list[JobInput] = []
        self._entities: dict[tuple[type, str, str], Entity] = {}

    @property
    def is_clean(self) -> bool:
        """Whether the store has every change."""
        return not (
            self.changed or self.unacknowledged or self.has_others or self.writing or self.error
        )

    def save(self, call: LiveCall) -> None:
        self.changed[call.record.id] = call
        self.unacknowledged.pop(call.record.id, None)

    def save_now(self, call: LiveCall) -> None:
        self.save(call)
        self.is_wanted = True

    def finish(self, call: LiveCall, by_s: float | None = None) -> None:
        """Write a final record now, or by that time, and then settle its call."""
        self.changed[call.record.id] = call
        self.unacknowledged.pop(call.record.id, None)
        self.deferred.append(call)
        if by_s is None:
            self.is_wanted = True
        else:
            self.soon_s = min(self.soon_s, by_s)

    def save_all(self, calls: Iterable[LiveCall], *, unacknowledged: bool) -> None:
        """Mark calls as changed. Nothing needs `unacknowledged` ones stored, so they can wait."""
        changed = self.unacknowledged if unacknowledged else self.changed
        for call in calls:
            self.unacknowledged.pop(call_id := call.record.id, None)
            changed[call_id] = call

    def save_profile(self, key: Key, profile: Profile) -> None:
        self._profiles[key], self.has_others = profile, True

    def save_job(self, job: Job) -> None:
        # A copy, which must agree with the calls and inputs of the same commit.
        self._jobs[job.namespace, job.id], self.has_others = replace(job), True

    def save_inputs(self, inputs: Iterable[JobInput]) -> None:
        self._inputs += inputs
        self.has_others = True

    def save_entity(self, entity: Entity) -> None:
        self._entities[type(entity), entity.namespace, entity.name] = entity
        self.has_others = True

    def add_log(self, chunk: LogChunk) -> None:
        if len(chunk.text) > self._log_chars.room(chunk.namespace):
            chunk = chunk._replace(text="\n[roost: output cut while the store was full]\n")
            if self._logs and self._logs[-1].text.endswith(chunk.text):
                return
        self._log_chars.add(chunk.namespace, len(chunk.text))
        last = self._logs[-1] if self._logs else None
        if (
            last is not None
            and last.id != self._doubtful_log_id
            and last.id > self._ended_log_id
            and (last.call, last.stream) == (chunk.call, chunk.stream)
            and len(last.text) < MAX_CHUNK_CHARS
        ):
            self._logs[-1] = chunk._replace(text=last.text + chunk.text)
        else:
            self._logs.append(chunk)
        self.has_others = True

    def end_log(self, now: float) -> int:
        """End an attempt's output, and return an id between its chunks and all later ones.

        A chunk's id is its time in nanoseconds.
        """
        self._ended_log_id = self._logs[-1].id if self._logs else 0
        return max(self._ended_log_id, int(now * 1e9))

    def after_commit(self, deferred: Send | Deliver | Flush) -> None:
        """Ask for a commit now, and send the message, piece or answer once that has succeeded."""
        self.deferred.append(deferred)
        self.is_wanted = True
        self._is_flushed |= type(deferred) is Flush

    def drop_sends(self, node: str) -> list[Send]:
        """Take out and return the messages for that node that wait for a commit."""
        dropped: list[Send] = []
        for deferred in (self.writing[1] if self.writing else [], self.deferred):
            dropped += [each for each in deferred if type(each) is Send and each.node == node]
            deferred[:] = [each for each in deferred if type(each) is not Send or each.node != node]
        return dropped

    def begin(self, now_s: float) -> Commit | None:
        """Begin a commit of the gathered changes. Returns None if there is nothing to write."""
        calls, self.changed = self.changed, {}
        batch = self._take_others() if self.has_others else None
        if batch or self._is_flushed or now_s >= self.lazy_s:
            calls, self.unacknowledged, self.lazy_s = self.unacknowledged | calls, {}, math.inf
        stored, new, holds, scrub = [], [], [], False
        # After a failure, it is not known which state of a call the store has.
        sync = self._sync_all or self.error is not None
        sync |= batch is not None and bool(batch.jobs or batch.entities or batch.inputs)
        for call in calls.values():
            if not call.in_store:
                new.append(call.stored)
            is_final = call.state >= COMMITTING
            # A result that nobody would miss needs no hold either.
            if sync or not may_stay_unsynced(call):
                sync = True
                if is_final and (hold := hold_for(call)) is not None:
                    holds.append(hold)
            if call.links is not None and not is_final:
                stored.append(StoredCall(call.record, call.storable_arguments))
            elif call.record.keep_payloads or not is_final:
                stored.append(call.stored)
            else:
                stored.append(StoredCall(call.record))
                scrub |= call.in_store
            call.in_store = True
        is_empty = not (stored or batch or self.error)
        if batch is None:
            batch = Batch(stored, scrub=scrub, holds=holds)
        else:
            batch = batch._replace(calls=stored, scrub=scrub, holds=holds)
        self.writing, self.deferred = (calls, self.deferred, batch), []
        self.is_wanted = self._is_flushed = False
        self.soon_s = math.inf
        return None if is_empty else Commit(batch, sync, new)

    def end(self) -> list[Deferred]:
        """Note that the commit has succeeded, and return what waited for it."""
        assert self.writing is not None
        deferred, self.writing = self.writing[1], None
        self.error = self.failing_since_s = None
        if self._log_chars.total:
            self._log_chars = Allotment(MAX_UNWRITTEN_LOG_CHARS)
        return deferred

    def fail(self, cause: str, bug: Failure | None, now_s: float) -> list[Flush]:
        """Note that the commit has failed and will be retried. Returns the flushes to refuse."""
        assert self.writing is not None
        (calls, deferred, batch), self.writing = self.writing, None
        if bug is not None and cause == str(self.error):
            # The same bug twice is no accident. A result that cannot be written must not hold up
            # other records.
            for call in calls.values():
                if call.state is COMMITTING:
                    call.mark_crashed(bug)
        self.error = Unavailable(cause)
        self.failing_since_s = now_s if self.failing_since_s is None else self.failing_since_s
        self.changed, deferred = calls | self.changed, deferred + self.deferred
        self.deferred = [each for each in deferred if not isinstance(each, Flush)]
        self.lazy_s, self.soon_s = now_s + RETRY_S, math.inf
        self._put_back(batch)
        return [each for each in deferred if isinstance(each, Flush)]

    def _take_others(self) -> Batch:
        profiles, jobs = list(self._profiles.items()), list(self._jobs.values())
        entities = list(self._entities.values())
        batch = Batch((), self._logs, profiles, jobs, entities, inputs=self._inputs)
        self._logs, self._profiles, self._jobs, self._entities, self._inputs = [], {}, {}, {}, []
        self.has_others = False
        return batch

    def _put_back(self, batch: Batch) -> None:
        """Requeue a failed batch, without overwriting anything that has changed again meanwhile."""
        self._doubtful_log_id = batch.logs[-1].id if batch.logs else 0
        self._logs = [*batch.logs, *self._logs]
        self._inputs = [*batch.inputs, *self._inputs]
        self._profiles = dict(batch.profiles) | self._profiles
        for job in batch.jobs:
            self._jobs.setdefault((job.namespace, job.id), job)
        for entity in batch.entities:
            self._entities.setdefault((type(entity), entity.namespace, entity.name), entity)
        self.has_others = True
