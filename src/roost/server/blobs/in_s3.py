"""A leader's blobs in S3: it finds the store's folder, fills it if it is new, and watches it."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from roost.bus.supervision import repeat
from roost.bus.tasks import end_tasks
from roost.model.s3_address import parse_address
from roost.records.entities import BlobPlace
from roost.server.blobs.moving import gather_blobs, upload_blobs
from roost.server.parts import open_blobs
from roost.server.settings import Settings
from roost.store.blobs.files import Blobs, OwnedRemote
from roost.store.blobs.s3.bucket import Bucket
from roost.store.blobs.s3.failures import S3Failure
from roost.store.blobs.s3.objects import S3Objects
from roost.store.blobs.s3.ownership import Ownership
from roost.store.blobs.s3.watch import LOOK_AGAIN_S, Watch
from roost.store.sql import Store


@asynccontextmanager
async def blobs_in_s3(
    settings: Settings,
    store: Store,
    bucket: Bucket,
    recorded: BlobPlace | None,
    jetstream: OwnedRemote | None,
) -> AsyncIterator[Blobs]:
    place = recorded or BlobPlace(None, secrets.token_hex(8))
    ownership = Ownership(store, bucket, place)
    is_settled = await _is_settled(ownership, bucket, place)
    watch = Watch(ownership)
    objects = S3Objects(bucket, ownership.folder, watch)
    blobs = open_blobs(settings, objects)
    async with AsyncExitStack() as stack:
        stack.push_async_callback(objects.close)
        if not is_settled:
            sources = [jetstream] if jetstream and place.url is None else []
            if (former := parse_address(place.url)) is not None:
                sources.append(S3Objects(bucket.at(former), place.folder, Watch(ownership)))
            digests = await gather_blobs(settings, store, blobs, place, objects, sources)
            # Only now, since a folder with the mark is taken to have lost nothing.
            await watch.look()
        watching = asyncio.create_task(
            repeat("server", "watching S3", watch.look_if_due, LOOK_AGAIN_S)
        )
        stack.push_async_callback(end_tasks, [watching])
        if not is_settled:
            await upload_blobs(blobs, digests)
            await ownership.record()
        yield blobs


async def _is_settled(ownership: Ownership, bucket: Bucket, place: BlobPlace) -> bool:
    """Find the store's folder, and say whether its blobs are there already."""
    is_same_url = place.url == bucket.address.url
    try:
        is_marked = await ownership.find_folder()
    except S3Failure:
        # A standby takes over also while S3 is out, since most calls need no blob.
        if is_same_url and ownership.folder == place.folder:
            return True
        raise
    return is_marked and is_same_url and ownership.folder == place.folder
