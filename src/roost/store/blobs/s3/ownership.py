"""Which folder of a prefix is this store's, so that it deletes no other store's blobs.

Each store has a folder with a random name. A copy of a store, such as a restored backup, knows that
name too. So the folder has an object with a random mark, which its owner renews, and of which the
store keeps the latest few. A store that does not know the mark is a copy that has fallen behind.
"""

import hashlib
import secrets
from dataclasses import replace

from roost.records.calls import Batch
from roost.records.entities import BlobPlace
from roost.store.blobs.s3.bucket import Bucket
from roost.store.sql import Store

MARK_NAME = "owner"
# A write that was given up, or a deposed leader's, may land after later ones.
KEPT_MARKS = 8


class Ownership:
    def __init__(self, store: Store, bucket: Bucket, place: BlobPlace) -> None:
        self.folder = place.folder
        self._store = store
        self._bucket = bucket
        self._place = place

    async def read_mark(self) -> str | None:
        return await self._bucket.read_text(f"{self.folder}/{MARK_NAME}")

    def is_own(self, mark: str | None) -> bool:
        return mark in self._place.marks

    async def find_folder(self) -> bool:
        """Skip the folders that a copy of the store owns. True if the one found has our mark."""
        while (mark := await self.read_mark()) is not None and not self.is_own(mark):
            # Not random, so that a move that was interrupted goes on in the same folder.
            self.folder = hashlib.sha256(self.folder.encode()).hexdigest()[: len(self.folder)]
        return mark is not None

    async def renew(self, found: str | None) -> None:
        """Replace the mark that was found in the folder. The store learns the new one first."""
        mark = secrets.token_hex(16)
        # However many writes fail, the mark that is there stays known.
        older = [each for each in self._place.marks if each != found]
        marks = (mark, *([] if found is None else [found]), *older)
        await self._save(replace(self._place, marks=marks[:KEPT_MARKS]))
        await self._write_mark(mark)

    async def dispute(self) -> None:
        """Write a mark that no store knows, so that a copy that took the folder deletes nothing."""
        # It raises Deposed if the unknown mark is only a newer leader's.
        await self._save(self._place)
        await self._write_mark("disputed")

    async def record(self) -> None:
        """Have the store note that its blobs are now in this folder."""
        await self._save(replace(self._place, url=self._bucket.address.url, folder=self.folder))

    async def _write_mark(self, mark: str) -> None:
        await self._bucket.write_text(f"{self.folder}/{MARK_NAME}", mark)

    async def _save(self, place: BlobPlace) -> None:
        await self._store.write(Batch(entities=[place]))
        self._place = place
