"""Takes delayed calls out of the store as they fall due, a window at a time for each function.

A call is live from then on, and the commit that first writes it also takes it out of the delayed
ones. So a restart neither repeats nor skips one. Memory holds only each function's next time.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from roost.bus.supervision import chore
from roost.controller.apps.catalog import Catalog
from roost.controller.calls.calls import Calls
from roost.controller.calls.queries import Queries
from roost.controller.jobs.feeder import BATCH_CALLS, WINDOW_CALLS
from roost.controller.shell import Shell
from roost.model.apps import FunctionSpec, Version
from roost.model.calls import Failure, Key
from roost.model.errors import RoostError
from roost.records.calls import Record, StoredCall
from roost.scheduler.calls.call import LiveCall
from roost.scheduler.calls.states import PAUSED, QUEUED
from roost.scheduler.calls.submission import Submission
from roost.scheduler.effects import Delayed
from roost.scheduler.events import EndDelayed
from roost.store.delayed import DelayedCount
from roost.store.sql import Store

# The wall clock can be set or the machine can sleep, so no wait is trusted for longer.
LOOK_EVERY_S = 1.0
# While a function's window is full, and after a refusal.
RECHECK_S = 0.05
REFUSED_S = 0.25

_NO_ARGUMENTS = Failure("bad_arguments", "its arguments were lost with the store's key")


@dataclass(slots=True)
class _Backlog:
    """The delayed calls of one function."""

    # When to look for those that are due.
    look_at: float
    # The calls that have been taken out of the store, and may not have begun.
    window: list[LiveCall] = field(default_factory=list)


class Delays:
    def __init__(
        self, shell: Shell, store: Store, catalog: Catalog, calls: Calls, queries: Queries
    ) -> None:
        self._shell = shell
        self._view = shell.view
        self._stored = store.delayed
        self._catalog = catalog
        self._calls = calls
        self._backlogs: dict[Key, _Backlog] = {}
        # Calls with ids up to this are left for another server.
        self._above_id = 0
        # The due times of such calls that someone waits for, which therefore run here after all.
        self._awaited: dict[int, float] = {}
        self._sooner = asyncio.Event()
        # Held from reading calls until they are live, so that none is taken up twice.
        self._taking = asyncio.Lock()
        shell.effect_handlers[Delayed] = partial(self._on_delayed, queries)
        queries.on_awaited = self._on_awaited

    async def restore(self, *, embedded: bool) -> None:
        """Find the stored backlogs. An embedded server runs only those calls that are awaited."""
        if embedded:
            self._above_id = self._view.last_id
            return
        for each in await self._stored.counts():
            self._backlogs[each.namespace, each.function] = _Backlog(-math.inf)

    async def run(self) -> None:
        while True:
            self._sooner.clear()
            for key, backlog in list(self._backlogs.items()):
                if backlog.look_at <= time.time() and not self._view.is_draining:
                    await self._look(key, backlog)
            for call_id, due_at in list(self._awaited.items()):
                if due_at <= time.time() and not self._view.is_draining:
                    await self._take_up_awaited(call_id)
            now = time.time()
            waits_s = (each.look_at - now for each in self._backlogs.values())
            wait_s = LOOK_EVERY_S if self._view.is_draining else min([LOOK_EVERY_S, *waits_s])
            with suppress(TimeoutError):
                await asyncio.wait_for(self._sooner.wait(), max(wait_s, 0.001))

    async def counts(self, namespace: str) -> list[DelayedCount]:
        await self._shell.commit()
        return [each for each in await self._stored.counts() if each.namespace == namespace]

    async def cancel(self, call_id: int) -> None:
        """Cancel a delayed call, also if it has just been taken up."""
        async with self._taking:
            if call_id not in self._view.calls and (found := await self._stored.get(call_id)):
                self._shell.ask(EndDelayed(found[0]))
            if (live := self._view.calls.get(call_id)) is not None:
                self._calls.cancel(live)

    async def cancel_undeployed(self, namespace: str, app: str) -> int:
        """Cancel the delayed calls of an app that is no longer deployed. Returns their number."""
        functions = {each.function for each in await self.counts(namespace)}
        cancelled = 0
        for key in [(namespace, each) for each in functions if each.startswith(f"{app}.")]:
            above_id = 0
            while True:
                async with self._taking:
                    read = partial(self._stored.oldest, key, above_id, BATCH_CALLS)
                    found, settled = await self._read(read)
                    for stored in settled:
                        if self._code_for(stored.record) is None:
                            self._shell.ask(EndDelayed(stored))
                            cancelled += 1
                if not found:
                    break
                above_id = found[-1].record.id
        return cancelled

    def _on_delayed(self, queries: Queries, effect: Delayed) -> None:
        for call in effect.calls:
            record = call.record
            assert record.due_at is not None
            key = (record.namespace, record.function)
            backlog = self._backlogs.setdefault(key, _Backlog(math.inf))
            if record.due_at < backlog.look_at:
                backlog.look_at = record.due_at
                self._sooner.set()
            queries.release_waiters_of(call)

    def _on_awaited(self, calls: list[StoredCall]) -> None:
        for record in (call.record for call in calls):
            if record.id <= self._above_id and record.is_delayed and record.due_at is not None:
                self._awaited[record.id] = record.due_at
                self._sooner.set()

    async def _take_up_awaited(self, call_id: int) -> None:
        with chore("controller", "taking up a delayed call"), suppress(RoostError):
            async with self._taking:
                if call_id not in self._view.calls and (found := await self._stored.get(call_id)):
                    self._take_up(found[0])
            del self._awaited[call_id]

    async def _look(self, key: Key, backlog: _Backlog) -> None:
        # A call that is stored meanwhile brings this forward.
        backlog.look_at, next_at = math.inf, time.time() + REFUSED_S
        # A full queue or a failing store is only a pause.
        with chore("controller", "taking up delayed calls"), suppress(RoostError):
            next_at = await self._take_up_due(key, backlog)
        backlog.look_at = min(backlog.look_at, next_at)
        if backlog.look_at == math.inf:
            del self._backlogs[key]

    async def _take_up_due(self, key: Key, backlog: _Backlog) -> float:
        """Take up one batch, and return when to look again."""
        now = time.time()
        backlog.window = [call for call in backlog.window if call.state in (QUEUED, PAUSED)]
        if len(backlog.window) + BATCH_CALLS > WINDOW_CALLS:
            return now + RECHECK_S
        async with self._taking:
            read = partial(self._stored.due, key, now, self._above_id, BATCH_CALLS)
            found, settled = await self._read(read)
            for stored in settled:
                backlog.window += self._take_up(stored)
        if len(found) == BATCH_CALLS or len(settled) < len(found):
            return now
        # The backlog is kept for as long as its window is not empty.
        latest_at = now + LOOK_EVERY_S if backlog.window else math.inf
        return min(await self._stored.next_due_at(key, now) or math.inf, latest_at)

    async def _read(
        self, read: Callable[[], Awaitable[list[StoredCall]]]
    ) -> tuple[list[StoredCall], list[StoredCall]]:
        """Read delayed calls. Returns all that were found, and those that cannot be out of date.

        A call that was live at any time during the read may have been cancelled since.
        """
        await self._shell.commit()
        live, last_id = set(self._view.calls), self._view.last_id
        found = await read()
        return found, [c for c in found if c.record.id <= last_id and c.record.id not in live]

    def _take_up(self, stored: StoredCall) -> list[LiveCall]:
        record = stored.record
        if (code := self._code_for(record)) is None or stored.arguments is None:
            self._shell.ask(EndDelayed(stored, code and _NO_ARGUMENTS))
            return []
        version, spec = code
        self._catalog.retire_after_use(version)
        options: dict[str, Any] = record.delayed_options or {}
        what = Submission(
            version, spec, record.reply, **options, caller=record.caller, may_refuse=False,
            idempotency_key=record.idempotency_key, fingerprint=record.fingerprint,
            from_store=True, delayed=record,
        )  # fmt: skip
        return self._calls.submit(what, [stored.arguments])

    def _code_for(self, record: Record) -> tuple[Version, FunctionSpec] | None:
        """The code that a due call runs: the app's current version, or else the one that made it.

        None if the app has been undeployed.
        """
        catalog = self._catalog
        if (accepted := catalog.versions.get(record.version)) is None:
            return None
        if not accepted.ephemeral:
            if (record.namespace, accepted.app) not in catalog.current:
                return None
            current = catalog.current_function(record.namespace, record.function)
            if current is not None and not (current[1].generator or current[1].web):
                return current
        return accepted, accepted.functions[record.function.partition(".")[2]]
