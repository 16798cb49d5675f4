"""Brings the blobs that a store refers to into a new place, or refuses to start without them."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from functools import partial

from roost.bus.tasks import end_tasks
from roost.model import events
from roost.model.errors import DiskFull, InvalidInput, NotFound, Unavailable
from roost.records.entities import BlobPlace
from roost.server.settings import Settings
from roost.store.blobs.files import Blobs, OwnedRemote, storing
from roost.store.blobs.outages import through_outages
from roost.store.sql import Store

BLOBS_AT_ONCE = 8
PATIENCE_S = 30.0


async def gather_blobs(
    settings: Settings,
    store: Store,
    blobs: Blobs,
    place: BlobPlace | None,
    target: OwnedRemote | None,
    sources: Sequence[OwnedRemote],
) -> set[str]:
    """Get what the target lacks into the local folder, and return its digests.

    `place` is where the blobs were. Raises InvalidInput if some are in none of the sources.
    """
    versions, _ = await store.load_versions()
    wanted = await store.referenced_blobs() | {v.code.archive for v in versions if v.code.archive}
    if target is not None:
        wanted -= await target.digests()
    was_in = f"{place.url}/{place.folder}" if place and place.url else None
    if wanted:
        events.warning(
            "blobs_moving", f"they were in {was_in}" if was_in else "", count=len(wanted)
        )
    missing, why = {each for each in wanted if not blobs.path(each).exists()}, ""
    for source in sources:
        try:
            there = missing & await source.digests() if missing else set()
            await _for_each(there, partial(_download, blobs, source))
        except DiskFull:
            raise
        except Unavailable as error:
            why = f" ({error})"
        missing = {each for each in missing if not blobs.path(each).exists()}
    if missing and not settings.accept_lost_blobs:
        raise InvalidInput(
            f"{len(missing):,} of the blobs that the store refers to are not found with this "
            f"--blobs, such as {min(missing)}. They were in {was_in or 'another folder or in NATS'}"
            f"{why}. Start as before, or copy them into {blobs.incoming.parent}. If they are lost "
            "for good, give --accept-lost-blobs"
        )
    if missing:
        events.error("blobs_lost", count=len(missing))
    return wanted - missing


async def upload_blobs(blobs: Blobs, digests: Collection[str]) -> None:
    await _for_each(digests, blobs.share)


async def _download(blobs: Blobs, source: OwnedRemote, digest: str) -> None:
    file = blobs.incoming / f"moved-{digest}"
    with suppress(NotFound), storing():
        await source.get(digest, file)
        # One that is damaged gets another name, and so stays missing.
        await asyncio.to_thread(blobs.adopt, file)


async def _for_each(digests: Collection[str], move: Callable[[str], Awaitable[None]]) -> None:
    left = iter(digests)

    async def move_some() -> None:
        for digest in left:
            await through_outages(partial(move, digest), PATIENCE_S)

    tasks = [asyncio.create_task(move_some()) for _ in range(BLOBS_AT_ONCE)]
    try:
        await asyncio.gather(*tasks)
    finally:
        await end_tasks(tasks)
