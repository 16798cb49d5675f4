"""The controller's end of its links to the nodes.

A link lives in sessions. Whenever either end doubts that it has heard everything, as after a gap, a
restart or a change of controller, the controller opens a new one. The node then says `Hello`, and
sends again what has not been confirmed. A node of another link version gets no session, and is
told so.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from roost.bus.messages import (
    Dispatch,
    Evict,
    Heartbeat,
    Hello,
    Left,
    Progress,
    Reset,
    ToController,
    ToNode,
)
from roost.bus.nats.connection import TROUBLE, Connection
from roost.bus.nats.deliveries import first_unread_frame, last_consumer
from roost.bus.nats.frames import Frame, Seal, pack
from roost.bus.nats.layout import MEMBER_S
from roost.bus.nats.members import Members
from roost.bus.nats.streams import Reader, Session
from roost.bus.nats.unreadable import failure_notice
from roost.bus.releases import mismatch
from roost.bus.supervision import report, reported, supervise
from roost.bus.tasks import end_tasks
from roost.model import events
from roost.wire.cluster.tickets import LINK_VERSION

LOOK_EVERY_S = 1.0
# Frames of the old session may still be on their way for this long after a new one is opened.
REOPEN_AFTER_S = 1.5
# A node learns of a lost frame from the next one, so there always is a next one.
QUIET_S = 5.0
# After an outage of NATS every membership has lapsed, and the nodes need a moment to renew theirs.
ABSENT_LOOKS = 4
# The dispatches remembered for each node: more than it gets before its death is noticed.
MAX_REMEMBERED_DISPATCHES = 1024

_SILENT = "stopped answering"
_decode = msgspec.msgpack.Decoder(ToController).decode


@dataclass(slots=True)
class _Link:
    seal: Seal
    session: Session | None = None
    life: str = ""
    # The number of the last message that was handed over.
    taken: int = 0
    absent_looks: int = 0
    heard_s: float = 0.0
    # The consumer that the last frame from the session's node named.
    consumer: str = ""
    # The session's latest dispatches: the earliest frame that can hold each, and its id.
    dispatches: deque[tuple[int, int]] = field(
        default_factory=lambda: deque(maxlen=MAX_REMEMBERED_DISPATCHES)
    )
    # JetStream is being asked what its node, which has gone, was never given.
    is_ending: bool = False


class Hub:
    def __init__(
        self, connection: Connection, epoch: int, key_of: Callable[[str], bytes | None]
    ) -> None:
        """`key_of` gives a member's link key, or None for a name that is no member's."""
        self._connection = connection
        self._key_of = key_of
        self._links: dict[str, _Link] = {}
        self._refusals: dict[str, Session] = {}
        self._last_session = epoch << 32
        self._members = Members(connection)
        self._reader = Reader(connection, "up", "*", self._on_frame)
        self._tasks: list[asyncio.Task[None]] = []
        self._endings: set[asyncio.Task[None]] = set()

    def attach_controller(self, receive: Callable[[ToController], None]) -> None:
        self._receive = receive
        self._tasks = [
            supervise("controller", "reading from the nodes", self._reader.run),
            supervise("controller", "watching the nodes", self._watch),
        ]

    def to_node(self, name: str, message: ToNode) -> None:
        """Send a message. Without a session it is dropped, and the next `Sync` makes that good."""
        if (link := self._links.get(name)) is not None and link.session is not None:
            if isinstance(message, Dispatch) and message.attempts:
                link.dispatches.append((link.session.sent_frames + 1, message.id))
            link.session.write(pack(message))

    def checkpoint(self) -> Callable[[], None]:
        marks = [
            (link.session, link.taken)
            for link in self._links.values()
            if link.session is not None and link.taken > link.session.confirmed
        ]

        def confirm() -> None:
            for session, taken in marks:
                session.confirmed = max(session.confirmed, taken)
                session.write()

        return confirm

    def disconnect(self, name: str) -> None:
        if (link := self._links.pop(name, None)) is not None and link.session is not None:
            link.session.write(pack(Reset()))
            asyncio.get_running_loop().call_later(REOPEN_AFTER_S, link.session.end)

    async def close(self) -> None:
        await end_tasks([*self._tasks, *self._endings])
        for refusal in self._refusals.values():
            refusal.end()
        while self._links:
            if (session := self._links.popitem()[1].session) is not None:
                session.end()

    def _on_frame(self, subject: str, sealed: bytes) -> None:
        name = subject.rpartition(".")[2]
        link = self._links.get(name)
        if link is None:
            if (key := self._key_of(name)) is None:
                return
            link = _Link(Seal(key))
        if (frame := link.seal.open_frame(sealed, subject)) is None:
            return
        if frame.link_version != LINK_VERSION:
            self._refuse(name, link.seal, frame)
            return
        self._links[name], link.absent_looks, session = link, 0, link.session
        link.heard_s = time.monotonic()
        if session is not None and frame.life == session.life:
            link.consumer = frame.consumer
        elif session is not None and session.heard_frames and not frame.session:
            self._end_link(name, link, "was restarted")
        if link.is_ending:
            return
        if session is None or (frame.life, frame.session) != (session.life, session.number):
            if session is None or time.monotonic() - session.began_s > REOPEN_AFTER_S:
                self._open(name, link, frame.life)
        elif frame.number == session.heard_frames + 1:
            session.heard_frames += 1
            self._hand_over(name, link, session, frame)
        elif frame.number > session.heard_frames:
            self._open(name, link, frame.life)

    def _refuse(self, name: str, seal: Seal, frame: Frame) -> None:
        """Tell a node of another link version this release, once for each of its runs.

        A node that misses the answer hears nothing more, asks to join again, and is refused there.
        """
        if (earlier := self._refusals.get(name)) is not None:
            if earlier.life == frame.life:
                return
            earlier.end()
        why = mismatch("the controller", f"the node {name}", frame.release)
        events.error("release_mismatch", why, release=frame.release)
        subject = self._connection.subject("down", name)
        self._refusals[name] = Session(self._connection, subject, seal, frame.life, 0)
        self._refusals[name].write()

    def _open(self, name: str, link: _Link, life: str) -> None:
        if link.session is not None:
            link.session.end()
        self._last_session += 1
        link.dispatches.clear()
        subject = self._connection.subject("down", name)
        link.session = Session(self._connection, subject, link.seal, life, self._last_session)
        link.session.write()

    def _end_link(self, name: str, link: _Link, how: str) -> None:
        """Report the node as gone, with the dispatches that are known not to have reached it."""

        async def end() -> None:
            first = None
            with reported("controller"):
                first = await self._first_undelivered(name, link, is_silent=how == _SILENT)
            if self._links.get(name) is link:
                with reported("controller"):
                    self._receive(Left(name, how, first))
                # The controller acts on that in the loop's next turn. A session that began sooner
                # could carry a call to the node's next run, and the call would be queued again too.
                await asyncio.sleep(0)
            if self._links.get(name) is link:
                self.disconnect(name)

        if not link.is_ending:
            link.is_ending = True
            self._endings.add(task := asyncio.create_task(end()))
            task.add_done_callback(self._endings.discard)

    async def _first_undelivered(self, name: str, link: _Link, *, is_silent: bool) -> int | None:
        session, consumer = link.session, link.consumer
        # A node that is only cut off could still begin a session, though not go on with one.
        if session is None or not session.heard_frames or not link.dispatches:
            return None
        if is_silent:
            # Frames of its own may be unread here, whereas those of a next life come after them.
            consumer = await last_consumer(self._connection, name, link.seal, session.life)
        if not consumer:
            return None
        unread = await first_unread_frame(self._connection, name, link.seal, session, consumer)
        if unread is None or (is_silent and time.monotonic() - link.heard_s < MEMBER_S):
            return None
        return next((dispatch for frame, dispatch in link.dispatches if frame >= unread), None)

    def _hand_over(self, name: str, link: _Link, session: Session, frame: Frame) -> None:
        if link.life != frame.life:
            link.life, link.taken = frame.life, 0
        for number, data in session.unpacker.feed(frame.data):
            if number and number <= link.taken:
                continue
            link.taken = number or link.taken
            try:
                message = _decode(data)
                if _sender(message) in (name, None):
                    self._receive(message)
            except Exception as error:
                failure = report("controller", error, "message_failed", source=name)
                if (notice := failure_notice(name, data, failure)) is not None:
                    self._receive(notice)
                if isinstance(notice, Progress):
                    self.to_node(name, Evict(notice.worker))

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(LOOK_EVERY_S)
            now_s = time.monotonic()
            for link in self._links.values():
                if link.session is not None and now_s - link.session.sent_s > QUIET_S:
                    link.session.write()
            present = None
            with suppress(*TROUBLE):
                present = await self._members.nodes()
            if self._connection.outage is not None:
                # No node could renew its membership.
                present = None
            for name, link in list(self._links.items()):
                link.absent_looks = (
                    0 if present is None or name in present else link.absent_looks + 1
                )
                if link.absent_looks >= ABSENT_LOOKS:
                    self._end_link(name, link, _SILENT)


def _sender(message: ToController) -> str | None:
    if isinstance(message, Heartbeat | Hello):
        return message.info.name
    return getattr(message, "node", None)
