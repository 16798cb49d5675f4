"""The reply that a map's caller keeps open, to show that it is alive."""

import asyncio
import socket
import time
from contextlib import suppress

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from roost.api.http.handling import transport_of
from roost.controller.facade import Facade
from roost.records.entities import Job
from roost.wire.sdk_protocol import PRESENCE_BEAT_S

# A machine that has lost power or its network closes no connection.
UNACKNOWLEDGED_MS = 30_000
# How long a stopping server may wait for this reply to end.
LOOK_EVERY_S = 0.25
_HEADERS = [(b"connection", b"close"), (b"x-accel-buffering", b"no")]


class HeldOpen(Response):
    """Lasts until the caller hangs up or the server stops, with a byte now and then for proxies."""

    def __init__(self, controller: Facade, job: Job) -> None:
        super().__init__()
        self._controller = controller
        self._job = job

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with suppress(OSError):
            if (link := transport_of(receive).get_extra_info("socket")) is not None:
                link.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, UNACKNOWLEDGED_MS)
        await send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
        hanging_up, beat_due_s = asyncio.create_task(_hung_up(receive)), 0.0
        try:
            async with self._controller.jobs.with_caller(self._job):
                while not (hanging_up.done() or self._controller.view.is_draining):
                    if time.monotonic() >= beat_due_s:
                        beat_due_s = time.monotonic() + PRESENCE_BEAT_S
                        await send({"type": "http.response.body", "body": b" ", "more_body": True})
                    await asyncio.wait([hanging_up], timeout=LOOK_EVERY_S)
        finally:
            hanging_up.cancel()
        await send({"type": "http.response.body"})


async def _hung_up(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
