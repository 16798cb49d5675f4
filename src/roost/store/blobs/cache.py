"""A node's cache of the controllers' blobs."""

from collections import Counter
from pathlib import Path

from roost.model.latest import Latest
from roost.model.limits import MAX_PAYLOAD_BYTES
from roost.model.shares import BEST_EFFORT, Claim
from roost.store.blobs.files import Blobs, Remote

# The cache gives way, so that the disk has room for one call's largest argument and result.
SPARED_BYTES = 2 * MAX_PAYLOAD_BYTES
# As many as the scheduler remembers of all nodes together.
MAX_UNTOLD_DROPS = 65_536


class BlobCache(Blobs):
    """A blob that has been discarded is deleted as soon as no call or transfer is using it."""

    def __init__(self, root: Path, remote: Remote) -> None:
        super().__init__(root, remote=remote)
        self._uses: Counter[str] = Counter()
        self._discarded: set[str] = set()
        self._dropped: Latest[str, None] = Latest(MAX_UNTOLD_DROPS)

    def use(self, digest: str) -> bool:
        """Keep a blob until it is released. Returns whether nothing else was using it."""
        with self.lock:
            self._dropped.pop(digest, None)
            self._uses[digest] += 1
            return self._uses[digest] == 1

    def release(self, digest: str, *, discard: bool = False) -> None:
        with self.lock:
            if discard:
                self._discarded.add(digest)
            self._uses[digest] -= 1
            if self._uses[digest] <= 0:
                del self._uses[digest]
                if digest in self._discarded:
                    self._discarded.remove(digest)
                    self.path(digest).unlink(missing_ok=True)
                # Or its fetch has failed, or was never begun.
                if not self.path(digest).exists():
                    self._note_deleted(digest)

    def take_dropped(self, most: int) -> tuple[str, ...]:
        """Up to `most` digests of blobs that have gone or failed to arrive. Each is given once."""
        with self.lock:
            return tuple(self._dropped.popitem()[0] for _ in range(min(most, len(self._dropped))))

    def install(self, file: Path, digest: str) -> str:
        """It is in use until it has been shared, or its fetch has ended."""
        self.use(digest)
        return super().install(file, digest)

    def end_provisional(self, name: str) -> None:
        self.release(name)

    async def share(self, digest: str, claim: Claim = BEST_EFFORT) -> None:
        is_shared = False
        try:
            await super().share(digest, claim)
            is_shared = True
        finally:
            self.release(digest, discard=not is_shared)

    async def share_and_discard(self, digest: str) -> None:
        """For a blob that an earlier run of the node left."""
        await super().share(digest)
        self.release(digest, discard=True)

    def delete(self, digest: str, untouched_since: float) -> None:
        with self.lock:
            if digest not in self._uses:
                super().delete(digest, untouched_since)

    def in_use(self) -> set[str]:
        with self.lock:
            return set(self._uses)

    def is_short_of_room(self) -> bool:
        return self.free_bytes() < SPARED_BYTES

    def _note_deleted(self, digest: str) -> None:
        self._dropped.keep(digest, None)

    async def _fetch(self, remote: Remote, digest: str) -> None:
        self.use(digest)
        try:
            await super()._fetch(remote, digest)
            self.release(digest)
        finally:
            self.release(digest)
