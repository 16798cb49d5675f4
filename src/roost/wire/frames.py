"""The body of the SDK's requests and replies: several byte strings, each after its length."""

import struct

from roost.model.errors import InvalidInput

MEDIA_TYPE = b"application/vnd.roost.frames.v1"

_LENGTH = struct.Struct("<I")


def pack(parts: list[bytes]) -> bytes:
    pieces: list[bytes] = []
    for part in parts:
        pieces += (_LENGTH.pack(len(part)), part)
    return b"".join(pieces)


def unpack(body: bytes, max_parts: int) -> list[bytes]:
    parts: list[bytes] = []
    offset = 0
    while offset < len(body):
        if len(parts) == max_parts:
            raise InvalidInput(f"the body has more than {max_parts:,} frames")
        start = offset + _LENGTH.size
        if start > len(body):
            raise InvalidInput("the body ends inside a frame's length")
        offset = start + _LENGTH.unpack_from(body, offset)[0]
        if offset > len(body):
            raise InvalidInput("the body ends inside a frame")
        parts.append(body[start:offset])
    return parts
