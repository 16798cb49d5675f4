"""Sends a generator's items to their reader, no faster than it takes them."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from typing import TYPE_CHECKING, Any

from roost.wire.streams import COUNT, WINDOW_BYTES, cost_of, split
from roost.wire.workers import protocol
from roost.worker import event_loop
from roost.worker.channel import Channel
from roost.worker.results import encode_item

if TYPE_CHECKING:
    from roost.worker.streams.pipe import Pipe


class Stopped(BaseException):
    """The call has been cancelled, and its generator closed."""


def send_items(items: Any, channel: Channel, call_id: int, reply: int) -> int:
    """Stream what a worker's only call has returned, and count the items. Raises Stopped."""
    if isinstance(items, AsyncIterator):
        return event_loop.get().run_until_complete(_send_alone(items, channel, call_id, reply))
    # A decorator may have turned the generator into something else, which is then the one item.
    items = items if isinstance(items, Iterator) else iter([items])
    count, credit_bytes = 0, WINDOW_BYTES
    try:
        for item in items:
            for kind, data in split(encode_item(item, reply, count)):
                channel.send_piece(call_id, kind, data)
                credit_bytes -= cost_of(data)
                while piece := channel.receive_piece(call_id, wait=credit_bytes <= 0):
                    if piece[0] == protocol.CANCEL:
                        raise Stopped
                    credit_bytes += COUNT.unpack(piece[1])[0]
            count += 1
    finally:
        if hasattr(items, "close"):
            items.close()
    return count


async def send_items_async(items: Any, pipe: Pipe, reply: int) -> int:
    """Like `send_items`, for a call that is a task. Cancelling the task stops it."""
    count = 0
    items = items if isinstance(items, AsyncIterator) else _awaited(items)
    try:
        async for item in items:
            for piece in split(encode_item(item, reply, count)):
                await pipe.send(*piece)
            count += 1
    finally:
        if hasattr(items, "aclose"):
            await items.aclose()
    return count


async def _awaited(coroutine: Any) -> AsyncIterator[object]:
    """The items of what a decorator's coroutine returns."""
    if isinstance(returned := await coroutine, AsyncIterator):
        async for item in returned:
            yield item
    else:
        yield returned


async def _send_alone(items: Any, channel: Channel, call_id: int, reply: int) -> int:
    import asyncio

    from roost.worker.streams.pipe import Pipe

    pipe, loop = Pipe(channel, call_id), asyncio.get_running_loop()
    sending = loop.create_task(send_items_async(items, pipe, reply))

    def on_inbox() -> None:
        piece = channel.receive_piece(call_id, wait=False)
        if piece and piece[0] == protocol.CANCEL:
            loop.remove_reader(channel.inbox)
            pipe.close()
            sending.cancel()
        elif piece:
            pipe.take(*piece)

    loop.add_reader(channel.inbox, on_inbox)
    try:
        return await sending
    except asyncio.CancelledError:
        if pipe.is_closed:
            raise Stopped from None
        raise
    finally:
        loop.remove_reader(channel.inbox)
