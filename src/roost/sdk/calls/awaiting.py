"""The awaitable forms of the SDK's calls. Most of their requests are made in threads."""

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
from roost.sdk.calls import client, loop_links
from roost.sdk.calls.arguments import Arguments, Split
from roost.sdk.calls.client import Accepted
from roost.sdk.calls.mapping import Mapper
from roost.sdk.calls.pollers import outcome_of
from roost.sdk.calls.target import Target, new_key
from roost.sdk.connection.retrying import backoff_s
from roost.sdk.context import context
from roost.sdk.outcome import Outcome, raise_remote
from roost.sdk.transport import request
from roost.wire.sdk_protocol import SUBMIT_PATH

# Larger results are unpickled off the event loop.
INLINE_DECODE_BYTES = 64 * KB

_END = object()


async def value_of(outcome: Outcome) -> Any:
    # An exception is raised from here, since asyncio replaces some that come from a thread.
    is_small = outcome.data is not None and len(outcome.data) <= INLINE_DECODE_BYTES
    if is_small or outcome.status != "succeeded":
        return outcome.result()
    return await asyncio.to_thread(outcome.result)


async def submit(
    target: Target, data: Arguments, *, wait: bool = False, fusable: bool = False
) -> Accepted:
    """Submit a call as soon as its queue has room. With `wait`, a quick one's outcome comes too."""
    if target.inline is not None:
        return client.submit_one(target, data, wait=wait)
    if isinstance(data, Split):
        # Other tasks run meanwhile, and may change the arguments.
        for upload in data.uploads:
            upload.detach()
        for upload in data.uploads:
            await asyncio.to_thread(upload.send)
    key, failures = new_key(), 0
    while True:
        sending = asyncio.ensure_future(_submit_once(target, data, key, wait, fusable))
        try:
            return await asyncio.shield(sending)
        except Busy:
            await asyncio.sleep(backoff_s(failures := failures + 1))
        except asyncio.CancelledError:
            # The request cannot be called back, so the call that it makes is cancelled instead.
            if wait:
                await asyncio.to_thread(client.cancel_submitted, key)
            # That may have overtaken the request.
            with suppress(RoostError):
                if not (accepted := await sending).outcomes:
                    await _cancel(accepted.ids[0])
            raise


async def _submit_once(
    target: Target, data: Arguments, key: str, wait: bool, fusable: bool
) -> Accepted:
    if wait and isinstance(data, bytes):
        wait_s = client.FIRST_WAIT_S
        async with loop_links.borrow(wait_s) as link:
            if link is not None:
                header = client.submission(target, key, wait_s=wait_s, fusable=fusable)
                body = client.post(header, [data], bytes)
                read, is_whole = await loop_links.post(link, SUBMIT_PATH, body, wait_s)
                # Under `roost run`, accepting waits for the call's output to be shown.
                if is_whole and context.await_output is None:
                    return client.accept(read)
                return await asyncio.to_thread(client.accept, read)
    # It does not wait for the outcome, since that would hold one of the loop's few threads.
    return await asyncio.to_thread(client.submit, target, [data], key, fusable=fusable)


async def remote(target: Target, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    target, data = client.prepare(target, args, kwargs)
    if target.inline is not None:
        return client.submit_one(target, data, wait=True).outcomes[0].result()
    if fusable := client.is_fusable(target, data):
        from roost.sdk.calls import fused

        assert isinstance(data, bytes)
        if (direct := await fused.call_async(target, data)) is not None:
            return await value_of(direct)
    ids, _, outcomes, _ = await submit(target, data, wait=True, fusable=fusable)
    try:
        outcome = outcomes[0] if outcomes else await outcome_of(ids[0])
    except asyncio.CancelledError:
        await _cancel(ids[0])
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
    """Yield a map's results, by running the ordinary map step by step in a thread of its own."""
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
    """Iterate an async source from another thread. `reads` holds the read under way, to cancel."""
    iterator = aiter(source)

    async def read() -> Any:
        # Both on the event loop, so that no read can begin just after the last was cancelled.
        reads[:] = [asyncio.current_task()]
        return _END if is_abandoned() else await anext(iterator, _END)

    while (item := asyncio.run_coroutine_threadsafe(read(), loop).result()) is not _END:
        yield item
