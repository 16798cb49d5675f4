"""Sends a node the span of a file that it asks for, paced by its claim."""

import os
import re
from collections.abc import Awaitable, Callable
from functools import partial
from typing import BinaryIO

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from roost.api.http.handling import transport_of
from roost.api.http.tenancy import NODES, charge_to
from roost.host.network.pacing import Outlet, Pacer
from roost.model.errors import InvalidInput
from roost.model.latest import Latest
from roost.policy.shares.flows.sending import Transfer
from roost.wire.cluster.flows import FLOW_HEADER, read_flow
from roost.wire.sockets import fail_when_silent

# A node whose path has died cannot say so. One that was only slow asks for the rest.
SILENCE_S = 20.0
# How many of a node's downloads keep their rates from one piece to the next.
MAX_TRANSFERS = 64

Pace = Callable[[Outlet, int, range], Awaitable[None]]

_RANGE = re.compile(r"bytes=([0-9]{1,18})-([0-9]{0,18})")


class Downloads:
    """One node's. The sender is the end that sees the queue, so their controllers run here."""

    def __init__(self) -> None:
        self._pacer = Pacer()
        self._transfers: Latest[str, Transfer] = Latest(MAX_TRANSFERS)

    def pace(self, request: Request) -> Pace:
        """What sends a span at the rate of the request's flow."""
        if (header := request.headers.get(FLOW_HEADER)) is None:
            return partial(self._pacer.send, None)
        flow_id, claim = read_flow(header)
        transfer = self._transfers.renew(flow_id, lambda: Transfer(claim))
        transfer.claim = claim
        return partial(self._pacer.send, transfer)


class Piece(Response):
    """A span of a file, which it closes. It is empty if it was asked for beyond the end."""

    def __init__(
        self, file: BinaryIO, wanted: range | None, pace: Pace, size_bytes: int | None = None
    ) -> None:
        """`size_bytes` is for a file that has yet to reach its size."""
        self._file, self._pace = file, pace
        if size_bytes is None:
            size_bytes = os.fstat(file.fileno()).st_size
        self._span, status, headers = range(size_bytes), 200, {}
        if wanted is not None:
            self._span = span = self._span[wanted.start : wanted.stop]
            status, part = (206, f"{span[0]}-{span[-1]}") if span else (416, "*")
            headers["content-range"] = f"bytes {part}/{size_bytes}"
        headers["content-length"] = str(len(self._span))
        super().__init__(None, status, headers, "application/octet-stream")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def write(data: memoryview) -> None:
            await send({"type": "http.response.body", "body": data, "more_body": True})

        transport = transport_of(receive)
        with self._file:
            headers = [(name.encode(), value.encode()) for name, value in self.headers.items()]
            start = {"status": self.status_code, "headers": headers}
            await send({"type": "http.response.start", **start})
            try:
                if scope["method"] != "HEAD":
                    await self._pace(Outlet(transport, write), self._file.fileno(), self._span)
            except OSError:
                transport.abort()
                # Ending the reply before the server has seen that would be logged as an error.
                while (await receive())["type"] != "http.disconnect":
                    pass
            await send({"type": "http.response.body"})


def wanted_span(request: Request) -> range | None:
    if (text := request.headers.get("range")) is None:
        return None
    if (match := _RANGE.fullmatch(text)) is None:
        raise InvalidInput(f"Range must be like bytes=0-99 or bytes=100-, not {text!r:.60}")
    return range(int(match[1]), int(match[2]) + 1 if match[2] else 2**62)


def take_as_node(request: Request) -> None:
    """Count the connection as a node's, and watch it for the death of its path."""
    charge_to(request, NODES)
    if not (transport := transport_of(request.receive)).is_closing():
        fail_when_silent(transport.get_extra_info("socket"), SILENCE_S)
