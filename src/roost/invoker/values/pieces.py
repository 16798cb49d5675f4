"""Deals a blob's bytes out to paths, so that they finish together and none is needed."""

import asyncio
import time
from collections.abc import Hashable
from dataclasses import dataclass

from roost.model.limits import KB

UNKNOWN_SIZE = 2**62
FIRST_PIECE_BYTES = 128 * KB
LEAST_PIECE_BYTES = 16 * KB
# A piece costs a round trip, and a long one on a path that slows down holds up the end.
SHORTEST_PIECE_S, LONGEST_PIECE_S = 0.03, 1.0


@dataclass(eq=False)
class Piece:
    path: Hashable
    span: range
    began_s: float
    # How much of it need not be moved again.
    moved_bytes: int = 0


class Pieces:
    def __init__(self, paths: int, size_bytes: int = UNKNOWN_SIZE) -> None:
        self.size_bytes = size_bytes
        self.moved_bytes = 0
        self.most_piece_bytes = UNKNOWN_SIZE
        self._is_divided = paths > 1
        self._left = [range(size_bytes)]
        self._out: set[Piece] = set()
        self._bytes_per_s: dict[Hashable, float] = {}
        self._last_bytes: dict[Hashable, int] = {}
        self._settled = asyncio.Event()

    @property
    def unbroken_bytes(self) -> int:
        """How much has moved from the start on, without a gap."""
        gaps = [*self._left, *(piece.span[piece.moved_bytes :] for piece in self._out)]
        return min([self.size_bytes, *(gap.start for gap in gaps if gap)])

    async def take(self, path: Hashable) -> Piece | None:
        """Give a path its next range, to be passed to `settle`. None once every byte has moved."""
        while not (left := [s for each in self._left if (s := self._within(each))]):
            if not any(self._within(piece.span) for piece in self._out):
                return None
            self._settled.clear()
            await self._settled.wait()
        size_bytes = min(self._piece_bytes(path, sum(map(len, left))), self.most_piece_bytes)
        self._left = [left[0][size_bytes:], *left[1:]]
        self._out.add(piece := Piece(path, left[0][:size_bytes], time.monotonic()))
        return piece

    def settle(self, piece: Piece) -> None:
        """Record how much of a range has moved, and offer the rest to any path again."""
        self._out.remove(piece)
        self.moved_bytes += piece.moved_bytes
        if rest := self._within(piece.span[piece.moved_bytes :]):
            self._left.insert(0, rest)
            self._bytes_per_s.pop(piece.path, None)
        elif piece.moved_bytes:
            took_s = max(time.monotonic() - piece.began_s, 1e-6)
            self._bytes_per_s[piece.path] = piece.moved_bytes / took_s
            self._last_bytes[piece.path] = piece.moved_bytes
        self._settled.set()

    def _within(self, span: range) -> range:
        return range(span.start, min(span.stop, self.size_bytes))

    def _piece_bytes(self, path: Hashable, left_bytes: int) -> int:
        if not self._is_divided:
            return left_bytes
        if (rate := self._bytes_per_s.get(path)) is None:
            return FIRST_PIECE_BYTES
        # Only part of its share, which leaves room to correct a wrong guess.
        took_s = 0.6 * left_bytes / sum(self._bytes_per_s.values())
        size_bytes = int(rate * min(max(took_s, SHORTEST_PIECE_S), LONGEST_PIECE_S))
        return max(min(size_bytes, 4 * self._last_bytes[path]), LEAST_PIECE_BYTES)
