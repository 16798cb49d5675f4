"""A node's dealings with its peers: those that it shuns, and a value on its way through it."""

import asyncio
import time
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

from roost.invoker.values.pieces import UNKNOWN_SIZE, Pieces
from roost.invoker.values.transfers import Download
from roost.model import events
from roost.model.errors import Busy, NotFound, RoostError, Unauthorized
from roost.model.latest import Latest
from roost.model.shares import Claim
from roost.wire.cluster.peers import MAX_SHUNNED_PEERS

SHUNNED_FOR_S = 600.0
# After so many peers in a row it is likely a firewall, and each further one would cost a timeout.
FAILURES_UNTIL_ISOLATED = 3
MAX_HELD_CLAIMS = 64


class ShunnedPeers:
    """The peers that could not be reached of late, or sent damaged bytes."""

    def __init__(self) -> None:
        self._until_s: Latest[str, float] = Latest(MAX_SHUNNED_PEERS)
        self._unreachable_in_a_row: set[str] = set()
        self._isolated_until_s = 0.0

    @property
    def names(self) -> list[str]:
        now_s = time.monotonic()
        return [name for name, until_s in self._until_s.items() if now_s < until_s]

    @property
    def is_isolated(self) -> bool:
        """Whether the node shuns all peers."""
        return time.monotonic() < self._isolated_until_s

    def note_reached(self) -> None:
        self._unreachable_in_a_row.clear()

    def note_unreachable(self, name: str, why: str) -> None:
        self.shun(name, why)
        self._unreachable_in_a_row.add(name)
        if len(self._unreachable_in_a_row) >= FAILURES_UNTIL_ISOLATED:
            self._unreachable_in_a_row.clear()
            self._isolated_until_s = time.monotonic() + SHUNNED_FOR_S

    def shun(self, name: str, why: str) -> None:
        if name not in self.names:
            events.warning("peer_failed", why, peer=name)
        self._until_s.keep(name, time.monotonic() + SHUNNED_FOR_S)


class PeerFetch:
    """One value's fetch: which peers it has tried, and how much of it can be passed on."""

    def __init__(self, size_bytes: int, shunned: ShunnedPeers) -> None:
        # As its call states it.
        self.size_bytes = size_bytes
        # Where its bytes are until they have been checked.
        self.file: Path | None = None
        # Set when more of them have come, and at the end.
        self.changed = asyncio.Event()
        self.has_ended = False
        self._shunned = shunned
        self._claims: set[Claim] = set()
        self._claimings = ExitStack()
        self._pieces = Pieces(1)
        self._lacking: list[str] = []
        self._senders: set[str] = set()
        self._is_for_controller = False

    @property
    def wants_peer(self) -> bool:
        return not (self._is_for_controller or self._shunned.is_isolated)

    @property
    def shunned(self) -> list[str]:
        return [*self._shunned.names, *self._lacking][-MAX_SHUNNED_PEERS:]

    @property
    def arrived(self) -> tuple[int, int] | None:
        """How many bytes from its start the file has, and will have. None before the first."""
        pieces = self._pieces
        if pieces.size_bytes == UNKNOWN_SIZE:
            return None
        return pieces.unbroken_bytes, pieces.size_bytes

    def follow(self, download: Download, file: Path) -> None:
        self._pieces, self.file = download.pieces, file
        download.on_saved = self.changed.set

    def hold(self, claim: Claim, claiming: AbstractContextManager[None]) -> None:
        """Keep a waiting peer's claim until the end, since each change costs a new connection."""
        if claim not in self._claims and len(self._claims) < MAX_HELD_CLAIMS:
            self._claims.add(claim)
            self._claimings.enter_context(claiming)

    def end(self) -> None:
        self.has_ended = True
        self._claimings.close()
        self.changed.set()

    def note_try(self, peer: str, moved_bytes: int, error: RoostError | None) -> None:
        if moved_bytes or error is None:
            self._senders.add(peer)
            self._shunned.note_reached()
        if isinstance(error, NotFound):
            self._lacking.append(peer)
        elif isinstance(error, Busy):
            # It has waited long for the value, and so would the others that receive it.
            self._is_for_controller = True
        # A grant is void after any node's removal, and the next one is good.
        elif error is not None and not isinstance(error, Unauthorized):
            self._shunned.note_unreachable(peer, str(error))

    def blame_peers(self) -> bool:
        """Shun the peers that sent any of a value which was refused. Returns whether any had."""
        if self._pieces.unbroken_bytes < self._pieces.size_bytes:
            # It was never complete, so the refusal is the controller's.
            return False
        for peer in sorted(self._senders):
            self._shunned.shun(peer, "a value that it sent was damaged")
        self._is_for_controller, self._pieces = True, Pieces(1)
        return bool(self._senders)
