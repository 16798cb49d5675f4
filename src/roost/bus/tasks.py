"""Ending background tasks, and racing them against each other."""

import asyncio
from collections.abc import Awaitable, Collection
from typing import Any, TypeVar

T = TypeVar("T")

AGAIN_AFTER_S = 0.1


async def end_tasks(tasks: Collection[asyncio.Future[Any]]) -> None:
    """Cancels until they have ended: `wait_for` and the NATS client can both swallow one cancel."""
    while pending := [task for task in tasks if not task.done()]:
        for task in pending:
            task.cancel()
        await asyncio.wait(pending, timeout=AGAIN_AFTER_S)
    await asyncio.gather(*tasks, return_exceptions=True)


async def first_of(*works: Awaitable[object]) -> None:
    """Wait until one ends, cancel the coroutines among the rest, and raise what it raised."""
    tasks = [asyncio.ensure_future(work) for work in works]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await end_tasks([task for task, work in zip(tasks, works, strict=True) if task is not work])
    for task in done:
        task.result()


async def unless_ended(work: Awaitable[T], *others: Awaitable[object]) -> T | None:
    """The work's result, or None if one of the others ends first, which cancels the work."""
    task = asyncio.ensure_future(work)
    try:
        await first_of(task, *others)
    finally:
        await end_tasks([task])
    return None if task.cancelled() else task.result()
