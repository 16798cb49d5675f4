"""A node's requests: joining, and moving blobs through the controllers' data port or from peers."""

import asyncio
import errno
import json
import ssl
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec

from roost.host.network.pacing import Pacer
from roost.invoker.context import Controllers
from roost.invoker.values.connection import Connection
from roost.invoker.values.connection_pool import ConnectionPool
from roost.invoker.values.paths import NetworkPath, nearest_first
from roost.invoker.values.peers import PeerFetch
from roost.invoker.values.transfers import Download, Reconnect, Upload
from roost.model.errors import Busy, InvalidInput, NotFound, RoostError, Stopping, Unavailable
from roost.model.shares import BEST_EFFORT, Claim
from roost.policy.shares.flows.rates import best_of
from roost.sdk.connection.link import CONNECT_TIMEOUT_S
from roost.sdk.connection.tls import tls_for, trusting_only
from roost.wire.cluster.peers import Source
from roost.wire.cluster.vouching import blinded, is_signed, secret_digest

T = TypeVar("T")

# Through a change of controller and a restart of the store.
PATIENCE_S = 120.0
RETRY_S = 0.3
# The controller may have to move the whole blob to or from its own storage first.
SILENCE_S = 150.0
JOIN_SILENCE_S = 10.0
# A path whose packets vanish is given up after this: where there is another, and where not.
DEAD_PATH_S, DEAD_ONLY_PATH_S = 2.0, 20.0
UPLOAD_TRIES = 3
# In each direction, for each tenant, with a minimum rate and without. More would only all end late.
MAX_TRANSFERS = 16
# These are short, since the controller can send what a peer does not. The first has room for one
# lost SYN. A peer that is itself waiting for the value says so well within the second.
PEER_CONNECT_S, PEER_SILENCE_S = 2.0, 5.0
# For a peer that keeps saying so.
PEER_PATIENCE_S = 30.0
PEER_TRIES = 3


@dataclass(frozen=True)
class _Request(Generic[T]):
    work: Callable[[Connection], Awaitable[T]]
    # Each controller is tried in turn, until `progress` has stood still for this long.
    patience_s: float
    silence_s: float
    progress: Callable[[], int] = int
    uses_pool: bool = False
    # Nothing in it is secret, so it may go in plain text.
    is_public: bool = False
    # Whom it goes to, if not a controller.
    peer: Source | None = None


class _Vouched(msgspec.Struct):
    certificate: str
    signature: str


_decode_source: Callable[[bytes], Source | None] = msgspec.json.Decoder(Source | None).decode


class DataPort:
    def __init__(
        self,
        controllers: Controllers,
        credential: str,
        paths: Sequence[NetworkPath] = (),
        *,
        paced: bool = True,
    ) -> None:
        """`paths` come from `read_paths`. Transfers that are not `paced` share as TCP has it."""
        for url in (url for path in paths for url in path.urls):
            if controllers.url.startswith("https:") and not url.startswith("https:"):
                raise InvalidInput(f"the controllers use TLS, so --address cannot name {url}")
        # By digest: the fetches that may go to peers.
        self.peer_fetches: dict[str, PeerFetch] = {}
        self._controllers = controllers
        self._credential = credential
        self._paths = paths or [NetworkPath()]
        self._paced = paced
        self._pacer = Pacer()
        self._pool = ConnectionPool()
        self._claims: dict[str, list[Claim]] = {}
        self._moving: dict[Download | Upload, str] = {}
        self._places: Counter[tuple[type, str, bool]] = Counter()
        self._changed = asyncio.Event()
        self._on_upload_left: Callable[[str], None] | None = None

    def give_up(self, on_upload_left: Callable[[str], None]) -> None:
        """Try nothing again, since the node is stopping. Its next run redoes a failed upload."""
        self._on_upload_left = on_upload_left

    @contextmanager
    def claiming(self, digest: str, claim: Claim) -> Iterator[None]:
        claims = self._claims.setdefault(digest, [])
        claims.append(claim)
        self._reclaim(digest)
        try:
            yield
        finally:
            claims.remove(claim)
            if not claims:
                del self._claims[digest]
            self._reclaim(digest)

    async def put(self, digest: str, file: Path) -> None:
        """Upload a blob, and try again for as long as the controller is waiting for S3."""
        while True:
            with suppress(Busy):
                return await self._put(digest, file)
            if self._on_upload_left is not None:
                return self._on_upload_left(digest)
            await asyncio.sleep(RETRY_S)

    async def get(self, digest: str, file: Path) -> None:
        """Download a blob, and try again for as long as the controller is waiting for S3."""
        while True:
            with suppress(Busy):
                return await self._get(digest, file)
            if self._on_upload_left is not None:
                raise Stopping("the node is stopping")
            await asyncio.sleep(RETRY_S)

    async def _put(self, digest: str, file: Path) -> None:
        with file.open("rb") as opened:
            for _ in range(UPLOAD_TRIES):
                claim = self._claim(digest) if self._paced else None
                upload = Upload(digest, opened.fileno(), len(self._paths), claim, self._pacer)
                try:
                    return await self._move(digest, upload)
                except NotFound as error:
                    cause = error
                except Unavailable:
                    if self._on_upload_left is None:
                        raise
                    return self._on_upload_left(digest)
        raise Unavailable(f"the controller did not get a whole value: {cause}")

    async def _get(self, digest: str, file: Path) -> None:
        # A peer may still be reading what an earlier try left, so that is not overwritten.
        file.unlink(missing_ok=True)
        with file.open("wb") as opened:
            claim = self._claim(digest) if self._paced else None
            download = Download(digest, opened.fileno(), len(self._paths), claim)
            if (fetch := self.peer_fetches.get(digest)) is not None:
                fetch.follow(download, file)
            await self._move(digest, download, fetch)

    async def join(self, body: object, patience_s: float) -> Any:
        async def ask(connection: Connection) -> Any:
            return json.loads(await connection.post_json("/v1/data/join", body))

        return await self._patiently(NetworkPath(), _Request(ask, patience_s, JOIN_SILENCE_S))

    async def learn_certificate(self, patience_s: float) -> str:
        """Get the cluster's certificate from a controller, which proves that it is one."""

        async def ask(connection: Connection) -> str:
            connection.ask("GET", "/v1/data/certificate", {})
            with suppress(msgspec.DecodeError):
                said = msgspec.json.decode(await connection.reply(), type=_Vouched)
                if is_signed(secret_digest(self._credential), said.certificate, said.signature):
                    return said.certificate
            raise Unavailable("it cannot prove that it is a controller of this cluster")

        request = _Request(ask, patience_s, JOIN_SILENCE_S, is_public=True)
        return await self._patiently(NetworkPath(), request)

    def _claim(self, digest: str) -> Claim:
        return best_of(self._claims.get(digest, [BEST_EFFORT]))

    def _reclaim(self, digest: str) -> None:
        for transfer, moved in self._moving.items():
            if moved == digest:
                transfer.reclaim(self._claim(digest))
        self._changed.set()

    async def _move(
        self, digest: str, transfer: Download | Upload, fetch: PeerFetch | None = None
    ) -> None:
        while True:
            claim = self._claim(digest)
            place = type(transfer), claim.tenant, claim.min_bytes_per_s > 0
            if self._places[place] < MAX_TRANSFERS:
                break
            self._changed.clear()
            await self._changed.wait()
        self._places[place] += 1
        self._moving[transfer] = digest
        transfer.reclaim(claim)
        request = _Request(
            transfer.move, PATIENCE_S, SILENCE_S, lambda: transfer.pieces.moved_bytes,
            uses_pool=self._paced and claim.min_bytes_per_s > 0,
        )  # fmt: skip
        try:
            # Asking makes this node a source, so it comes after the wait for a place. Otherwise
            # two nodes could fill their places with fetches that wait for each other.
            if fetch is None or not await self._from_peers(digest, fetch, request):
                await self._on_every_path(partial(self._patiently, request=request))
        finally:
            del self._moving[transfer]
            self._places[place] -= 1
            self._changed.set()

    async def _from_peers(self, digest: str, fetch: PeerFetch, request: _Request[None]) -> bool:
        """Whether peers have sent all of the blob. What they did send is kept in any case."""
        for _ in range(PEER_TRIES):
            if not fetch.wants_peer or (source := await self._find_source(digest, fetch)) is None:
                break
            work = partial(_while_it_arrives, request)
            to_peer = replace(request, work=work, silence_s=PEER_SILENCE_S, peer=source)
            moved_bytes = request.progress()
            try:
                await self._on_every_path(partial(self._from_peer, source, to_peer))
            except RoostError as error:
                fetch.note_try(source.node, request.progress() - moved_bytes, error)
            else:
                fetch.note_try(source.node, request.progress() - moved_bytes, None)
                return True
        return False

    async def _find_source(self, digest: str, fetch: PeerFetch) -> Source | None:
        async def ask(connection: Connection) -> Source | None:
            body = {"size_bytes": fetch.size_bytes, "shunned": fetch.shunned}
            return _decode_source(await connection.post_json(f"/v1/data/sources/{digest}", body))

        # The fetch from the controller that follows has the patience, and reports the cause.
        with suppress(RoostError, msgspec.DecodeError):
            request = _Request(ask, 0.0, JOIN_SILENCE_S, uses_pool=True)
            return await self._patiently(self._paths[0], request)
        return None

    async def _from_peer(self, source: Source, request: _Request[None], path: NetworkPath) -> None:
        cause = "it has no address"
        for url in nearest_first(path, source.port.urls):
            try:
                return await self._once(path, url, request)
            except OSError as error:
                cause = _blame(url, error)
        raise Unavailable(cause)

    async def _on_every_path(self, run: Callable[[NetworkPath], Coroutine[Any, Any, None]]) -> None:
        """Run a transfer on all paths, until one completes it or is refused, or all give up."""
        tasks = [asyncio.create_task(run(path)) for path in self._paths]
        try:
            for ended in asyncio.as_completed(tasks):
                try:
                    return await ended
                except Unavailable as error:
                    cause = error
            raise cause
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _patiently(self, path: NetworkPath, request: _Request[T]) -> T:
        deadline_s, moved = time.monotonic() + request.patience_s, request.progress()
        while True:
            for url in dict.fromkeys([*path.urls, *self._controllers.url.split(",")]):
                try:
                    return await self._once(path, url, request)
                except (OSError, Unavailable) as error:
                    cause = _blame(url, error)
            if moved != request.progress():
                deadline_s, moved = time.monotonic() + request.patience_s, request.progress()
            if self._on_upload_left or time.monotonic() > deadline_s:
                raise Unavailable(f"no controller answers ({cause})")
            await asyncio.sleep(RETRY_S)

    async def _once(self, path: NetworkPath, url: str, request: _Request[T]) -> T:
        gap_s = DEAD_PATH_S if len(self._paths) > 1 else DEAD_ONLY_PATH_S
        tls, credential = self._proofs(url, request)
        gap_s = gap_s if request.peer is None else min(gap_s, PEER_SILENCE_S)
        connect_s = CONNECT_TIMEOUT_S if request.peer is None else PEER_CONNECT_S
        while True:
            spare = self._pool.take((path, url, tls)) if request.uses_pool else None
            connection = spare or Connection(url, credential, request.silence_s, gap_s)
            if spare is None:
                await connection.open(tls, path.address, connect_s)
            else:
                spare.credential, spare.silence_s = credential, request.silence_s
            try:
                return await request.work(connection)
            except Reconnect:
                pass
            except ConnectionResetError:
                # The other end may have closed a spare just as it was taken.
                if spare is None:
                    raise
            finally:
                if request.uses_pool:
                    self._pool.keep((path, url, tls), connection)
                else:
                    connection.close()

    def _proofs(self, url: str, request: _Request[T]) -> tuple[ssl.SSLContext | None, str]:
        """Return the TLS context that checks the other end, and the credential to show it."""
        if request.peer is not None:
            # The node's own credential would let the peer pass for it.
            return trusting_only(request.peer.port.certificate), request.peer.grant
        tls = tls_for(url, self._controllers.ca, self._controllers.certificate)
        if tls is None and not request.is_public:
            raise Unavailable("this node lacks the cluster's certificate")
        return tls, blinded(self._credential) if request.is_public else self._credential


async def _while_it_arrives(request: _Request[None], connection: Connection) -> None:
    """Ask a peer again while it says that it has yet to receive the next bytes itself."""
    deadline_s, moved = time.monotonic() + PEER_PATIENCE_S, request.progress()
    while True:
        try:
            return await request.work(connection)
        except Busy:
            if moved != request.progress():
                deadline_s, moved = time.monotonic() + PEER_PATIENCE_S, request.progress()
            if time.monotonic() > deadline_s:
                raise


def _blame(url: str, error: Exception) -> str:
    """Say how the other end failed. Raises the error if this node's own disk is at fault."""
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
        raise error
    return f"{url}: {getattr(error, 'strerror', None) or error}"
