"""Group commit: every change is noted here, and one transaction writes all that have gathered.

A caller who waits for its call is told nothing until the call ends, so such a call is written
lazily, and a quick one only once. Whatever tells anyone of a call commits first.
A commit waits for the disk, unless `keeping.may_stay_unsynced` holds for all its calls.
"""

import asyncio
import time
from collections.abc import Callable, Iterable
from dataclasses import replace

from roost.bus.supervision import report
from roost.controller.keeping import hold_for, may_stay_unsynced
from roost.controller.live import LiveCall
from roost.model import events
from roost.model.calls import LogChunk
from roost.model.errors import Deposed, Unavailable
from roost.model.limits import KB, MB
from roost.policy.allotment import Allotment
from roost.policy.nodes.profile import Profile
from roost.store.entities import Entity, Job
from roost.store.records import Batch, JobInput, Store, StoredCall

LAZY_S = 0.1
# For calls that have run and been answered, whose records a crash would lose.
SOON_S = 0.01
RETRY_S = 0.5
MAX_CHUNK_CHARS = 64 * KB
# Logs gather in memory while the store cannot be written. Past its part, a tenant's are dropped.
MAX_UNWRITTEN_LOG_CHARS = 64 * MB


class Journal:
    def __init__(self, store: Store, *, sync_all: bool) -> None:
        # Told of each commit, and of the calls that it stored for the first time.
        self.on_written: Callable[[Batch, list[StoredCall]], None] = lambda *_: None
        # Why the last commit failed, until one succeeds.
        self.error: Unavailable | None = None
        # Since when no commit has succeeded.
        self.failing_since_s: float | None = None
        self.deposed = asyncio.Event()
        self.commits = self.failed_commits = 0
        self.commit_s = 0.0
        self._store = store
        self._sync_all = sync_all
        self._loop = asyncio.get_running_loop()
        self._calls: dict[int, LiveCall] = {}
        # Nobody has heard of these, so they wait for the timer, or for a call of `commit`.
        self._untold: dict[int, LiveCall] = {}
        self._is_overdue = False
        self._logs: list[LogChunk] = []
        self._log_chars = Allotment(MAX_UNWRITTEN_LOG_CHARS)
        # The last chunk of a write that failed, and yet may have been stored.
        self._doubtful_log_id = 0
        self._profiles: dict[tuple[str, str], Profile] = {}
        self._jobs: dict[tuple[str, str], Job] = {}
        self._inputs: list[JobInput] = []
        self._entities: dict[tuple[type, str, str], Entity] = {}
        self._actions: list[Callable[[], None]] = []
        self._waiters: list[asyncio.Future[None]] = []
        self._being_answered: list[asyncio.Future[None]] = []
        self._writing = False
        self._timer: asyncio.TimerHandle | None = None
        self._wanted = asyncio.Event()
        self._task = self._loop.create_task(self._write_forever())

    def save(self, call: LiveCall) -> None:
        self._calls[call.record.id] = call
        self._untold.pop(call.record.id, None)
        if self._timer is None:
            self._write_later()

    def save_all(self, calls: Iterable[LiveCall], *, untold: bool) -> None:
        """Those that are `untold` are not in the store, and no other record needs them there."""
        changed = self._untold if untold else self._calls
        for call in calls:
            self._untold.pop(call_id := call.record.id, None)
            changed[call_id] = call
        if self._timer is None:
            self._write_later()

    def save_profile(self, key: tuple[str, str], profile: Profile) -> None:
        self._profiles[key] = profile
        self._write_later()

    def save_job(self, job: Job) -> None:
        # A copy, which must agree with the calls and inputs of the same commit.
        self._jobs[job.namespace, job.id] = replace(job)
        self._write_later()

    def save_inputs(self, inputs: Iterable[JobInput]) -> None:
        self._inputs += inputs
        self._write_later()

    def save_entity(self, entity: Entity) -> None:
        self._entities[type(entity), entity.namespace, entity.name] = entity
        self._write_later()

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
            and (last.call, last.stream) == (chunk.call, chunk.stream)
            and len(last.text) < MAX_CHUNK_CHARS
        ):
            self._logs[-1] = chunk._replace(text=last.text + chunk.text)
        else:
            self._logs.append(chunk)
        self._write_later()

    def after_commit(self, action: Callable[[], None], *, lazily: bool = False) -> None:
        """Commit now, then act. Actions keep their order, and wait for as long as it takes."""
        self._actions.append(action)
        if not lazily:
            self._wanted.set()
        elif len(self._actions) == 1:
            self._loop.call_later(SOON_S, self._wanted.set)

    async def commit(self) -> None:
        """Return once everything noted so far is stored, or raise Unavailable."""
        if self.error is not None:
            raise Unavailable(str(self.error))
        if self._calls or self._untold or self._has_others() or self._writing:
            self._waiters.append(waiter := self._loop.create_future())
            self._wanted.set()
            await waiter

    def close(self) -> None:
        self._task.cancel()
        self.error = self.error or Unavailable("the server is stopping")
        for waiter in (*self._waiters, *self._being_answered):
            if not waiter.done():
                waiter.set_exception(Unavailable(str(self.error)))

    def _has_others(self) -> bool:
        return bool(self._logs or self._profiles or self._jobs or self._entities or self._inputs)

    def _write_later(self) -> None:
        if self._timer is None:
            self._timer = self._loop.call_later(LAZY_S, self._on_timer)

    def _on_timer(self) -> None:
        self._timer, self._is_overdue = None, True
        self._wanted.set()

    async def _write_forever(self) -> None:
        while True:
            await self._wanted.wait()
            self._wanted.clear()
            if not await self._write():
                await asyncio.sleep(RETRY_S)
                self._wanted.set()

    async def _write(self) -> bool:
        calls, actions, waiters = self._calls, self._actions, self._waiters
        self._calls, self._actions, self._waiters = {}, [], []
        others = self._take_others() if self._has_others() else None
        if others or waiters or self._is_overdue:
            calls, self._untold, self._is_overdue = self._untold | calls, {}, False
        stored, new, holds, scrub = [], [], [], False
        # After a failure, it is not known which state of a call the store has.
        sync = self._sync_all or self.error is not None
        sync |= others is not None and bool(others.jobs or others.entities or others.inputs)
        for call in calls.values():
            sync = sync or not may_stay_unsynced(call)
            if not call.in_store:
                new.append(call.stored)
            if call.record.is_final and (hold := hold_for(call)) is not None:
                holds.append(hold)
            if call.record.keep_payloads or not call.record.is_final:
                stored.append(call.stored)
            else:
                stored.append(StoredCall(call.record))
                scrub |= call.in_store
            call.in_store = True
        if others is None:
            batch = Batch(stored, scrub=scrub, holds=holds)
        else:
            batch = others._replace(calls=stored, scrub=scrub, holds=holds)
        self._writing, self._being_answered = True, waiters
        try:
            if stored or others:
                began_s = time.monotonic()
                await self._store.write(batch, sync)
                self.commits += 1
                self.commit_s += time.monotonic() - began_s
        except Exception as error:
            self._note_failure(error, calls.values())
            self._calls, self._actions = calls | self._calls, actions + self._actions
            self._put_back(others or Batch())
            for waiter in waiters:
                if not waiter.done():
                    waiter.set_exception(Unavailable(str(self.error)))
            return False
        finally:
            self._writing = False
        if self.failing_since_s is not None:
            events.info("store_recovered")
        self.error, self.failing_since_s = None, None
        if self._log_chars.total:
            self._log_chars = Allotment(MAX_UNWRITTEN_LOG_CHARS)
        try:
            self.on_written(batch, new)
        except Exception as error:
            report("controller", error)
        for action in actions:
            try:
                action()
            except Exception as error:
                report("controller", error)
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(None)
        return True

    def _take_others(self) -> Batch:
        profiles, jobs = list(self._profiles.items()), list(self._jobs.values())
        batch = Batch((), self._logs, profiles, jobs, list(self._entities.values()))
        self._logs, self._profiles, self._jobs, self._entities = [], {}, {}, {}
        batch, self._inputs = batch._replace(inputs=self._inputs), []
        return batch

    def _put_back(self, batch: Batch) -> None:
        """Behind whatever has changed again meanwhile."""
        self._doubtful_log_id = batch.logs[-1].id if batch.logs else 0
        self._logs = [*batch.logs, *self._logs]
        self._inputs = [*batch.inputs, *self._inputs]
        self._profiles = dict(batch.profiles) | self._profiles
        for job in batch.jobs:
            self._jobs.setdefault((job.namespace, job.id), job)
        for entity in batch.entities:
            self._entities.setdefault((type(entity), entity.namespace, entity.name), entity)

    def _note_failure(self, error: Exception, calls: Iterable[LiveCall]) -> None:
        self.failed_commits += 1
        failure = None if isinstance(error, Unavailable) else report("controller", error)
        cause = failure.message if failure else str(error)
        if self.error is None:
            events.error("store_failed", cause)
        elif failure is not None and cause == str(self.error):
            # It is no chance. A result that cannot be written must not hold up all other records.
            for call in calls:
                if call.record.is_final:
                    call.spoil(failure)
        self.error = Unavailable(cause)
        self.failing_since_s = self.failing_since_s or self._loop.time()
        if isinstance(error, Deposed):
            self.deposed.set()
