"""A store's blobs as the objects of one folder in S3, named by their digests."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from roost.bus.tasks import end_tasks
from roost.model.errors import NotFound
from roost.store.blobs.files import storing
from roost.store.blobs.outages import RETRY_S
from roost.store.blobs.s3.bucket import PART_BYTES, PARTS_AT_ONCE, Bucket
from roost.store.blobs.s3.failures import S3Failure
from roost.store.blobs.s3.watch import Watch

T = TypeVar("T")

# How long a request waits once S3 is known to fail. A slow S3 is waited for without limit.
# It is less than the SDK gives a controller to answer, and an upload goes on meanwhile.
PATIENCE_S = 3.0
# Longer, since a download that is given up must start again.
PART_PATIENCE_S = 20.0
# Blobs of several parts have a limit of their own, so that small ones never wait behind them.
MAX_LARGE_TRANSFERS, MAX_SMALL_TRANSFERS = 4, 16
# Sweeps ask for the list several times a minute, and S3 charges for each thousand names.
LIST_EVERY_S = 600.0


class S3Objects:
    def __init__(self, bucket: Bucket, folder: str, watch: Watch) -> None:
        self._bucket = bucket
        self._folder = folder
        self._watch = watch
        self._large = asyncio.Semaphore(MAX_LARGE_TRANSFERS)
        self._small = asyncio.Semaphore(MAX_SMALL_TRANSFERS)
        # By digest. A blob is never stored and deleted at once.
        self._uploads: dict[str, asyncio.Task[None]] = {}
        self._deletions: dict[str, asyncio.Task[None]] = {}
        # The last list, with this server's changes since.
        self._known: set[str] = set()
        self._list_due_s, self._listed_doubts = 0.0, 0

    @property
    def trouble(self) -> str | None:
        return self._watch.trouble

    async def put(self, digest: str, file: Path) -> None:
        async def join_upload() -> None:
            upload = _started(self._uploads, digest, partial(self._upload, digest, file))
            while not upload.done():
                # No record refers to the file yet, so only its age keeps it from being collected.
                with suppress(OSError):
                    os.utime(file)
                await asyncio.wait([upload], timeout=1.0)
            upload.result()

        await self._patiently(join_upload, PATIENCE_S)

    async def get(self, digest: str, file: Path) -> None:
        """Download a blob into a file. The caller checks the digest."""
        name = f"{self._folder}/{digest}"
        size_bytes = await self._patiently(partial(self._size_bytes, name), PATIENCE_S)
        if size_bytes is None:
            self._known.discard(digest)
            raise NotFound(f"S3 does not have the blob {digest}; if that is code, deploy again")
        starts = iter(range(0, size_bytes, PART_BYTES))

        async def copy_parts(fd: int) -> None:
            for start in starts:
                span = range(start, min(start + PART_BYTES, size_bytes))
                read = partial(self._bucket.read, name, span)
                data = await self._patiently(read, PART_PATIENCE_S)
                # The thread has a descriptor of its own, since it may outlast this task.
                await asyncio.shield(asyncio.to_thread(_write_and_close, os.dup(fd), data, start))

        async with self._room_for(size_bytes):
            with file.open("wb") as opened:
                copies = [
                    asyncio.create_task(copy_parts(opened.fileno())) for _ in range(PARTS_AT_ONCE)
                ]
                try:
                    await asyncio.gather(*copies)
                finally:
                    await end_tasks(copies)

    async def delete(self, digest: str) -> None:
        self._refuse_while_failing()
        if self._watch.may_delete and digest not in self._uploads:
            await asyncio.shield(_started(self._deletions, digest, partial(self._delete, digest)))

    async def digests(self) -> set[str]:
        """The blobs in the folder. Changes made by others show within LIST_EVERY_S."""
        self._refuse_while_failing()
        doubts = self._watch.doubts
        if time.monotonic() > self._list_due_s or doubts != self._listed_doubts:
            self._known = await self._patiently(partial(self._bucket.names, self._folder), 0.0)
            self._list_due_s, self._listed_doubts = time.monotonic() + LIST_EVERY_S, doubts
        return set(self._known)

    async def close(self) -> None:
        await end_tasks([*self._uploads.values(), *self._deletions.values()])

    async def _upload(self, digest: str, file: Path) -> None:
        if (deletion := self._deletions.get(digest)) is not None:
            await asyncio.wait([deletion])
        with storing():
            name, size_bytes = f"{self._folder}/{digest}", file.stat().st_size
        if await self._bucket.size_bytes(name) != size_bytes:
            async with self._room_for(size_bytes):
                await self._bucket.upload(name, file, size_bytes)
        self._known.add(digest)

    async def _delete(self, digest: str) -> None:
        # Its failure is not an outage: a bucket may forbid deleting, and still keep every blob.
        await self._bucket.delete(f"{self._folder}/{digest}")
        self._known.discard(digest)

    async def _size_bytes(self, name: str) -> int | None:
        if (size_bytes := await self._bucket.size_bytes(name)) is not None:
            return size_bytes
        # Only the reply to a read tells a missing bucket, which is an outage, from a missing blob.
        is_there = await self._bucket.read_text(name) is not None
        return await self._bucket.size_bytes(name) if is_there else None

    def _room_for(self, size_bytes: int) -> asyncio.Semaphore:
        return self._large if size_bytes > PART_BYTES else self._small

    def _refuse_while_failing(self) -> None:
        if self._watch.failure is not None:
            raise S3Failure(self._watch.failure.cause)

    async def _patiently(self, work: Callable[[], Awaitable[T]], patience_s: float) -> T:
        """Repeat the work until it succeeds, or until S3 is failing and the patience is over."""

        async def keep_trying() -> T:
            while True:
                with suppress(S3Failure), self._watch.noting_failure():
                    return await work()
                await asyncio.sleep(RETRY_S)

        deadline_s, trying = time.monotonic() + patience_s, asyncio.create_task(keep_trying())
        try:
            while not (await asyncio.wait([trying], timeout=RETRY_S))[0]:
                if time.monotonic() > deadline_s:
                    self._refuse_while_failing()
            return trying.result()
        finally:
            await end_tasks([trying])


def _started(
    tasks: dict[str, asyncio.Task[None]], digest: str, work: Callable[[], Coroutine[Any, Any, None]]
) -> asyncio.Task[None]:
    """The task that is under way for the digest, or else a new one."""

    def forget(task: asyncio.Task[None]) -> None:
        del tasks[digest]
        # All who waited for it may have left.
        if not task.cancelled():
            task.exception()

    if digest not in tasks:
        tasks[digest] = asyncio.create_task(work())
        tasks[digest].add_done_callback(forget)
    return tasks[digest]


def _write_and_close(fd: int, data: memoryview, offset: int) -> None:
    try:
        while data:
            written_bytes = os.pwrite(fd, data, offset)
            data, offset = data[written_bytes:], offset + written_bytes
    finally:
        os.close(fd)
