"""The streams and buckets that one cluster keeps in JetStream, and making those that are missing.

JetStream reserves a stream's whole `max_bytes` when the stream is made, and tells no client how
much room its servers have. So everything is first made small, and the streams of frames then grow
as far as NATS lets them.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from nats.js.api import KeyValueConfig, ObjectStoreConfig, StreamConfig
from nats.js.errors import APIError, NotFoundError, ServiceUnavailableError

from roost.bus.nats.connection import RETRY_S, TROUBLE, Connection, cause_of
from roost.model.errors import InvalidInput, Unavailable
from roost.model.limits import KB, MB

SET_UP_S = 30.0
REPLICAS = 3
# Whoever has not read a frame by then starts a new session anyway.
FRAME_KEPT_S = 30.0
# The sizes that a stream of frames grows through. A reader that lags by more starts a new session.
STREAM_BYTES = (32 * MB, 128 * MB, 512 * MB)
# Room for the keys of the most members that a cluster may have, several times over.
BUCKET_BYTES = 4 * MB
LEASE_S = 5.0
MEMBER_S = 7.0

# No node can have this name.
_NOBODY = "~"
# More than a block of a disk, so that storing it takes a new one.
_PROBE = bytes(8 * KB)

# JetStream's error codes.
_NO_PEERS = 10005
_NOT_ENABLED_FOR_ACCOUNT = 10039
_NOT_CLUSTERED = 10074
_MAX_BYTES_REQUIRED = 10113
# The account's resources; the servers'; streams; storage; no tier for the replicas; stream size.
_OVER_A_LIMIT = (10002, 10023, 10027, 10047, 10120, 10122)


async def set_up(connection: Connection, *, with_blobs: bool) -> None:
    """Make whatever is missing, waiting for a JetStream that is still starting."""
    cause = "no answer"
    with suppress(TimeoutError):
        async with asyncio.timeout(SET_UP_S):
            while True:
                try:
                    return await make_missing(connection, with_blobs=with_blobs)
                except TROUBLE as error:
                    cause = cause_of(error)
                    await asyncio.sleep(RETRY_S)
    raise Unavailable(f"JetStream is not ready: {cause}")


async def make_missing(connection: Connection, *, with_blobs: bool) -> None:
    """Create the missing streams. Raises InvalidInput if NATS's settings do not allow it."""
    try:
        await _make_missing(connection, with_blobs)
    except APIError as error:
        if (reason := _refusal(error, with_blobs)) is not None:
            raise InvalidInput(reason) from None
        raise


async def probe(connection: Connection) -> None:
    """Have both streams of frames store a message. Raises one of TROUBLE if either does not."""
    for direction in ("up", "down"):
        await connection.js.publish(connection.subject(direction, _NOBODY), _PROBE)


async def _make_missing(connection: Connection, with_blobs: bool) -> None:
    js, name = connection.js, connection.name

    async def bucket(what: str, ttl_s: float, replicas: int) -> None:
        config = KeyValueConfig(name(what), ttl=ttl_s, max_bytes=BUCKET_BYTES, replicas=replicas)
        await js.create_key_value(config)

    async def blobs(replicas: int) -> None:
        config = ObjectStoreConfig(name("blobs"), replicas=replicas)
        await js.create_object_store(name("blobs"), config)

    async def frames(direction: str, replicas: int) -> None:
        config = StreamConfig(
            name(direction), subjects=[connection.subject(direction, "*")],
            max_age=FRAME_KEPT_S, max_bytes=STREAM_BYTES[0], num_replicas=replicas,
        )  # fmt: skip
        await js.add_stream(config)

    makers: dict[str, Callable[[int], Awaitable[None]]] = {
        f"KV_{name('lease')}": partial(bucket, "lease", LEASE_S),
        f"KV_{name('members')}": partial(bucket, "members", MEMBER_S),
        **({f"OBJ_{name('blobs')}": blobs} if with_blobs else {}),
        name("up"): partial(frames, "up"),
        name("down"): partial(frames, "down"),
    }
    for stream, make in makers.items():
        try:
            await js.stream_info(stream)
        except NotFoundError:
            await _replicated(make)
    await _grow(connection)


async def _grow(connection: Connection) -> None:
    """Enlarge both streams of frames step by step, until NATS refuses."""
    js = connection.js
    configs = [(await js.stream_info(connection.name(each))).config for each in ("up", "down")]
    with suppress(APIError):
        for size_bytes in STREAM_BYTES:
            for config in configs:
                if (config.max_bytes or 0) < size_bytes:
                    await js.update_stream(replace(config, max_bytes=size_bytes))


async def _replicated(make: Callable[[int], Awaitable[None]]) -> None:
    try:
        await make(REPLICAS)
    except APIError as error:
        if error.err_code != _NOT_CLUSTERED:
            raise
        await make(1)


def _refusal(error: APIError, with_blobs: bool) -> str | None:
    """Say what to change in NATS's settings, or None if the error may pass by itself."""
    code, said = error.err_code, error.description or ""
    # With no code, it is the client's word for a request that nobody listens to.
    if isinstance(error, ServiceUnavailableError) and code is None:
        return "NATS has no JetStream; start it with -js"
    if code == _NOT_ENABLED_FOR_ACCOUNT:
        return "the NATS account of --bus has no JetStream; give it `jetstream: enabled`"
    if code == _MAX_BYTES_REQUIRED:
        return (
            "the NATS account has max_bytes_required, which the object store for code and large "
            "values cannot meet; lift that, or give --blobs"
        )
    if code in _OVER_A_LIMIT or (code == _NO_PEERS and "insufficient storage" in said):
        stream_mb = STREAM_BYTES[0] // MB
        total_mb = 2 * stream_mb + 2 * BUCKET_BYTES // MB
        return (
            f"JetStream has no room for Roost ({said}). It needs {4 + with_blobs} streams of up to "
            f"{stream_mb} MB, and {total_mb} MB of file storage for each replica"
            f"{', plus room for code and large values' if with_blobs else ''}; raise NATS's "
            "max_file_store, or the limits of the account"
        )
    return None
