"""Opens the blobs where `--blobs` says, and moves them first if they come from or go to S3."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from roost.model.errors import InvalidInput
from roost.records.calls import Batch
from roost.records.entities import BlobPlace
from roost.server.blobs.moving import gather_blobs, upload_blobs
from roost.server.parts import open_blobs
from roost.server.process import need_cluster_extra
from roost.server.settings import Settings
from roost.store.blobs.files import Blobs, OwnedRemote
from roost.store.sql import Store

if TYPE_CHECKING:
    from roost.store.blobs.s3.bucket import Bucket


async def open_bucket(settings: Settings) -> "Bucket | None":
    """The bucket that `--blobs` names, if any, once it has been seen to work."""
    if (address := settings.s3) is None:
        return None
    need_cluster_extra("--blobs s3://…", "obstore")
    from roost.store.blobs.s3.bucket import Bucket

    bucket = Bucket(address, settings.s3_keys)
    await bucket.check()
    return bucket


@asynccontextmanager
async def leaders_blobs(
    settings: Settings, store: Store, bucket: "Bucket | None", jetstream: OwnedRemote | None = None
) -> AsyncIterator[Blobs]:
    """The blobs of a controller that has taken the store over.

    `jetstream` is the object store in which they are without `--blobs`, if there can be one.
    """
    place = await _recorded_place(store)
    if bucket is not None:
        from roost.server.blobs.in_s3 import blobs_in_s3

        async with blobs_in_s3(settings, store, bucket, place, jetstream) as blobs:
            yield blobs
        return
    remote = jetstream if settings.blobs_in_bus else None
    blobs = open_blobs(settings, remote)
    if place is not None and place.url is not None:
        await upload_blobs(blobs, await gather_blobs(settings, store, blobs, place, remote, []))
        await store.write(Batch(entities=[replace(place, url=None)]))
    yield blobs


async def check_standby(settings: Settings, store: Store) -> None:
    """Refuse a standby that would look for the blobs elsewhere than in the leader's bucket."""
    place, own = await _recorded_place(store), settings.s3
    if place is not None and place.url not in (None, own and own.url):
        raise InvalidInput(
            f"this cluster's blobs are in {place.url}; give every controller that as --blobs, or "
            "stop them all before changing it"
        )


async def _recorded_place(store: Store) -> BlobPlace | None:
    return next(iter(await store.load_entities(BlobPlace)), None)
