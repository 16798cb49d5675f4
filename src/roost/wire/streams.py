"""The pieces in which a stream travels between a worker and its reader.

A stream is a generator's items, or a web request's body and reply. Each direction has a window of
credit. A sender stops when it has used its credit, and the receiver returns what its reader has
taken. So a slow reader holds back its own call and no other, and no buffer between them grows.
"""

import struct
from collections.abc import Iterator

from roost.model.limits import KB

# A piece must fit in a datagram of a worker's inbox, behind a call's header.
PIECE_BYTES = 60 * KB
WINDOW_BYTES = 256 * KB
# What the smallest piece costs, so that a producer is at most 64 items ahead of its reader.
LEAST_COST_BYTES = 4 * KB

# MORE and LAST carry an item, a body or a binary message, and LAST ends it. The TEXT kinds carry a
# WebSocket's text. HEAD is a web reply's status and headers, and WHOLE is that with the whole body.
# CLOSE has a WebSocket's code and reason. CREDIT has a COUNT, and itself costs nothing.
MORE, LAST, TEXT_MORE, TEXT_LAST, HEAD, WHOLE, CLOSE, CREDIT = range(8)
# Only the controller says this: pieces may have been lost.
CUT = 8

COUNT = struct.Struct("<I")
# In a reply to the SDK: a piece's kind and length. There HEAD has the call's id, CLOSE has its
# outcome, and an empty CREDIT shows that the server is still there.
FRAME = struct.Struct("<BI")


def cost_of(data: bytes) -> int:
    return len(data) if len(data) > LEAST_COST_BYTES else LEAST_COST_BYTES


def split(data: bytes, last_kind: int = LAST) -> Iterator[tuple[int, bytes]]:
    """The kinds and the bytes of the pieces that carry `data`."""
    last_at = max(0, len(data) - 1) // PIECE_BYTES * PIECE_BYTES
    for at in range(0, last_at, PIECE_BYTES):
        yield MORE, data[at : at + PIECE_BYTES]
    yield last_kind, data[last_at:]


def split_text(text: str) -> Iterator[tuple[int, bytes]]:
    """Like `split`, with each piece valid UTF-8 by itself."""
    chars = PIECE_BYTES // 4
    for at in range(0, len(text) or 1, chars):
        yield TEXT_MORE if at + chars < len(text) else TEXT_LAST, text[at : at + chars].encode()
