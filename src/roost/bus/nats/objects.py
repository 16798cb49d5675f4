"""Blobs in JetStream's object store, where they outlast any controller."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from nats.js.errors import NotFoundError, ObjectDeletedError
from nats.js.object_store import ObjectStore

from roost.bus.nats.connection import RETRY_S, TROUBLE, Connection
from roost.model.errors import NotFound, Unavailable
from roost.model.limits import MB

T = TypeVar("T")

# Longer than an election.
PATIENCE_S = 20.0
# A transfer that is slower than this has hung, as when its server died halfway.
SLOWEST_BYTES_PER_S = 2 * MB
LEAST_TIMEOUT_S = 5.0


class Objects:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._store: ObjectStore | None = None

    async def put(self, digest: str, file: Path) -> None:
        async def work(store: ObjectStore) -> None:
            with suppress(NotFoundError):
                await store.get_info(digest)
                return
            with file.open("rb") as opened:
                await asyncio.wait_for(store.put(digest, opened), _timeout_s(file.stat().st_size))

        await self._patiently(work)

    async def get(self, digest: str, file: Path) -> None:
        async def work(store: ObjectStore) -> None:
            try:
                size_bytes = (await store.get_info(digest)).size or 0
            except (NotFoundError, ObjectDeletedError):
                raise NotFound(
                    f"the object store has lost {digest}; if that is code, deploy again"
                ) from None
            with file.open("wb") as opened:
                await asyncio.wait_for(store.get(digest, opened), _timeout_s(size_bytes))

        await self._patiently(work)

    async def delete(self, digest: str) -> None:
        async def work(store: ObjectStore) -> None:
            with suppress(NotFoundError):
                await store.delete(digest)

        await self._patiently(work)

    async def digests(self) -> set[str]:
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
