"""The payloads of functions with `keep_payloads=False`, between a call's end and their deletion."""

import asyncio
import time
from collections.abc import Callable

from roost.controller.live import LiveCall
from roost.model.calls import Payload
from roost.model.limits import MB
from roost.store.blobs import Blobs
from roost.store.records import Store, StoredCall

# A caller that did not wait has this long to fetch the result.
HELD_S = 60.0
MAX_HELD_BYTES = 256 * MB
MAX_HELD_RESULTS = 100_000


class Unkept:
    def __init__(self, store: Store, blobs: Blobs) -> None:
        self._store = store
        self._blobs = blobs
        # By call, oldest first: when it expires, and the result.
        self._held: dict[int, tuple[float, Payload]] = {}
        self._held_bytes = 0
        # Blobs to delete, unless someone has stored the same bytes since the time given.
        self._doomed: dict[str, float] = {}

    def hold(self, call: LiveCall) -> None:
        self.drop_arguments(call)
        if (value := call.stored.value) is not None:
            self._held[call.record.id] = (time.monotonic() + HELD_S, value)
            self._held_bytes += len(value.data)
        while self._held_bytes > MAX_HELD_BYTES or len(self._held) > MAX_HELD_RESULTS:
            self._drop_oldest()

    def drop_arguments(self, call: LiveCall) -> None:
        if (arguments := call.stored.arguments) is not None and arguments.blob:
            self._doom(arguments.blob, call.record.created_at)

    def with_result(self, call: StoredCall) -> StoredCall:
        if (held := self._held.get(call.record.id)) is not None:
            call.value = held[1]
        return call

    def held_blobs(self) -> set[str]:
        return {value.blob for _, value in self._held.values() if value.blob}

    async def sweep(self, live_blobs: Callable[[], set[str]], *, everything: bool = False) -> None:
        while self._held and (everything or next(iter(self._held.values()))[0] < time.monotonic()):
            self._drop_oldest()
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

    def _drop_oldest(self) -> None:
        expires_s, value = self._held.pop(next(iter(self._held)))
        self._held_bytes -= len(value.data)
        if value.blob:
            self._doom(value.blob, time.time() - (time.monotonic() - expires_s + HELD_S))
