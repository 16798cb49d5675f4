"""The server's side of a padded reply, which `roost.wire.padding` describes."""

import asyncio
from collections.abc import Awaitable

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from roost.api.http.handling import internal_error
from roost.wire.padding import HEARTBEAT_S, PADDED, pack_ending

PREFERS_PADDED = (b"prefer", PADDED.encode())

_HEADERS = [(b"preference-applied", PADDED.encode()), (b"content-type", b"text/plain")]


async def send_padded(
    answer: Awaitable[Response], scope: Scope, receive: Receive, send: Send
) -> None:
    """Send the answer as it is if it comes soon, and otherwise after padding."""
    answering = asyncio.ensure_future(answer)
    try:
        await asyncio.wait([answering], timeout=HEARTBEAT_S)
        if answering.done():
            await answering.result()(scope, receive, send)
            return
        await send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
        while not answering.done():
            await send({"type": "http.response.body", "body": b" ", "more_body": True})
            await asyncio.wait([answering], timeout=HEARTBEAT_S)
    finally:
        answering.cancel()
    response = internal_error(error) if (error := answering.exception()) else answering.result()
    retry_after = response.headers.get("retry-after")
    ending = pack_ending(response.status_code, retry_after, bytes(response.body))
    await send({"type": "http.response.body", "body": ending})
    # Raises what went wrong, for the server's log.
    answering.result()
