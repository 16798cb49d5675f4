"""A controller's settings, store and blobs, from what `roost serve` was told."""

from dataclasses import replace
from pathlib import Path

import msgspec

from roost.controller.settings import ControllerSettings
from roost.model.errors import InvalidInput
from roost.policy.nodes.scoring import parse_policy
from roost.policy.warmth.choice import parse_warmth
from roost.server.process import need_cluster_extra
from roost.server.settings import Settings
from roost.server.versioned_json import read_versioned, write_versioned
from roost.store.blobs.files import Blobs, Remote
from roost.store.blobs.mirror import BlobMirror
from roost.store.sql import Store
from roost.store.sqlite.store import SqliteStore

RETENTION_FORMAT = 1


class _Retention(msgspec.Struct):
    retention_days: float
    max_records: int
    max_store_gb: float
    store_elsewhere: bool = False
    format: int = RETENTION_FORMAT


def share_retention(settings: Settings) -> Settings:
    """Save `roost serve`'s limits on records, or give the saved ones to an embedded server."""
    file = Path(settings.home, "retention.json")
    if not settings.embedded:
        limits = settings.retention_days, settings.max_records, settings.max_store_gb
        elsewhere = settings.store is not None or settings.blobs is not None
        write_versioned(file, _Retention(*limits, elsewhere))
        return settings
    kept = read_versioned(file, _Retention, RETENTION_FORMAT, "`roost serve` writes it afresh")
    if kept is None:
        return settings
    if kept.store_elsewhere:
        # It would show an empty store, and keep a new secret where no server looks.
        raise InvalidInput(
            f"the server of {settings.home} has --store or --blobs, and is not running; "
            "start it, or set another ROOST_HOME"
        )
    return replace(
        settings,
        retention_days=kept.retention_days,
        max_records=kept.max_records,
        max_store_gb=kept.max_store_gb,
    )


def controller_settings(settings: Settings) -> ControllerSettings:
    return ControllerSettings(
        policy=parse_policy(settings.node_policy),
        warmth=parse_warmth(settings.warmth),
        keep_alive_s=settings.keep_alive_s,
        minute_s=settings.minute_s,
        max_queue=settings.max_queue,
        max_queue_total=max(ControllerSettings.max_queue_total, settings.max_queue),
        retention_s=settings.retention_days * 86400,
        max_records=settings.max_records,
        max_store_bytes=int(settings.max_store_gb * 2**30),
        fsync=settings.fsync,
        seed=settings.seed,
        embedded=settings.embedded,
        web_domain=settings.web_domain and settings.web_domain.lower(),
    )


async def open_store(settings: Settings) -> Store:
    if settings.store is None:
        return SqliteStore(Path(settings.home, "roost.db"))
    need_cluster_extra("--store", "psycopg")
    from roost.store.postgres.store import open_postgres

    # Without a bus there is no lease by which two servers could take turns.
    return await open_postgres(settings.store, alone=settings.bus is None)


def open_blobs(settings: Settings, remote: Remote | None = None) -> Blobs:
    folder = Path(settings.blobs_folder or Path(settings.home, "blobs")).absolute()
    try:
        return (BlobMirror if settings.s3 else Blobs)(folder, durable=True, remote=remote)
    except OSError as error:
        raise InvalidInput(f"cannot keep blobs in {folder}: {error.strerror}") from None
