"""Blobs in JetStream's object store, where they outlast any controller.

Their contents and names are encrypted. Those of the first release are in plain text, named by
their digests, until `encrypt_old` has come to them.
"""

import asyncio
import base64
import hashlib
import json
import os
import re
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from nats.js.api import ObjectMeta
from nats.js.errors import DigestMismatchError, NotFoundError, ObjectDeletedError
from nats.js.object_store import ObjectStore

from roost.bus.nats.blob_cipher import NONCE_BYTES, BlobCipher
from roost.bus.nats.connection import RETRY_S, TROUBLE, Connection
from roost.model import events
from roost.model.errors import NotFound, Unavailable
from roost.model.limits import MB

T = TypeVar("T")

# Longer than an election.
PATIENCE_S = 20.0
# A transfer that is slower than this has hung, as when its server died halfway.
SLOWEST_BYTES_PER_S = 2 * MB
LEAST_TIMEOUT_S = 5.0
ENCRYPT_AGAIN_S = 600.0

_PLAIN_NAME = re.compile("[0-9a-f]{64}")
_NONCE = re.compile(f"[0-9a-f]{{{2 * NONCE_BYTES}}}")


class Objects:
    def __init__(self, connection: Connection, cipher: BlobCipher) -> None:
        self._connection = connection
        self._cipher = cipher
        self._store: ObjectStore | None = None

    async def put(self, digest: str, file: Path) -> None:
        name = self._cipher.name(digest)

        async def work(store: ObjectStore) -> None:
            with suppress(NotFoundError):
                await store.get_info(name)
                return
            nonce = os.urandom(NONCE_BYTES)
            with file.open("rb") as opened:
                putting = store.put(
                    name, self._cipher.through(opened, nonce), ObjectMeta(description=nonce.hex())
                )
                await asyncio.wait_for(putting, _timeout_s(file.stat().st_size))

        await self._patiently(work)

    async def get(self, digest: str, file: Path) -> None:
        """Download a blob. The caller checks the digest, which authenticates the contents."""
        name = self._cipher.name(digest)
        # An old one may be encrypted between the first two looks.
        for each in (name, digest, name):
            if await self._get(each, file):
                return
        raise NotFound(f"the object store has lost {digest}; if that is code, deploy again")

    async def delete(self, digest: str) -> None:
        await self._delete(self._cipher.name(digest))
        await self._delete(digest)

    async def digests(self) -> set[str]:
        return {self._cipher.digest(name) or name for name in await self._names()}

    async def encrypt_old(self, scratch: Path) -> None:
        """Replace the blobs in plain text, one at a time. `scratch` is a folder with room."""
        while True:
            try:
                for digest in filter(_PLAIN_NAME.fullmatch, await self._names()):
                    await self._encrypt(digest, scratch)
                return
            except (Unavailable, OSError) as error:
                events.warning("bus_failed", f"older blobs are not yet encrypted: {error}")
            await asyncio.sleep(ENCRYPT_AGAIN_S)

    async def _encrypt(self, digest: str, scratch: Path) -> None:
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            if not await self._get(digest, file := Path(folder, digest)):
                return
            with file.open("rb") as opened:
                found = await asyncio.to_thread(hashlib.file_digest, opened, "sha256")
            # A damaged one must not stand in the way of a whole one.
            if found.hexdigest() == digest:
                await self.put(digest, file)
                await self._delete(digest)

    async def _get(self, name: str, file: Path) -> bool:
        async def work(store: ObjectStore) -> bool:
            try:
                info = await store.get_info(name)
                with file.open("wb") as opened:
                    nonce = _NONCE.fullmatch(info.description or "")
                    sink = (
                        self._cipher.through(opened, bytes.fromhex(nonce[0])) if nonce else opened
                    )
                    got = await asyncio.wait_for(store.get(name, sink), _timeout_s(info.size or 0))
            except (NotFoundError, ObjectDeletedError):
                return False
            if got.info is not None and got.info.description != info.description:
                # It was stored anew meanwhile, with another nonce.
                raise DigestMismatchError
            return True

        return await self._patiently(work)

    async def _delete(self, name: str) -> None:
        async def work(store: ObjectStore) -> None:
            with suppress(NotFoundError):
                await store.delete(name)
            with suppress(NotFoundError):
                await self._delete_marker(name)

        await self._patiently(work)

    async def _delete_marker(self, name: str) -> None:
        """Delete what NATS leaves of a deleted object, or its block of the disk is never freed."""
        js, bucket = self._connection.js, self._connection.name("blobs")
        subject = f"$O.{bucket}.M.{base64.urlsafe_b64encode(name.encode()).decode()}"
        last = await js.get_last_msg(f"OBJ_{bucket}", subject)
        # It may have been stored anew meanwhile.
        if last.seq and json.loads(last.data or "{}").get("deleted"):
            await js.delete_msg(f"OBJ_{bucket}", last.seq)

    async def _names(self) -> set[str]:
        async def work(store: ObjectStore) -> set[str]:
            with suppress(NotFoundError):
                listing = await asyncio.wait_for(store.list(ignore_deletes=True), PATIENCE_S)
                return {each.name for each in listing}
            return set()

        return await self._patiently(work)

    async def _patiently(self, work: Callable[[ObjectStore], Awaitable[T]]) -> T:
        loop, deadline_s = asyncio.get_running_loop(), None
        while True:
            try:
                name = self._connection.name("blobs")
                self._store = self._store or await self._connection.js.object_store(name)
                return await work(self._store)
            except TROUBLE as error:
                deadline_s = deadline_s or loop.time() + PATIENCE_S
                if loop.time() > deadline_s:
                    raise Unavailable(f"JetStream's object store fails: {error}") from None
                await asyncio.sleep(RETRY_S)


def _timeout_s(size_bytes: int) -> float:
    return LEAST_TIMEOUT_S + size_bytes / SLOWEST_BYTES_PER_S
