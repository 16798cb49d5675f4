"""Replies that are made no faster than their clients read them."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Generic, TypeVar

from starlette.responses import FileResponse, Response
from starlette.types import Receive, Scope, Send

from roost.api.http.handling import BytesResponse, encode_json, transport_of
from roost.model.errors import RoostError
from roost.model.limits import KB, MB

P = TypeVar("P")

# A download holds a piece or two of its file in memory. Large pieces are quicker: a few get them.
MAX_QUICK_DOWNLOADS = 8

_BODY = "http.response.body"


async def paged_json(
    pages: Sequence[P],
    read: Callable[[P], Awaitable[Iterable[object]]],
    before: bytes = b"",
    after: bytes = b"",
) -> Response:
    """A JSON array of what `read` gives for each page, between `before` and `after`."""
    if len(pages) > 1:
        return _PagedJson(pages, read, before, after)
    items = list(await read(pages[0])) if pages else []
    return BytesResponse(before + encode_json(items) + after, b"application/json")


class _PagedJson(Response, Generic[P]):
    """One page is in memory at a time."""

    def __init__(
        self,
        pages: Sequence[P],
        read: Callable[[P], Awaitable[Iterable[object]]],
        before: bytes,
        after: bytes,
    ) -> None:
        super().__init__(media_type="application/json")
        del self.headers["content-length"]
        self._pages, self._read = pages, read
        self._before, self._after = before + b"[", b"]" + after

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = [(name.encode(), value.encode()) for name, value in self.headers.items()]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": _BODY, "body": self._before, "more_body": True})
        comma = b""
        for page in self._pages:
            # This returns once the client has taken the page before.
            await send({"type": _BODY, "more_body": True})
            if transport_of(receive).is_closing():
                return
            try:
                items = encode_json(list(await self._read(page)))[1:-1]
            except RoostError:
                # The status has been sent, so only a reply that breaks off can tell the client.
                return
            if items:
                await send({"type": _BODY, "body": comma + items, "more_body": True})
                comma = b","
            del items
        await send({"type": _BODY, "body": self._after})


class BlobResponse(FileResponse):
    _downloads = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.chunk_size = MB if BlobResponse._downloads < MAX_QUICK_DOWNLOADS else 32 * KB
        BlobResponse._downloads += 1
        try:
            await super().__call__(scope, receive, send)
        finally:
            BlobResponse._downloads -= 1
