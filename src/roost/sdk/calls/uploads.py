"""Sending a large value to the server, unless the server has the same bytes already."""

import hashlib
import json
from collections.abc import Callable

from roost.model.errors import NotFound, Unavailable
from roost.model.release import __version__
from roost.sdk.transport import request
from roost.wire.large_values import Chunks
from roost.wire.sdk_protocol import FIRST_RELEASE, server_too_old


class Upload:
    def __init__(
        self, chunks: Chunks, encode: Callable[[], Chunks], *, may_change: bool = False
    ) -> None:
        """`encode` makes the chunks anew. Unless the value `may_change`, they must be the same."""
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
        """Send it if the server has deleted it, as it may once no stored call needs it."""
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
    hashed = hashlib.sha256()
    for chunk in chunks:
        hashed.update(chunk)
    if _is_there(digest := hashed.hexdigest()):
        return digest
    return upload(chunks)


def _is_there(digest: str) -> bool:
    try:
        reply = request("POST", f"/v1/sdk/blobs/{digest}/claim", repeatable=True)
    except NotFound:
        raise server_too_old(client=__version__, server=FIRST_RELEASE) from None
    return bool(json.loads(reply)["is_there"])
