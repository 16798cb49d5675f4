"""Ending background tasks."""

import asyncio
from collections.abc import Collection
from typing import Any

AGAIN_AFTER_S = 0.1


async def end_tasks(tasks: Collection[asyncio.Future[Any]]) -> None:
    """Cancels until they have ended: `wait_for` and the NATS client can both swallow one cancel."""
    while pending := [task for task in tasks if not task.done()]:
        for task in pending:
            task.cancel()
        await asyncio.wait(pending, timeout=AGAIN_AFTER_S)
    await asyncio.gather(*tasks, return_exceptions=True)
