"""A blob on its way from a controller or a peer, or to a controller.

Each path runs `move` on its connection.
"""

import asyncio
import os
import re
import secrets
from collections.abc import Callable

from roost.host.network.pacing import Pacer
from roost.invoker.values.connection import Connection
from roost.invoker.values.pieces import LEAST_PIECE_BYTES, UNKNOWN_SIZE, Piece, Pieces
from roost.model.errors import TooLarge
from roost.model.limits import MAX_VALUE_BYTES, MB
from roost.model.shares import Claim
from roost.policy.shares.flows.sending import Transfer
from roost.wire.cluster.flows import FLOW_HEADER, write_flow

# What nginx takes unless it is told otherwise.
PROXY_BODY_BYTES = MB
# With room for what encryption adds.
MAX_BLOB_BYTES = MAX_VALUE_BYTES + MAX_VALUE_BYTES // 16


class Reconnect(Exception):
    """A transfer goes on over a new connection, under another claim or in smaller pieces."""


class Download:
    """A blob's download. The sender paces it by the claim in each request, if there is one."""

    def __init__(self, digest: str, fd: int, paths: int, claim: Claim | None) -> None:
        self.pieces = Pieces(paths)
        # Called whenever the file has more bytes.
        self.on_saved: Callable[[], None] = lambda: None
        self._digest = digest
        self._fd = fd
        self._claim = claim
        self._id = secrets.token_hex(8)
        self._receiving: set[Connection] = set()

    def reclaim(self, claim: Claim) -> None:
        if self._claim not in (None, claim):
            self._claim = claim
            for connection in self._receiving:
                connection.close()

    async def move(self, connection: Connection) -> None:
        while piece := await self.pieces.take(connection):
            claim = self._claim
            self._receiving.add(connection)
            try:
                await self._receive(connection, piece)
            except ConnectionAbortedError:
                if claim is self._claim:
                    raise
                raise Reconnect from None
            finally:
                self._receiving.remove(connection)
                self.pieces.settle(piece)

    async def _receive(self, connection: Connection, piece: Piece) -> None:
        def check_reply() -> None:
            stated = connection.headers.get("content-range", "")
            match = re.fullmatch(rf"bytes (?:\*|{piece.span.start}-\d+)/(\d{{1,18}})", stated)
            if match is None:
                raise OSError("it did not send the bytes that were asked for")
            if int(match[1]) > MAX_BLOB_BYTES:
                raise OSError("it offers more bytes than a value can have")
            self.pieces.size_bytes = int(match[1])

        def save(data: bytes) -> None:
            if not piece.moved_bytes:
                check_reply()
            rest = memoryview(data)[: len(piece.span) - piece.moved_bytes]
            while rest:
                size_bytes = os.pwrite(self._fd, rest, piece.span.start + piece.moved_bytes)
                piece.moved_bytes += size_bytes
                rest = rest[size_bytes:]
            self.on_saved()

        last = "" if piece.span.stop == UNKNOWN_SIZE else piece.span[-1]
        headers = {"Range": f"bytes={piece.span.start}-{last}"}
        if self._claim is not None:
            headers[FLOW_HEADER] = write_flow(self._id, self._claim)
        connection.ask("GET", f"/v1/data/blobs/{self._digest}", headers, save)
        await connection.reply(416)
        check_reply()
        if not piece.moved_bytes and piece.span.start < self.pieces.size_bytes:
            raise OSError("it sent none of the bytes that were asked for")


class Upload:
    """A blob's upload. `move` raises NotFound if the controller, as a new leader, lacks pieces."""

    def __init__(self, digest: str, fd: int, paths: int, claim: Claim | None, pacer: Pacer) -> None:
        self.pieces = Pieces(paths, os.fstat(fd).st_size)
        self._digest = digest
        self._fd = fd
        self._pacer = pacer
        self._transfer = claim and Transfer(claim)
        self._route = f"/v1/data/uploads/{secrets.token_hex(8)}"
        self._is_stored = False
        self._finishing = asyncio.Lock()

    def reclaim(self, claim: Claim) -> None:
        if self._transfer is not None:
            self._transfer.claim = claim
            self._pacer.reweigh()

    async def move(self, connection: Connection) -> None:
        while piece := await self.pieces.take(connection):
            try:
                await self._send(connection, piece.span)
                piece.moved_bytes = len(piece.span)
            except (OSError, TooLarge):
                if not connection.is_too_large_for_proxy:
                    raise
                if len(piece.span) <= LEAST_PIECE_BYTES:
                    raise connection.refusal() from None
                self.pieces.most_piece_bytes = min(len(piece.span) // 2, PROXY_BODY_BYTES)
                raise Reconnect from None
            finally:
                self.pieces.settle(piece)
        async with self._finishing:
            if not self.pieces.size_bytes:
                await self._send(connection, range(0))
            if not self._is_stored:
                route = f"{self._route}?digest={self._digest}"
                connection.ask("POST", route, {"Content-Length": 0})
                await connection.reply()
                self._is_stored = True

    async def _send(self, connection: Connection, span: range) -> None:
        headers = {"Content-Length": len(span)}
        if is_whole := len(span) == self.pieces.size_bytes:
            connection.ask("POST", "/v1/data/blobs", headers)
        else:
            connection.ask("PUT", f"{self._route}?offset={span.start}", headers)
        await self._pacer.send(self._transfer, connection.outlet, self._fd, span)
        await connection.reply()
        self._is_stored = is_whole
