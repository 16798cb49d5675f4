"""Waiting for calls and reading them. Nothing is shown before the store has it."""

import asyncio
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain

from roost.controller.metrics import Metrics
from roost.controller.records.transient_payloads import TransientPayloads
from roost.controller.shell import Shell
from roost.model.calls import format_id
from roost.model.errors import NotFound, Unavailable
from roost.model.latest import Latest
from roost.model.limits import KB, MB
from roost.policy.nodes.profile import TINY_RUN_S
from roost.records.calls import StoredCall
from roost.scheduler.calls.call import LiveCall
from roost.scheduler.calls.states import COMMITTING, DONE, PROVISIONAL, QUEUED
from roost.scheduler.effects import ResultIsProvisional, Settle
from roost.scheduler.events import Flush, WantResult
from roost.store.filters import CallFilter
from roost.store.sql import Store

MAX_REPLY_BYTES = 8 * MB
# Pages are read faster than replies are made of them, and would pile up in memory.
MAX_READS_AT_ONCE = 4
# A store that fails for less than this is only a pause to those who wait.
STORE_PATIENCE_S = 1.0
# A map's small results stay in memory for its next request, which spares reading them back.
MAX_UNCOLLECTED = 4096
TINY_WAIT_S = 0.05
MAX_UNCOUNTED_CALLS = 256


class Queries:
    def __init__(
        self, shell: Shell, store: Store, transient: TransientPayloads, metrics: Metrics
    ) -> None:
        self._shell = shell
        self._live = shell.view.calls
        self._store = store
        self._transient = transient
        self._metrics = metrics
        self._uncollected = Latest[int, StoredCall](MAX_UNCOLLECTED)
        self._loop = asyncio.get_running_loop()
        self._released = False
        self._reading = asyncio.Semaphore(MAX_READS_AT_ONCE)
        # By call: those of its waiters for which a provisional result will do.
        self._consumers: dict[int, set[Callable[[LiveCall], object]]] = {}
        # By call: what wakes those who wait for one that is delayed, and so may not be live.
        self._watchers: dict[int, set[Callable[[], object]]] = {}
        # Called with the stored calls that someone begins to wait for.
        self.on_awaited: Callable[[list[StoredCall]], None] = lambda _: None
        shell.effect_handlers[Settle] = self._settle
        shell.effect_handlers[ResultIsProvisional] = self._tell_consumers

    async def wait_for_any(self, calls: Sequence[LiveCall], timeout_s: float | None) -> None:
        """Wait until one of the calls is done, the time is up, or the server stops."""
        if timeout_s == 0 or self._released:
            return
        for call in calls:
            if call.state >= DONE:
                return
            if call.state is COMMITTING and call.record.fused_into:
                # It is being written lazily.
                self._shell.post(Flush())
            elif call.state is PROVISIONAL:
                self._shell.post(WantResult(call))
        waiter = self._loop.create_future()
        wake = partial(_resolve, waiter)
        for call in calls:
            call.waiters.append(wake)
        timer = None if timeout_s is None else self._loop.call_later(timeout_s, wake)
        try:
            await waiter
        finally:
            if timer is not None:
                timer.cancel()
            for call in calls:
                call.waiters.remove(wake)

    async def wait_for_delayed(
        self, ids: Sequence[int], timeout_s: float | None, others: Sequence[LiveCall] = ()
    ) -> None:
        """Wait until one of these delayed calls, or of the live `others`, has ended."""
        wake = partial(_resolve, waiter := self._loop.create_future())
        for call_id in ids:
            self._watchers.setdefault(call_id, set()).add(wake)
        for call in others:
            call.waiters.append(wake)
        try:
            # Read after subscribing, so that a call's end is either in the store or still to be
            # heard of.
            found = await self._store.get_calls(ids, MAX_REPLY_BYTES)
            self.on_awaited(found)
            is_over = not found or any(call.record.is_final for call in found)
            if not (is_over or self._released or any(call.state >= DONE for call in others)):
                for call in others:
                    if call.state is PROVISIONAL:
                        self._shell.post(WantResult(call))
                await asyncio.wait([waiter], timeout=timeout_s)
        finally:
            for call in others:
                call.waiters.remove(wake)
            for call_id in set(ids):
                self._watchers[call_id].remove(wake)
                if not self._watchers[call_id]:
                    del self._watchers[call_id]

    async def wait_for_input(self, producer: LiveCall, consumer: LiveCall) -> None:
        """Wait until either call is done, the input is provisional, or the server stops."""
        if self._released or producer.is_done or consumer.is_done:
            return None
        if producer.state is COMMITTING:
            return await self.wait_for_any([producer, consumer], None)
        wake = partial(_resolve, waiter := self._loop.create_future())
        (consumers := self._consumers.setdefault(producer.record.id, set())).add(wake)
        producer.waiters.append(wake)
        consumer.waiters.append(wake)
        try:
            await waiter
        finally:
            producer.waiters.remove(wake)
            consumer.waiters.remove(wake)
            consumers.remove(wake)
            if not consumers:
                del self._consumers[producer.record.id]

    async def wait_to_reply(self, call: LiveCall, timeout_s: float | None) -> None:
        """Wait for a call on behalf of a request whose reply will carry the result."""
        if timeout_s == 0 or call.record.is_final:
            return await self.wait_for_any([call], timeout_s)
        call.stored.awaited = True
        try:
            await self.wait_for_any([call], timeout_s)
        finally:
            call.stored.awaited = call.record.is_final

    async def let_tiny_ones_start(self, last: LiveCall) -> None:
        """Wait briefly for tiny calls to start, so that each is written once instead of twice."""
        profile = self._shell.view.profiles.get((last.record.namespace, last.record.function))
        if profile is not None and profile.run_s is not None and profile.run_s < TINY_RUN_S:
            until_s = time.monotonic() + TINY_WAIT_S
            await asyncio.sleep(0)
            while last.state is QUEUED and time.monotonic() < until_s:
                await asyncio.sleep(0.001)

    def release_waiters(self) -> None:
        self._released = True
        for call in self._live.values():
            self.release_waiters_of(call)
        for wake in chain(*self._watchers.values()):
            wake()

    def release_waiters_of(self, call: LiveCall) -> None:
        # A waiter may take itself off the list.
        for wake in call.waiters.copy():
            wake(call)

    def release_stuck_waiters(self) -> None:
        """Wake the callers whose calls can neither start nor end while the store is failing."""
        since_s = self._shell.view.store_failing_since_s
        if since_s is None or time.monotonic() < since_s + STORE_PATIENCE_S:
            return
        for call in self._live.values():
            # One that was dispatched as the store failed has not reached its node.
            runs = call.record.status == "running" and call.dispatched_s < since_s - 1
            # A sequence waits for its steps however long they take.
            if call.waiters and not runs and call.record.parent is None:
                self.release_waiters_of(call)

    async def acknowledge(self, call: LiveCall) -> StoredCall:
        """Commit the call if need be, so that the returned state may be shown to a caller."""
        if call.state is not DONE:
            await self._shell.commit()
        while call.state is COMMITTING:
            await self._shell.commit()
            await asyncio.sleep(0)
        return call.stored

    async def get(self, call_id: int, timeout_s: float | None = 0) -> StoredCall:
        call = self._live.get(call_id)
        if timeout_s != 0 and (call is None or call.record.is_delayed):
            await self.wait_for_delayed([call_id], timeout_s)
            return await self.get(call_id)
        if call is not None:
            await self.wait_for_any([call], timeout_s)
            # While the store cannot be written, it can still say what it has.
            with suppress(Unavailable):
                return await self.acknowledge(call)
        for stored in await self._store.get_calls([call_id], MAX_REPLY_BYTES):
            return self._transient.with_result(stored)
        raise _no_such_call(call_id)

    async def finished(self, ids: Sequence[int], timeout_s: float) -> list[StoredCall]:
        """Wait until any of the calls has finished, and return as many as fit in one reply."""
        live = [self._live[call_id] for call_id in ids if call_id in self._live]
        if len(live) == len(ids):
            await self.wait_for_any(live, timeout_s)
            if self._released and not any(call.is_done for call in live):
                # A client would ask again at once, for as long as the server takes to close.
                await asyncio.sleep(0.1)
        done = [call_id for call_id in ids if call_id not in self._live]
        to_read = [each for each in done if each not in self._uncollected]
        at_hand = [self._uncollected.pop(each) for each in done if each in self._uncollected]
        found = await self._store.get_calls(to_read, MAX_REPLY_BYTES) if to_read else []
        ended = [call for call in found if call.record.is_final]
        if ended or at_hand or not done:
            return at_hand + _within_reply(map(self._transient.with_result, ended))
        if missing := set(done) - {call.record.id for call in found}:
            raise _no_such_call(min(missing))
        if not timeout_s or self._released:
            await asyncio.sleep(min(timeout_s, 0.1))
            return []
        await self.wait_for_delayed(done, timeout_s, live)
        return await self.finished(ids, 0)

    async def pages(self, which: CallFilter, limit: int) -> list[Sequence[int]]:
        """The ids of the latest calls, in groups that are small enough to read at once."""
        with suppress(Unavailable):
            await self._shell.commit()
        async with self._reading:
            return await self._store.call_pages(which, limit)

    async def listed(self, which: CallFilter, page: Sequence[int]) -> list[StoredCall]:
        """One page of calls, without those that have expired or changed status since `pages`."""
        async with self._reading:
            calls = await self._store.list_calls(page)
        return [call for call in calls if which.status in (None, call.record.status)]

    def _tell_consumers(self, effect: ResultIsProvisional) -> None:
        consumers = self._consumers.get(effect.call.record.id, ())
        for wake in effect.call.waiters:
            if wake in consumers:
                wake(effect.call)
        if len(effect.call.waiters) > len(consumers):
            self._shell.post(WantResult(effect.call))

    def _settle(self, effect: Settle) -> None:
        for call in effect.calls:
            self._metrics.uncounted.append(call.record)
            for wake in call.waiters:
                wake(call)
            for watcher in self._watchers.get(call.record.id, ()) if self._watchers else ():
                watcher()
            if not call.record.keep_payloads:
                self._transient.hold(call)
            elif call.record.secret_arguments:
                self._transient.drop_arguments(call)
            elif call.record.job and _is_small(call.stored):
                self._uncollected.keep(call.record.id, call.stored)
        if len(self._metrics.uncounted) > MAX_UNCOUNTED_CALLS:
            self._metrics.count()


def _is_small(call: StoredCall) -> bool:
    arguments, value = call.arguments, call.value
    size_bytes = len(arguments.data if arguments else b"") + len(value.data if value else b"")
    return call.record.failure is None and size_bytes + len(call.view or b"") < KB


def _within_reply(calls: Iterable[StoredCall]) -> list[StoredCall]:
    """The first calls that fit in a reply, counting the results that the store does not hold."""
    kept: list[StoredCall] = []
    left_bytes = MAX_REPLY_BYTES
    for call in calls:
        kept.append(call)
        if (left_bytes := left_bytes - len(call.value.data if call.value else b"")) < 0:
            break
    return kept


def _resolve(waiter: asyncio.Future[None], _: LiveCall | None = None) -> None:
    if not waiter.done():
        waiter.set_result(None)


def _no_such_call(call_id: int) -> NotFound:
    return NotFound(f"no call {format_id(call_id)}; the id is wrong, or its record has expired")
