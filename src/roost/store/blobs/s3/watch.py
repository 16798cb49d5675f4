"""Follows whether S3 works, and whether the store's folder there is still its own."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from roost.model import events
from roost.model.errors import Unavailable
from roost.store.blobs.s3.failures import S3Failure
from roost.store.blobs.s3.ownership import Ownership

LOOK_EVERY_S = 5.0
LOOK_AGAIN_S = 1.0
# A copy of the store that is older than this leaves the folder alone.
RENEW_EVERY_S = 600.0
# Longer than the pause between a transfer's tries: S3 may take a mark, and refuse every blob.
CALM_S = 3.0

_DISPUTED = (
    "a copy of this store has used its folder in S3, so nothing there is deleted; restart this "
    "server, and it moves to a folder of its own"
)
_EMPTIED = "the store's folder in S3 has lost objects; those that this machine has are put back"


class Watch:
    def __init__(self, ownership: Ownership) -> None:
        self.failure: S3Failure | None = None
        self.may_delete = False
        # Counts the reasons to think that the folder has lost objects.
        self.doubts = 0
        self._ownership = ownership
        self._is_disputed = False
        self._failed_s = self._looked_s = self._renewed_s = -float("inf")

    @property
    def trouble(self) -> str | None:
        return str(self.failure) if self.failure else _DISPUTED if self._is_disputed else None

    @contextmanager
    def noting_failure(self) -> Iterator[None]:
        try:
            yield
        except S3Failure as failure:
            if self.failure is None:
                events.error("blobs_failed", str(failure))
            self.failure, self._failed_s = failure, time.monotonic()
            raise

    async def look_if_due(self) -> None:
        """Check S3 if it is failing or a check is due. Call it every LOOK_AGAIN_S."""
        if self.failure is not None or time.monotonic() > self._looked_s + LOOK_EVERY_S:
            # A failure of the store of records is reported by the controller.
            with suppress(Unavailable):
                await self.look()

    async def look(self) -> None:
        """Check the folder's mark, and renew it if that is due or would show that S3 is back."""
        self._looked_s = now_s = time.monotonic()
        is_recovering = self.failure is not None and now_s > self._failed_s + CALM_S
        with self.noting_failure():
            mark = await self._ownership.read_mark()
            if mark is not None and not self._ownership.is_own(mark):
                await self._dispute()
            elif not self._is_disputed:
                if mark is None or is_recovering or now_s > self._renewed_s + RENEW_EVERY_S:
                    await self._ownership.renew(mark)
                    self._renewed_s = now_s
                if mark is None and self.may_delete:
                    events.error("blobs_failed", _EMPTIED)
                    self.doubts += 1
                self.may_delete = True
        if is_recovering and self._failed_s < now_s:
            self.failure = None
            self.doubts += 1
            events.info("blobs_recovered")

    async def _dispute(self) -> None:
        self.may_delete = False
        if not self._is_disputed:
            await self._ownership.dispute()
            self._is_disputed = True
            events.error("blobs_failed", _DISPUTED)
