"""Sending a large value to the server, unless the server has the same bytes already."""

import hashlib
import json
from collections.abc import Callable, Iterable

from roost.model.errors import Unavailable
from roost.model.limits import MB
from roost.sdk.transport import request
from roost.wire.large_values import Chunks

# A smaller value is hashed in about the time that one more request takes.
SAMPLED_ABOVE_BYTES = 2 * MB
SAMPLE_BYTES_A_CHUNK = 256


class Upload:
    def __init__(
        self, chunks: Chunks, encode: Callable[[], Chunks], *, may_change: bool = False
    ) -> None:
        """Hold a value's chunks. `encode` makes them anew, equal unless the value `may_change`."""
        self.size_bytes = len(chunks)
        # Empty until it has been sent.
        self.digest = ""
        self._chunks: Chunks | None = chunks
        self._encode = encode
        self._may_change = may_change
        self._is_detached = False

    def take(self) -> bytes:
        """The bytes of a value that turns out to be too small to upload."""
        assert self._chunks is not None
        return bytes(self._chunks)

    def detach(self) -> None:
        """Keep a copy, for a caller that may change the value before it has been sent."""
        if not self.digest:
            assert self._chunks is not None
            self._chunks.detach()
            self._is_detached = True

    def send(self) -> None:
        if not self.digest:
            assert self._chunks is not None
            self.digest = _send(self._chunks)
            if not self._is_detached:
                self._chunks = None

    def send_again(self) -> None:
        """Send the value again if the server has deleted it, as when no stored call needed it."""
        if _is_there(self.digest):
            return
        digest = _send(self._chunks or self._encode())
        if digest != self.digest and not self._may_change:
            raise Unavailable(
                "a large argument was deleted on the server before its call was accepted, and has "
                "changed here since; nothing was run with it"
            )
        self.digest = digest


def upload(data: bytes | Chunks) -> str:
    """Store a blob on the server, and return its digest."""
    headers = {"Content-Length": str(len(data))}
    reply = request("POST", "/v1/sdk/blobs", data, headers=headers, repeatable=True)
    return str(json.loads(reply)["blob"])


def _send(chunks: Chunks) -> str:
    # The server hashes what it gets, so hashing here pays only if it may have the bytes already.
    may_be_there = len(chunks) <= SAMPLED_ABOVE_BYTES or _is_sample_known(chunks)
    if may_be_there and _is_there(digest := _digest(chunks)):
        return digest
    return upload(chunks)


def _digest(pieces: Iterable[bytes | memoryview]) -> str:
    hashed = hashlib.sha256()
    for piece in pieces:
        hashed.update(piece)
    return hashed.hexdigest()


def _is_sample_known(chunks: Chunks) -> bool:
    """Tell the server of a few of the value's bytes, and say whether it had been told of them."""
    sample = _digest([b"%d " % len(chunks), *(each[:SAMPLE_BYTES_A_CHUNK] for each in chunks)])
    return _ask(f"/v1/sdk/samples/{sample}", "is_known")


def _is_there(digest: str) -> bool:
    return _ask(f"/v1/sdk/blobs/{digest}/claim", "is_there")


def _ask(path: str, field: str) -> bool:
    return bool(json.loads(request("POST", path, repeatable=True))[field])
