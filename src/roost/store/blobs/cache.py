"""A node's cache of the controllers' blobs."""

import math
import os
import threading
from collections import Counter, OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from roost.model.errors import InvalidInput
from roost.model.latest import Latest
from roost.model.limits import MAX_PAYLOAD_BYTES, MB
from roost.model.shares import BEST_EFFORT, Claim
from roost.store.blobs.files import Blobs, Remote

# The cache shrinks to leave this much free: room for one call's largest argument and result.
SPARED_BYTES = 2 * MAX_PAYLOAD_BYTES
# As many as the scheduler remembers of all nodes together.
MAX_UNTOLD_DROPS = 65_536
# Freeing a file of this size takes too long for the event loop.
SLOW_TO_FREE_BYTES = 64 * MB


class BlobCache(Blobs):
    """A folder of blobs that is kept within a budget, and never deletes one that is in use.

    Before a blob comes in, those that were used longest ago make room for it within the budget.
    Only blobs that are in use can take the cache past that.

    A blob that has been discarded is deleted as soon as no call or transfer is using it.
    """

    def __init__(self, root: Path, remote: Remote, budget_bytes: float = math.inf) -> None:
        super().__init__(root, remote=remote)
        self._budget_bytes = budget_bytes
        # The sizes of the blobs that are here or about to come, least recently used first.
        self._sizes: OrderedDict[str, int] = OrderedDict()
        self._total_bytes = 0
        self._uses: Counter[str] = Counter()
        self._discarded: set[str] = set()
        self._dropped: Latest[str, None] = Latest(MAX_UNTOLD_DROPS)

    def take_stock(self) -> None:
        """Count the blobs that an earlier run left. Until then none of them is evicted."""
        with self.lock:
            files = [(each.stat(), each.name) for each in os.scandir(self._root) if each.is_file()]
            for stat, name in sorted(files, key=lambda file: file[0].st_mtime):
                with suppress(InvalidInput):
                    self._count(self.path(name).name, stat.st_size)
        self._make_room()

    def use(self, digest: str, size_bytes: int | None = None) -> bool:
        """Keep a blob until it is released. Returns whether nothing else was using it."""
        with self.lock:
            if (size_bytes := self._sizes.get(digest, size_bytes)) is not None:
                self._count(digest, size_bytes)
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
                # The file is also missing if its fetch has failed, or was never begun.
                if not self.path(digest).exists():
                    self._note_deleted(digest)
                elif digest in self._sizes:
                    self._sizes.move_to_end(digest)

    @contextmanager
    def using(self, digest: str) -> Iterator[None]:
        self.use(digest)
        try:
            yield
        finally:
            self.release(digest)

    def take_dropped(self, most: int) -> tuple[str, ...]:
        """Up to `most` digests of blobs that have gone or failed to arrive. Each is given once."""
        with self.lock:
            return tuple(self._dropped.popitem()[0] for _ in range(min(most, len(self._dropped))))

    def install(self, file: Path, digest: str) -> str:
        """Add a blob, which counts as in use until it has been shared or its fetch has ended."""
        size_bytes = file.stat().st_size
        self.use(digest)
        with self.lock:
            self._count(digest, size_bytes)
        self._make_room()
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
        """Upload and then delete a blob that an earlier run of the node left."""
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
        self._total_bytes -= self._sizes.pop(digest, 0)

    def _note_damaged(self, digest: str) -> None:
        self.release(digest, discard=True)

    def _count(self, digest: str, size_bytes: int) -> None:
        self._total_bytes += size_bytes - self._sizes.pop(digest, 0)
        self._sizes[digest] = size_bytes

    def _make_room(self) -> None:
        """Evict unused blobs, oldest first, until the cache is within its budget.

        This is done when a blob comes and not at a release, or a value that is larger than the
        budget would be fetched again for every call.
        """
        with self.lock:
            excess_bytes, evicted = self._total_bytes - self._budget_bytes, []
            for digest, size_bytes in self._sizes.items():
                if excess_bytes <= 0:
                    break
                if digest not in self._uses:
                    evicted.append(digest)
                    excess_bytes -= size_bytes
            for digest in evicted:
                self._evict(digest)

    def _evict(self, digest: str) -> None:
        path, fd = self.path(digest), None
        if self._sizes[digest] >= SLOW_TO_FREE_BYTES:
            with suppress(OSError):
                fd = os.open(path, os.O_RDONLY)
        path.unlink(missing_ok=True)
        self._note_deleted(digest)
        if fd is not None:
            # Its blocks are freed when it is closed.
            threading.Thread(target=os.close, args=[fd], daemon=True).start()

    async def _fetch(self, remote: Remote, digest: str) -> None:
        with self.using(digest):
            self._make_room()
            await super()._fetch(remote, digest)
            self.release(digest)
