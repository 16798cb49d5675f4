"""A controller's local copy of its blobs in S3, which keeps each for as long as S3 does."""

from roost.store.blobs.files import Blobs


class BlobMirror(Blobs):
    def is_here(self, digest: str) -> bool:
        # A cache would note the use, which here would delay deleting a blob that must not be kept.
        return self.path(digest).exists()
