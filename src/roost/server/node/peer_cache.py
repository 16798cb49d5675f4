"""A node's cache that fetches large values from other nodes where it can."""

from pathlib import Path

from roost.invoker.values.peers import PeerFetch, ShunnedPeers
from roost.model.errors import NotFound
from roost.model.limits import KB
from roost.store.blobs.cache import BlobCache
from roost.store.blobs.files import Remote

# For less, asking for a source costs the controller about as much as sending the value.
LEAST_PEER_BYTES = 256 * KB


class PeerCache(BlobCache):
    def __init__(
        self, root: Path, remote: Remote, budget_bytes: float, fetches: dict[str, PeerFetch] | None
    ) -> None:
        """`fetches` is the remote's table of those that may go to peers, or None for no peers."""
        super().__init__(root, remote, budget_bytes)
        self._peer_fetches = fetches
        self._shunned = ShunnedPeers()

    async def _fetch(self, remote: Remote, digest: str) -> None:
        # An app's archive has no size before it comes, so it comes from the controller.
        size_bytes = self._sizes.get(digest, 0)
        if self._peer_fetches is None or size_bytes < LEAST_PEER_BYTES:
            return await super()._fetch(remote, digest)
        fetch = self._peer_fetches[digest] = PeerFetch(size_bytes, self._shunned)
        try:
            await super()._fetch(remote, digest)
        except NotFound:
            if not fetch.blame_peers():
                raise
            await super()._fetch(remote, digest)
        finally:
            del self._peer_fetches[digest]
            fetch.end()
