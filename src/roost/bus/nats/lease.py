"""Which controller leads: one key, which JetStream lets expire unless its holder renews it.

The lease only chooses. What keeps a deposed controller from doing harm is the store's epoch, so a
leader that cannot reach NATS need not guess when its lease has run out.
"""

import asyncio
from contextlib import suppress

import msgspec
from nats.js.errors import KeyNotFoundError, KeyWrongLastSequenceError
from nats.js.kv import KeyValue

from roost.bus.nats.connection import TROUBLE, Connection
from roost.bus.nats.frames import Seal
from roost.bus.releases import FIRST_LINK_VERSION, FIRST_RELEASE, mismatch
from roost.model.errors import InvalidInput

LOOK_EVERY_S = 0.5
# After an outage of NATS the lease has expired through no fault of its holder, who gets first go.
DEFERENCE_LOOKS = 5

_KEY = "leader"


class Holder(msgspec.Struct, frozen=True):
    # The same for every run of a server on one home, of which there is one at a time.
    home: str
    instance: str
    url: str
    link_version: int = FIRST_LINK_VERSION
    release: str = FIRST_RELEASE


class Lease:
    def __init__(self, connection: Connection, seal: Seal, own: Holder) -> None:
        # The controller that was last seen to hold the lease.
        self.holder: Holder | None = None
        self._connection = connection
        self._seal = seal
        self._own = own
        self._value = seal.close(msgspec.json.encode(own), _KEY)
        self._revision = 0
        self._has_led = False
        self._bucket: KeyValue | None = None

    async def acquire(self) -> None:
        """Wait for the lease. Raises InvalidInput if a controller of another link version leads."""
        deference, first_revisions = 0, dict[Holder, int | None]()
        while True:
            try:
                revision = await self._look()
                holder = self.holder
                # Only a renewal shows that it lives: an upgrade may have just killed it.
                if (
                    holder is not None
                    and holder.link_version != self._own.link_version
                    and first_revisions.setdefault(holder, revision) != revision
                ):
                    leader = f"the leader at {holder.url}"
                    raise InvalidInput(mismatch("this controller", leader, holder.release))
                deference -= 1
                predecessor = self.holder and self.holder.home == self._own.home
                if (self.holder is None and deference <= 0) or (predecessor and not self._has_led):
                    await self._write(revision)
                    return
            except KeyWrongLastSequenceError:
                continue
            except TROUBLE:
                deference = DEFERENCE_LOOKS
            await asyncio.sleep(LOOK_EVERY_S)

    async def hold(self) -> None:
        """Keep renewing the lease, and return once another controller has it."""
        while True:
            await asyncio.sleep(LOOK_EVERY_S)
            with suppress(*TROUBLE):
                try:
                    await self._write(self._revision)
                except KeyWrongLastSequenceError:
                    # It has expired, or a renewal went through whose reply was lost.
                    revision = await self._look()
                    if self.holder not in (None, self._own):
                        return
                    await self._write(revision)

    async def release(self) -> None:
        with suppress(*TROUBLE):
            revision = await self._look()
            if self.holder == self._own:
                self.holder = None
                await (await self._open()).delete(_KEY, last=revision)

    async def _look(self) -> int | None:
        try:
            entry = await (await self._open()).get(_KEY)
        except KeyNotFoundError:
            self.holder = None
            return None
        value = self._seal.open(entry.value or b"", _KEY)
        self.holder = msgspec.json.decode(value, type=Holder) if value else None
        return entry.revision

    async def _write(self, revision: int | None) -> None:
        bucket = await self._open()
        if revision is None:
            self._revision = await bucket.create(_KEY, self._value)
        else:
            self._revision = await bucket.update(_KEY, self._value, revision)
        self.holder, self._has_led = self._own, True

    async def _open(self) -> KeyValue:
        name = self._connection.name("lease")
        self._bucket = self._bucket or await self._connection.js.key_value(name)
        return self._bucket
