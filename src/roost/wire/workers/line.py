"""The line between two fused workers: a socket on which one calls the other.

The callee tells its invoker of each call before it begins, and of its end before it answers. Only
a plain success is answered on the line. For any other end the caller is given the call's id and
asks the controller, so errors and retries take the path that they always do.

A message is cut into datagrams, each with a header. The invoker can then still be understood when
it says GONE for a callee that died in the middle of an answer.
"""

from __future__ import annotations

import os
import struct
from typing import NamedTuple

from roost.model.limits import INLINE_RESULT_BYTES, KB

# (kind, the request's number on this line, the call's id, the length of the whole body)
_HEADER = struct.Struct("<BqqI")
_CHUNK_BYTES = 60 * KB
# GONE carries the number and id of the last request that began. Later ones never will.
CALL, RESULT, ELSEWHERE, REFUSED, GONE = range(5)

# Before a CALL's arguments: (parent, timeout_s, retries, retry_backoff_s, the submission's key).
# A setting below zero is the function's own.
OPTIONS = struct.Struct("<qdhd8s")
MAX_ARGUMENT_BYTES = INLINE_RESULT_BYTES

# Sent to the caller with its end, before the callee's name: the callee's own `retries`.
OFFER = struct.Struct("<h")

# Of the calls that a submission must not overtake. No worker has more lines at once.
MAX_ANSWERED_IDS = 16


class Message(NamedTuple):
    kind: int
    number: int
    call: int = 0
    body: bytes = b""


def send(fd: int, message: Message) -> None:
    """Send a message. Raises OSError if the other end has hung up, and so lacks part of it."""
    kind, number, call, body = message
    header = _HEADER.pack(kind, number, call, len(body))
    for start in range(0, len(body) or 1, _CHUNK_BYTES):
        os.write(fd, header + body[start : start + _CHUNK_BYTES])


def receive(fd: int) -> Message | None:
    """Wait for a message, or return None once the other end has hung up."""
    chunks: list[bytes] = []
    left_bytes = 0
    while True:
        try:
            data = os.read(fd, _HEADER.size + _CHUNK_BYTES)
        except ConnectionError:
            return None
        if len(data) < _HEADER.size:
            return None
        kind, number, call, size_bytes = _HEADER.unpack_from(data)
        if kind == GONE:
            return Message(kind, number, call)
        left_bytes = (left_bytes or size_bytes) - (len(data) - _HEADER.size)
        chunks.append(data[_HEADER.size :])
        if left_bytes <= 0:
            return Message(kind, number, call, b"".join(chunks))


def gone(number: int, call: int) -> bytes:
    return _HEADER.pack(GONE, number, call, 0)
