"""The payloads of functions with `keep_payloads=False`, between a call's end and their deletion."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable

from roost.controller.live import LiveCall
from roost.model.calls import Payload
from roost.model.limits import MB
from roost.policy.allotment import Allotment
from roost.store.blobs import Blobs
from roost.store.records import Store, StoredCall

# A caller that did not wait has this long to fetch the result.
HELD_S = 60.0
# Past its part of either, a tenant's own oldest results make room.
MAX_HELD_BYTES = 256 * MB
MAX_HELD_RESULTS = 100_000


class Unkept:
    def __init__(self, store: Store, blobs: Blobs) -> None:
        self._store = store
        self._blobs = blobs
        # By tenant and call, oldest first: when it expires, and the result.
        self._held: dict[str, OrderedDict[int, tuple[float, Payload]]] = {}
        self._bytes, self._results = Allotment(MAX_HELD_BYTES), Allotment(MAX_HELD_RESULTS)
        # Blobs to delete, unless someone has stored the same bytes since the time given.
        self._doomed: dict[str, float] = {}

    def hold(self, call: LiveCall) -> None:
        self.drop_arguments(call)
        if (value := call.stored.value) is None:
            return
        tenant, size_bytes = call.record.namespace, len(value.data)
        held = self._held.setdefault(tenant, OrderedDict())
        while held and (size_bytes > self._bytes.room(tenant) or not self._results.room(tenant)):
            self._drop_oldest(tenant)
        held[call.record.id] = (time.monotonic() + HELD_S, value)
        self._bytes.add(tenant, size_bytes)
        self._results.add(tenant, 1)

    def drop_arguments(self, call: LiveCall) -> None:
        if (arguments := call.stored.arguments) is not None and arguments.blob:
            self._doom(arguments.blob, call.record.created_at)

    def with_result(self, call: StoredCall) -> StoredCall:
        if (held := self._held.get(call.record.namespace)) and call.record.id in held:
            call.value = held[call.record.id][1]
        return call

    def held_blobs(self) -> set[str]:
        return {
            value.blob for held in self._held.values() for _, value in held.values() if value.blob
        }

    async def sweep(self, live_blobs: Callable[[], set[str]], *, everything: bool = False) -> None:
        for tenant, held in self._held.items():
            while held and (everything or next(iter(held.values()))[0] < time.monotonic()):
                self._drop_oldest(tenant)
        self._held = {tenant: held for tenant, held in self._held.items() if held}
        refusal = None
        # Those that another call still needs stay doomed until it ends.
        if self._doomed and (unused := self._doomed.keys() - live_blobs() - self.held_blobs()):
            doomed = {digest: self._doomed.pop(digest) for digest in unused}
            for digest in unused - await self._store.referenced_blobs():
                try:
                    await asyncio.to_thread(self._blobs.delete, digest, doomed[digest])
                    await self._blobs.delete_remote(digest)
                except Exception as error:
                    # The others go all the same, and this one is tried again.
                    self._doom(digest, doomed[digest])
                    refusal = error
        if refusal is not None:
            raise refusal

    def _doom(self, digest: str, stored_by: float) -> None:
        self._doomed[digest] = max(stored_by, self._doomed.get(digest, 0.0))

    def _drop_oldest(self, tenant: str) -> None:
        _, (expires_s, value) = self._held[tenant].popitem(last=False)
        self._bytes.add(tenant, -len(value.data))
        self._results.add(tenant, -1)
        if value.blob:
            self._doom(value.blob, time.time() - (time.monotonic() - expires_s + HELD_S))
