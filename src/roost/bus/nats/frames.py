"""What one link puts on NATS: numbered, sealed frames that carry a stream of messages.

Whoever can reach NATS can neither read nor forge them, since each node shares a key with the
controllers alone.
"""

import os
import struct
from collections.abc import Iterator

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from roost.bus.releases import FIRST_LINK_VERSION, FIRST_RELEASE

_NONCE_BYTES = 12
# A message's length, and its number if it is to be confirmed.
_HEAD = struct.Struct("<IQ")


class Frame(msgspec.Struct, array_like=True):
    """One message on NATS. Fields are only added at the end, so any release can read its sender."""

    # Names one run of the node's process.
    life: str
    # Rises with the controller's epoch. 0 from a node that has none and asks for one.
    session: int
    # From 1 within the session.
    number: int
    # From the controller: the node's messages up to this number have had their effects stored.
    confirmed: int
    data: bytes
    # The sender's link version and release.
    link_version: int = FIRST_LINK_VERSION
    release: str = FIRST_RELEASE
    # From a node: the JetStream consumer through which it reads, or is about to.
    consumer: str = ""


_encode = msgspec.msgpack.Encoder().encode
_decode_frame = msgspec.msgpack.Decoder(Frame).decode


class Seal:
    def __init__(self, key: bytes) -> None:
        self._cipher = AESGCM(key)

    def close(self, data: bytes, purpose: str) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, data, purpose.encode())

    def open(self, sealed: bytes, purpose: str) -> bytes | None:
        try:
            nonce, rest = sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:]
            return self._cipher.decrypt(nonce, rest, purpose.encode())
        except (InvalidTag, ValueError):
            return None

    def close_frame(self, frame: Frame, subject: str) -> bytes:
        return self.close(_encode(frame), subject)

    def open_frame(self, sealed: bytes, subject: str) -> Frame | None:
        data = self.open(sealed, subject)
        return None if data is None else _decode_frame(data)


def pack(message: object, number: int = 0) -> bytes:
    data = _encode(message)
    return _HEAD.pack(len(data), number) + data


class Unpacker:
    """Reassembles messages from frames, since a large message spans several."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> Iterator[tuple[int, bytes]]:
        buffer = self._buffer
        buffer += data
        while len(buffer) >= _HEAD.size:
            size_bytes, number = _HEAD.unpack_from(buffer)
            if len(buffer) < (end := _HEAD.size + size_bytes):
                return
            message = bytes(buffer[_HEAD.size : end])
            del buffer[:end]
            yield number, message
