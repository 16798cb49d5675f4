"""What one site knows of one component: the object itself, or where it went."""

from __future__ import annotations

import os
import threading
from collections.abc import Generator
from typing import TYPE_CHECKING, Any, Protocol

from roost.model.errors import RoostError

if TYPE_CHECKING:
    from collections import deque
    from weakref import ref


class Backlog(Protocol):
    """A component's spawned calls from this site that have yet to end."""

    waiting: deque[Any]
    # By thread: the last that it spawned.
    latest: dict[int, Any]

    def wait_for_this_thread(self) -> None: ...


class Cell:
    __slots__ = (
        "__weakref__", "anchor", "cls", "countdown", "epoch", "fast", "gate", "id", "interval",
        "is_auto_placed", "is_watched", "lock", "mover", "obj", "proxy", "spawner", "streams",
        "stuck", "tag", "where",
    )  # fmt: skip

    def __init__(self, cls: type, cell_id: str | None = None) -> None:
        self.id = cell_id or new_id()
        self.cls = cls
        # None unless it lives here. It changes only under the lock.
        self.obj: Any = None
        # The site that last had it, or None if that is this one; and its count of moves by then.
        self.where: str | None = None
        self.epoch = 0
        # Owned by a thread. A chain of calls has one thread at each site, so it can re-enter.
        self.lock = threading.RLock()
        # While it is being moved, new calls wait for this.
        self.gate: threading.Event | None = None
        # The chain of calls that is moving it.
        self.mover: bytes | None = None
        self.spawner: Backlog | None = None
        self.streams: dict[str, Generator[Any, Any, Any]] = {}
        self.anchor: str | None = None
        # Why it cannot move, though it has no anchor.
        self.stuck: str | None = None
        # Roost brought it to this node, and nobody asked for that.
        self.is_auto_placed = False
        # Its classification, in a run that has an observer.
        self.tag: str | None = None
        self.is_watched = False
        # A call may skip all of the above. One in `interval` does not, and is measured.
        self.fast = False
        self.countdown = self.interval = 1
        self.proxy: ref[Any] | None = None

    @property
    def name(self) -> str:
        return f"{self.cls.__name__}#{self.id[:4]}"

    def refresh(self) -> None:
        """Work out anew whether calls may take the quick way."""
        self.fast = (
            self.where is None and self.gate is None and not (self.spawner or self.is_watched)
        )

    def enter(self) -> bool:
        """Take the lock once no move is under way. False, without it, if the object is not here."""
        while True:
            if (gate := self.gate) is not None and not self.is_held_by_this_thread():
                from roost.components.sites.exchange import current_chain

                if self.mover is not None and current_chain() == self.mover:
                    raise RoostError(f"{self.name} was called while its own state was restored")
                gate.wait()
            self.lock.acquire()
            if self.obj is not None:
                return True
            is_moving = self.gate is not None
            self.lock.release()
            if not is_moving:
                return False

    def is_held_by_this_thread(self) -> bool:
        return bool(self.lock._is_owned())  # type: ignore[attr-defined]

    def whereabouts(self) -> tuple[str | None, int]:
        with _redirecting:
            return self.where, self.epoch

    def redirect(self, where: str, epoch: int) -> None:
        """Note where the component went, unless that is old news or this site has it."""
        with _redirecting:
            if self.where is not None and epoch > self.epoch:
                self.where, self.epoch = where, epoch

    def settle(self, obj: Any, where: str | None, epoch: int) -> None:
        with _redirecting:
            self.obj, self.where, self.epoch = obj, where, epoch
        self.refresh()


_redirecting = threading.RLock()


def new_id() -> str:
    return os.urandom(8).hex()
