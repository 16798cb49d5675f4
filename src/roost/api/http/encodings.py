"""Request bodies that are sent compressed. gzip is unpacked piece by piece, and others refused."""

import asyncio
import zlib
from collections.abc import AsyncIterator

from starlette.requests import Request
from starlette.types import Message

from roost.model.errors import InvalidInput, TooLarge
from roost.model.limits import KB, over_limit

# Unpacking this much holds the event loop for about a millisecond.
PIECE_BYTES = 256 * KB
# zlib copies the input that it has not used at each step, so it is given little at a time.
PACKED_PIECE_BYTES = 16 * KB

_GZIP_WBITS = 16 + zlib.MAX_WBITS
_CODING_HEADERS = (b"content-encoding", b"transfer-encoding")


class UnsupportedEncoding(InvalidInput):
    """A body in an encoding that the server does not unpack."""


def is_gzipped(request: Request) -> bool:
    """Raises UnsupportedEncoding if the body is neither plain nor packed once with gzip."""
    codings = [
        coding
        for name, value in request.scope["headers"]
        if name in _CODING_HEADERS
        for each in value.decode("latin-1").split(",")
        if (coding := each.strip().lower()) not in ("", "identity", "chunked")
    ]
    if codings not in ([], ["gzip"], ["x-gzip"]):
        raise UnsupportedEncoding(
            f"the body's encoding {', '.join(codings)!r:.80} is not supported; "
            "send it as it is, or with Content-Encoding: gzip"
        )
    return bool(codings)


def unpacked(request: Request, limit_bytes: int) -> Request:
    """Return the request with a plain body. The limit holds for it both packed and unpacked."""
    if not is_gzipped(request):
        return request
    pieces = _gunzip(request.stream(), limit_bytes)

    async def receive() -> Message:
        piece = await anext(pieces, None)
        return {"type": "http.request", "body": piece or b"", "more_body": piece is not None}

    return Request(request.scope, receive)


async def _gunzip(chunks: AsyncIterator[bytes], limit_bytes: int) -> AsyncIterator[bytes]:
    member = zlib.decompressobj(_GZIP_WBITS)
    packed_bytes = size_bytes = 0
    async for chunk in chunks:
        if (packed_bytes := packed_bytes + len(chunk)) > limit_bytes:
            raise TooLarge(over_limit("the body has at least", packed_bytes, limit_bytes))
        for start in range(0, len(chunk), PACKED_PIECE_BYTES):
            rest = chunk[start : start + PACKED_PIECE_BYTES]
            while rest:
                if member.eof:
                    # Several gzip files in a row are one.
                    member = zlib.decompressobj(_GZIP_WBITS)
                try:
                    piece = member.decompress(rest, PIECE_BYTES)
                except zlib.error as error:
                    cause = str(error).rpartition(": ")[2]
                    raise InvalidInput(f"the body is not valid gzip: {cause}") from None
                rest = member.unused_data if member.eof else member.unconsumed_tail
                if (size_bytes := size_bytes + len(piece)) > limit_bytes:
                    what = "the body unpacks to at least"
                    raise TooLarge(over_limit(what, size_bytes, limit_bytes))
                yield piece
                # A small body can take long to unpack, and other requests must not wait for it.
                await asyncio.sleep(0)
    if packed_bytes and not member.eof:
        raise InvalidInput("the body is not valid gzip: it is cut short")
