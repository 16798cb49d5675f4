"""Waiting for calls and reading them. Nothing is shown before the store has it."""

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import suppress

from roost.controller.calls import Calls
from roost.controller.journal import Journal
from roost.controller.live import LiveCall
from roost.controller.unkept import Unkept
from roost.model.calls import format_id
from roost.model.errors import NotFound, Unavailable
from roost.model.limits import MB
from roost.store.records import ActivationFilter, CallFilter, Record, Store, StoredCall

MAX_REPLY_BYTES = 8 * MB
# Pages are read faster than replies are made of them, and would pile up in memory.
MAX_READS_AT_ONCE = 4
# A store that fails for less than this is only a pause to those who wait.
STORE_PATIENCE_S = 1.0


class Queries:
    def __init__(self, calls: Calls, journal: Journal, store: Store, unkept: Unkept) -> None:
        self._unkept = unkept
        self._live = calls.live
        self._uncollected = calls.uncollected
        self._journal = journal
        self._store = store
        self._loop = asyncio.get_running_loop()
        self._released = False
        self._reading = asyncio.Semaphore(MAX_READS_AT_ONCE)

    async def wait_for_any(self, calls: Sequence[LiveCall], timeout_s: float | None) -> None:
        """Return when one has settled, the time is up, or the server stops."""
        if timeout_s == 0 or self._released:
            return
        for call in calls:
            if call.settled:
                return
            if call.record.fused_into and call.record.is_final:
                # It is being written lazily.
                self._journal.after_commit(lambda: None)
        waiter = self._loop.create_future()
        for call in calls:
            call.waiters.append(waiter)
        timer = None if timeout_s is None else self._loop.call_later(timeout_s, _wake, waiter)
        try:
            await waiter
        finally:
            if timer is not None:
                timer.cancel()
            for call in calls:
                call.waiters.remove(waiter)

    async def wait_to_reply(self, call: LiveCall, timeout_s: float | None) -> None:
        """Wait, for a request that replies with the result if the call has ended by then."""
        if timeout_s == 0 or call.record.is_final:
            return await self.wait_for_any([call], timeout_s)
        call.stored.awaited = True
        try:
            await self.wait_for_any([call], timeout_s)
        finally:
            call.stored.awaited = call.record.is_final

    def release_waiters(self) -> None:
        self._released = True
        for call in self._live.values():
            call.wake_waiters()

    def release_stuck_waiters(self) -> None:
        """Those whose calls can neither start nor end until the store can be written again."""
        since_s = self._journal.failing_since_s
        if since_s is None or self._loop.time() < since_s + STORE_PATIENCE_S:
            return
        for call in self._live.values():
            # One that was dispatched as the store failed has not reached its node.
            runs = call.record.status == "running" and call.dispatched_s < since_s - 1
            # A sequence waits for its steps however long they take.
            if call.waiters and not runs and call.record.parent is None:
                call.wake_waiters()

    async def acknowledge(self, call: LiveCall) -> StoredCall:
        """The call as the store now has it, or in a later state that is not final."""
        if not call.settled:
            await self._journal.commit()
        while call.record.is_final and not call.settled:
            await self._journal.commit()
            await asyncio.sleep(0)
        return call.stored

    async def get(self, call_id: int, timeout_s: float | None = 0) -> StoredCall:
        call = self._live.get(call_id)
        if call is not None:
            await self.wait_for_any([call], timeout_s)
            # While the store cannot be written, it can still say what it has.
            with suppress(Unavailable):
                return await self.acknowledge(call)
        for stored in await self._store.get_calls([call_id], MAX_REPLY_BYTES):
            return self._unkept.with_result(stored)
        raise _no_such_call(call_id)

    async def finished(self, ids: Sequence[int], timeout_s: float) -> list[StoredCall]:
        """Those of the calls that have finished, once any has. Large replies are cut short."""
        live = [self._live[call_id] for call_id in ids if call_id in self._live]
        if len(live) == len(ids):
            await self.wait_for_any(live, timeout_s)
            if self._released and not any(call.settled for call in live):
                # A client would ask again at once, for as long as the server takes to close.
                await asyncio.sleep(0.1)
        done = [call_id for call_id in ids if call_id not in self._live]
        to_read = [each for each in done if each not in self._uncollected]
        at_hand = [self._uncollected.pop(each) for each in done if each in self._uncollected]
        found = await self._store.get_calls(to_read, MAX_REPLY_BYTES) if to_read else []
        if done and not found and not at_hand:
            raise _no_such_call(done[0])
        return at_hand + _within_reply(map(self._unkept.with_result, found))

    async def pages(self, which: CallFilter, limit: int) -> list[Sequence[int]]:
        """The ids of the latest calls, in groups that are small enough to read at once."""
        with suppress(Unavailable):
            await self._journal.commit()
        async with self._reading:
            return await self._store.call_pages(which, limit)

    async def listed(self, which: CallFilter, page: Sequence[int]) -> list[StoredCall]:
        """Without the calls that have expired or left the filter's status since `pages`."""
        async with self._reading:
            calls = await self._store.list_calls(page)
        return [call for call in calls if which.status in (None, call.record.status)]

    async def activations(self, which: ActivationFilter, skip: int, limit: int) -> list[Record]:
        return await self._store.list_activations(which, skip, limit)

    async def count_activations(self, which: ActivationFilter) -> int:
        return await self._store.count_activations(which)


def _within_reply(calls: Iterable[StoredCall]) -> list[StoredCall]:
    """The first calls, up to a reply's size. The store does not count results that it lacks."""
    kept: list[StoredCall] = []
    left_bytes = MAX_REPLY_BYTES
    for call in calls:
        kept.append(call)
        if (left_bytes := left_bytes - len(call.value.data if call.value else b"")) < 0:
            break
    return kept


def _wake(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)


def _no_such_call(call_id: int) -> NotFound:
    return NotFound(f"no call {format_id(call_id)}; the id is wrong, or its record has expired")
