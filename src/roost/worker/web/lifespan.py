"""ASGI's lifespan protocol: the events of an app's start and end in a worker."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from roost.model.errors import RoostError

Message = dict[str, Any]
App = Callable[..., Awaitable[None]]

ASGI = {"version": "3.0", "spec_version": "2.3"}


class Lifespan:
    def __init__(self, app: App) -> None:
        # What the app keeps for its requests. Each gets a copy.
        self.state: dict[str, Any] = {}
        self._app = app
        self._events: asyncio.Queue[Message] = asyncio.Queue()
        self._answers: asyncio.Queue[Message] = asyncio.Queue()
        self._task: asyncio.Task[None] | None = None

    async def start(self) -> None:
        """Run the app's start-up, and raise if the app says that it has failed."""
        self._task = asyncio.create_task(self._run())
        await self._tell("startup")

    async def stop(self) -> None:
        if self._task is not None and not self._task.done():
            await self._tell("shutdown")

    async def _tell(self, event: str) -> None:
        self._events.put_nowait({"type": f"lifespan.{event}"})
        answer = await self._answers.get()
        if answer["type"].endswith(".failed"):
            raise RoostError(f"the web app's {event} failed:\n{answer.get('message', '')}".strip())

    async def _run(self) -> None:
        scope = {"type": "lifespan", "asgi": {**ASGI, "spec_version": "2.0"}, "state": self.state}
        # Raising is how an app says that it has no lifespan. A real failure has had its message.
        with suppress(Exception, SystemExit):
            await self._app(scope, self._events.get, self._answers.put)
        self._answers.put_nowait({"type": "lifespan.unsupported"})
