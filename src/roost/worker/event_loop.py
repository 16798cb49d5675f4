"""A worker's event loop: one for its life, so that clients kept between calls stay usable."""

from __future__ import annotations

from types import CoroutineType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import asyncio

# None until something is awaited.
current: asyncio.AbstractEventLoop | None = None


def get() -> asyncio.AbstractEventLoop:
    global current
    if current is None:
        import asyncio

        current = asyncio.new_event_loop()
        asyncio.set_event_loop(current)
    return current


def finished(value: object) -> object:
    """The value, or if it is a coroutine, its result."""
    return get().run_until_complete(value) if type(value) is CoroutineType else value


def cancel(tasks: set[asyncio.Task[object]]) -> None:
    """Cancel the tasks, and wait until they have ended."""
    import asyncio

    for task in tasks:
        task.cancel()
    if tasks:
        get().run_until_complete(asyncio.wait(tasks))


def close() -> None:
    """End the loop as `asyncio.run` ends its own."""
    global current
    if current is None or current.is_closed():
        return
    import asyncio

    cancel(asyncio.all_tasks(current))
    current.run_until_complete(current.shutdown_asyncgens())
    current.run_until_complete(current.shutdown_default_executor())
    current.close()
    asyncio.set_event_loop(None)
    current = None
