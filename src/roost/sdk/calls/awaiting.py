"""The awaitable forms of the SDK's calls. Their requests are made in threads."""

import asyncio
import contextvars
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Callable,
    Generator,
    Iterable,
    Iterator,
)
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, suppress
from typing import Any

from roost.model.errors import Busy, RoostError
from roost.model.limits import KB
from roost.sdk.calls import client
from roost.sdk.calls.arguments import Arguments, Split
from roost.sdk.calls.mapping import Mapper
from roost.sdk.calls.pollers import outcome_of
from roost.sdk.calls.target import Target, new_key
from roost.sdk.outcome import Outcome, raise_remote
from roost.sdk.transport import request

# Larger results are unpickled off the event loop.
INLINE_DECODE_BYTES = 64 * KB

_END = object()


async def value_of(outcome: Outcome) -> Any:
    # An exception is raised from here, since asyncio replaces some that come from a thread.
    is_small = outcome.data is not None and len(outcome.data) <= INLINE_DECODE_BYTES
    if is_small or outcome.status != "succeeded":
        return outcome.result()
    return await asyncio.to_thread(outcome.result)


async def submit(target: Target, data: Arguments, *, fusable: bool = False) -> str:
    if target.inline is not None:
        return client.submit_one(target, data, wait=False).ids[0]
    batch = [data]
    if isinstance(data, Split):
        # Other tasks run meanwhile, and may change the arguments.
        for upload in data.uploads:
            upload.detach()
        for upload in data.uploads:
            await asyncio.to_thread(upload.send)
    key, backoff_s = new_key(), 0.005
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


async def remote(target: Target, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    target, data = client.prepare(target, args, kwargs)
    if target.inline is not None:
        return client.submit_one(target, data, wait=True).outcomes[0].result()
    if fusable := client.is_fusable(target, data):
        from roost.sdk.calls import fused

        assert isinstance(data, bytes)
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
    target: Target,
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

    def interrupt() -> None:
        job.abandoned = True
        for read in filter(None, reads):
            read.cancel()

    async with aclosing(in_thread(job.results(), interrupt)) as results:
        async for result in results:
            yield result


async def in_thread(
    results: Generator[Any, None, None], interrupt: Callable[[], None]
) -> AsyncGenerator[Any, None]:
    """Step a generator in a thread of its own. `interrupt` must end a step that is waiting."""
    loop, caller = asyncio.get_running_loop(), contextvars.copy_context()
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
        interrupt()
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
