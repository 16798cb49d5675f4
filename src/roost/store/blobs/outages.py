"""A remote blob store whose outages are watched for, and waited out."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Protocol, TypeVar, runtime_checkable

from roost.model.errors import Unavailable
from roost.store.blobs.files import Remote

T = TypeVar("T")

RETRY_S = 0.5


class BlobOutage(Unavailable):
    """The remote blob store is failing. What was asked of it can be asked again."""


@runtime_checkable
class WatchedRemote(Remote, Protocol):
    """A remote that raises BlobOutage while it fails. Cancelling `put` does not end the upload."""

    @property
    def trouble(self) -> str | None:
        """What is wrong with the remote, in words that anyone may read, or None."""


async def through_outages(work: Callable[[], Awaitable[T]], patience_s: float = float("inf")) -> T:
    """Repeat the work while it raises BlobOutage, for up to `patience_s`."""
    deadline_s = time.monotonic() + patience_s
    while True:
        try:
            return await work()
        except BlobOutage:
            if time.monotonic() > deadline_s:
                raise
        await asyncio.sleep(RETRY_S)
