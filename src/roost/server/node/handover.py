"""Carries the outcomes that a stopping node could not deliver over to its next start.

That start first finishes the earlier run's stop, under that run's name, and only then takes calls.
"""

from pathlib import Path

import msgspec
from msgspec.structs import replace

from roost.bus.ledger import Handover
from roost.bus.messages import Outcome, Progress
from roost.bus.nats.connection import Connection
from roost.bus.nats.frames import Seal
from roost.bus.nats.spoke import Spoke
from roost.host.files import write_private
from roost.model import events
from roost.model.calls import Failure
from roost.model.errors import RoostError
from roost.model.nodes import NodeInfo
from roost.store.blobs.cache import BlobCache
from roost.wire.cluster.tickets import LINK_VERSION

# A controller has just answered the node, so this is reached only if the cluster fails again.
DELIVERY_S = 60.0

# The file holds the link's messages, so it opens only for the same version of the link.
_PURPOSE = f"handover {LINK_VERSION}"


class HandoverFile:
    """The file of undelivered outcomes. They hold results, so the node's key encrypts it."""

    def __init__(self, file: Path, key: bytes) -> None:
        self._file = file
        self._key = key

    def save(self, handover: Handover | None) -> None:
        if handover is None:
            return
        data = Seal(self._key).close(msgspec.msgpack.encode(handover), _PURPOSE)
        try:
            write_private(self._file, data, sync=True)
        except OSError as error:
            events.error("outcomes_lost", f"they cannot be kept: {error.strerror}")
        else:
            events.warning("outcomes_kept", "no controller took them; start this node again")

    async def deliver(self, connection: Connection, info: NodeInfo, blobs: BlobCache) -> None:
        """Pass on what the last stop kept, if anything. Cancelling leaves it for the next start."""
        if not self._file.exists():
            return
        if (data := Seal(self._key).open(self._file.read_bytes(), _PURPOSE)) is None:
            events.error("outcomes_lost", "they were kept for another cluster or release")
        else:
            handover = msgspec.msgpack.decode(data, type=Handover)
            for _, message in handover.unconfirmed:
                if isinstance(message, Progress):
                    message.outcomes[:] = [await _uploaded(o, blobs) for o in message.outcomes]
            await _send(Spoke(connection, info, self._key, handover), info.name)
        self._file.unlink()


async def _uploaded(outcome: Outcome, blobs: BlobCache) -> Outcome:
    """Upload an outcome's large result, and return the outcome, as a failure if that failed."""
    # One that has left the cache was uploaded before the stop.
    if outcome.value and (digest := outcome.value.blob) and blobs.is_here(digest):
        try:
            await blobs.share_and_discard(digest)
        except RoostError as error:
            return replace(outcome, value=None, failure=Failure("bad_result", str(error)))
    return outcome


async def _send(spoke: Spoke, name: str) -> None:
    # Taken now, so that it gives back any call that is sent here meanwhile.
    farewell = spoke.farewell()
    spoke.attach_node(name, lambda _: None)
    try:
        await spoke.flush(DELIVERY_S)
    finally:
        await spoke.close(farewell)
