"""A controller's folder of blobs beside S3, which keeps each for as long as S3 does."""

from roost.store.blobs.files import Blobs


class BlobMirror(Blobs):
    def is_here(self, digest: str) -> bool:
        # A cache notes the use, which here would put off deleting what is not to be kept.
        return self.path(digest).exists()
