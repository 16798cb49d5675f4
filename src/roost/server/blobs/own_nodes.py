"""The blobs as a single server's own nodes use them: a call waits while S3 is out."""

import asyncio
from functools import partial
from pathlib import Path

from roost.bus.tasks import first_of
from roost.model.errors import Stopping
from roost.model.shares import BEST_EFFORT, Claim
from roost.store.blobs.files import Blobs
from roost.store.blobs.mirror import BlobMirror
from roost.store.blobs.outages import through_outages


def for_own_nodes(blobs: Blobs, stopping: asyncio.Event) -> Blobs:
    return _PatientBlobs(blobs, stopping) if isinstance(blobs, BlobMirror) else blobs


class _PatientBlobs(BlobMirror):
    """The controller's blobs, with the same folder, lock and claims, that raise no BlobOutage."""

    def __init__(self, blobs: Blobs, stopping: asyncio.Event) -> None:
        vars(self).update(vars(blobs))
        self._stopping = stopping

    async def share(self, digest: str, claim: Claim = BEST_EFFORT) -> None:
        # At a stop the local file has to do, and the next start's first sweep uploads it.
        sharing = through_outages(partial(super().share, digest, claim))
        await first_of(sharing, self._stopping.wait())

    async def fetch(self, digest: str, claim: Claim = BEST_EFFORT) -> Path:
        if not self.is_here(digest):
            fetching = through_outages(partial(super().fetch, digest, claim))
            await first_of(fetching, self._stopping.wait())
            if self._stopping.is_set():
                raise Stopping
        return self.path(digest)
