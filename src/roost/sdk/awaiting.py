"""The awaitable forms of the SDK's calls.

Requests are made in threads, but waiting takes none of its own: a few threads poll for all the
calls that anyone awaits, so thousands can be gathered at once.
"""

import asyncio
import contextvars
import os
import threading
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from typing import Any

from roost.model.errors import Busy, Forbidden, NotFound, RoostError
from roost.model.limits import KB, MAX_CALLS_PER_REQUEST
from roost.sdk import client
from roost.sdk.mapping import Mapper
from roost.sdk.outcome import Outcome, raise_remote
from roost.sdk.transport import request

MAX_POLLERS = 8
POLL_WAIT_S = 1.0
# A poll cannot be added to, so when all the threads are taken, the last one keeps its polls short.
SHORT_POLL_WAIT_S = 0.02
# Larger results are unpickled off the event loop.
INLINE_DECODE_BYTES = 64 * KB

_END = object()


class _Pollers:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._changed = threading.Condition()
        self._waiters: dict[str, list[Future[Outcome]]] = {}
        # Those that no thread is polling for, in order.
        self._unpolled: dict[str, None] = {}
        self._threads = self._idle = 0

    def watch(self, call_id: str) -> Future[Outcome]:
        future: Future[Outcome] = Future()
        with self._changed:
            if call_id not in self._waiters:
                self._unpolled[call_id] = None
            self._waiters.setdefault(call_id, []).append(future)
            if not self._idle and self._threads < MAX_POLLERS:
                self._threads, self._idle = self._threads + 1, 1
                threading.Thread(target=self._poll_forever, daemon=True).start()
            self._changed.notify()
        return future

    def _poll_forever(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._unpolled)
                ids = list(islice(self._unpolled, MAX_CALLS_PER_REQUEST))
                for call_id in ids:
                    del self._unpolled[call_id]
                self._idle -= 1
                hurried = self._unpolled or (not self._idle and self._threads == MAX_POLLERS)
            found = _poll(ids, SHORT_POLL_WAIT_S if hurried else POLL_WAIT_S)
            with self._changed:
                self._idle += 1
                for call_id in ids:
                    self._deliver(call_id, found.get(call_id))

    def _deliver(self, call_id: str, outcome: Outcome | Exception | None) -> None:
        waiters = [each for each in self._waiters.pop(call_id) if not each.cancelled()]
        if outcome is None and waiters:
            self._waiters[call_id], self._unpolled[call_id] = waiters, None
        for waiter in waiters:
            with suppress(InvalidStateError):
                if isinstance(outcome, Exception):
                    waiter.set_exception(outcome)
                elif outcome is not None:
                    waiter.set_result(outcome)


def _poll(ids: list[str], wait_s: float) -> dict[str, Outcome | Exception]:
    try:
        return {outcome.id: outcome for outcome in client.poll(ids, wait_s)}
    except Exception as error:
        if len(ids) > 1 and isinstance(error, NotFound | Forbidden):
            # The refusal is about one of them, and the others only share its poll.
            return _poll(ids[::2], 0.0) | _poll(ids[1::2], 0.0)
        return dict.fromkeys(ids, error)


_pollers = _Pollers()
os.register_at_fork(after_in_child=_pollers.reset)


async def outcome_of(call_id: str) -> Outcome:
    return await asyncio.wrap_future(_pollers.watch(call_id))


async def value_of(outcome: Outcome) -> Any:
    # An exception is raised from here, since asyncio replaces some that come from a thread.
    is_small = outcome.data is not None and len(outcome.data) <= INLINE_DECODE_BYTES
    if is_small or outcome.status != "succeeded":
        return outcome.result()
    return await asyncio.to_thread(outcome.result)


async def submit(target: client.Target, data: bytes, *, fusable: bool = False) -> str:
    if target.inline is not None:
        return client.submit_one(target, data, wait=False).ids[0]
    batch: list[client.Arguments] = [data]
    if len(data) > client.UPLOAD_ABOVE_BYTES:
        batch = [await asyncio.to_thread(client.upload, data)]
    key, backoff_s = client.new_key(), 0.005
    while True:
        sent = asyncio.to_thread(client.submit, target, batch, key, fusable=fusable)
        sending = asyncio.ensure_future(sent)
        try:
            return (await asyncio.shield(sending)).ids[0]
        except Busy:
            await asyncio.sleep(backoff_s)
            backoff_s = min(2 * backoff_s, client.MAX_BACKOFF_S)
        except asyncio.CancelledError:
            # The request cannot be called back, so the call that it makes is cancelled instead.
            with suppress(RoostError):
                await _cancel((await sending).ids[0])
            raise


async def remote(target: client.Target, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    target, data = client.prepare(target, args, kwargs)
    if target.inline is not None:
        return client.submit_one(target, data, wait=True).outcomes[0].result()
    if fusable := client.is_fusable(target, data):
        from roost.sdk import fused

        if (direct := await fused.call_async(target, data)) is not None:
            return await value_of(direct)
    call_id = await submit(target, data, fusable=fusable)
    try:
        outcome = await outcome_of(call_id)
    except asyncio.CancelledError:
        await _cancel(call_id)
        raise
    return await value_of(outcome)


async def _cancel(call_id: str) -> None:
    with suppress(RoostError):
        await asyncio.to_thread(request, "POST", f"/v1/calls/{call_id}/cancel?wait=0")


async def map_results(
    target: client.Target,
    inputs: tuple[Iterable[Any] | AsyncIterable[Any], ...],
    *,
    star: bool,
    how: dict[str, Any],
) -> AsyncIterator[Any]:
    """Runs the ordinary map in a thread of its own, one step at a time."""
    loop = asyncio.get_running_loop()
    reads: list[asyncio.Task[Any] | None] = []
    plain = [
        each if isinstance(each, Iterable) else _bridged(each, loop, reads, lambda: job.abandoned)
        for each in inputs
    ]
    job: Mapper = Mapper(target, tuple(plain), star=star, **how)
    results, caller = job.results(), contextvars.copy_context()
    thread = ThreadPoolExecutor(1)

    # An error is handed over apart, since asyncio would replace a TimeoutError with a bare one.
    errors: list[Exception] = []

    def step() -> Any:
        try:
            return caller.run(lambda: next(results, _END))
        except Exception as error:
            errors.append(error)
            return _END

    try:
        while (item := await loop.run_in_executor(thread, step)) is not _END:
            yield item
        if errors:
            raise_remote(errors.pop(), None)
    finally:
        job.abandoned = True
        for read in filter(None, reads):
            read.cancel()
        closing = thread.submit(results.close)
        thread.shutdown(wait=False)
        await asyncio.shield(asyncio.wrap_future(closing))


def _bridged(
    source: AsyncIterable[Any],
    loop: asyncio.AbstractEventLoop,
    reads: list[asyncio.Task[Any] | None],
    is_abandoned: Callable[[], bool],
) -> Iterator[Any]:
    """`reads` holds the read under way, so that a map which is abandoned can end it."""
    iterator = aiter(source)

    async def read() -> Any:
        # Both on the event loop, so that no read can begin just after the last was cancelled.
        reads[:] = [asyncio.current_task()]
        return _END if is_abandoned() else await anext(iterator, _END)

    while (item := asyncio.run_coroutine_threadsafe(read(), loop).result()) is not _END:
        yield item
