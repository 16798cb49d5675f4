"""A node's end of its link to whichever controller leads. `hub` describes the sessions."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

import msgspec

from roost.bus.ledger import Handover, Ledger
from roost.bus.messages import (
    Dispatch,
    Evict,
    Heartbeat,
    Hello,
    Left,
    Progress,
    Sync,
    ToController,
    ToNode,
)
from roost.bus.nats.connection import TROUBLE, Connection
from roost.bus.nats.frames import Frame, Seal, pack
from roost.bus.nats.layout import MEMBER_S
from roost.bus.nats.members import Members
from roost.bus.nats.streams import Reader, Session
from roost.bus.nats.unreadable import failure_notice
from roost.bus.supervision import report, supervise
from roost.bus.tasks import end_tasks
from roost.model.nodes import NodeInfo
from roost.wire.cluster.peers import PeerPort
from roost.wire.cluster.tickets import LINK_VERSION

RENEW_EVERY_S = 1.5
ASK_EVERY_S = 0.5
FLUSH_POLL_S = 0.01

_decode = msgspec.msgpack.Decoder(ToNode).decode


class Spoke:
    def __init__(
        self, connection: Connection, info: NodeInfo, key: bytes, handover: Handover | None = None
    ) -> None:
        """With a `handover`, this speaks for that earlier run of the node."""
        # When it last heard from a controller.
        self.heard_s = time.monotonic()
        # What each session announces.
        self.peer_port: PeerPort | None = None
        # Gets the release of a controller that this node cannot work with.
        self.other_release: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._connection = connection
        self._info = info
        self._seal = Seal(key)
        self._ledger = Ledger(info.name, handover)
        self._life = self._ledger.life
        self._is_hung_up = False
        self._members = Members(connection)
        self._reader = Reader(connection, "down", info.name, self._on_frame, self._announce)
        self._consumer = ""
        self._session = self._new_session(0)
        self._highest_session = 0
        self._member_until_s = 0.0
        self._tasks: list[asyncio.Task[None]] = []

    def attach_node(self, name: str, receive: Callable[[ToNode], None]) -> None:
        self._receive = receive
        self._tasks = [
            supervise("invoker", f"reading on {name}", self._reader.run),
            supervise("invoker", f"the membership of {name}", self._stay_member),
        ]

    def to_controller(self, message: ToController) -> None:
        session = self._session
        if isinstance(message, Heartbeat):
            # A heartbeat is dropped instead of queued, since a late one would pass for news.
            if session.number and not session.is_stalled:
                session.write(pack(message))
            return
        number, message = self._ledger.note_sent(message)
        if session.number:
            session.write(pack(message, number))

    def farewell(self) -> Left:
        """The node's last message, once its invoker has stopped and begins no more calls."""
        return Left(self._info.name, "has stopped", self._ledger.last_dispatch + 1)

    def handover(self) -> Handover | None:
        return self._ledger.handover()

    def hang_up(self) -> None:
        """Tell no controller anything more, so that the rest goes into the handover."""
        self._is_hung_up = True
        for task in self._tasks:
            task.cancel()
        self._session.end()
        self._session = self._new_session(0)

    async def flush(self, timeout_s: float) -> None:
        """Wait until the controller has stored all that it was told."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                while self._ledger.has_unconfirmed and not self._is_deaf:
                    await asyncio.sleep(FLUSH_POLL_S)

    async def close(self, last_word: ToController | None = None) -> None:
        if last_word is not None and self._session.number:
            self._session.write(pack(last_word))
            while not (self._session.is_flushed or self._session.is_stalled):
                await asyncio.sleep(FLUSH_POLL_S)
        await end_tasks(self._tasks)
        self._session.end()

    @property
    def _is_deaf(self) -> bool:
        return self._is_hung_up or self.other_release.done()

    def _new_session(self, number: int) -> Session:
        subject = self._connection.subject("up", self._info.name)
        session = Session(self._connection, subject, self._seal, self._life, number)
        session.consumer = self._consumer
        return session

    async def _announce(self, consumer: str) -> None:
        """Wait until JetStream has a frame that names the consumer. `deliveries` says why."""
        session = self._session
        self._consumer = session.consumer = consumer
        # Without a session it has been given no call, and asks for one only once it can read.
        if session.number or self._highest_session:
            session.write()
            while self._session.stored_consumer != consumer:
                await asyncio.sleep(FLUSH_POLL_S)

    def _drop_session(self) -> None:
        if self._session.number:
            self._session.end()
            self._session = self._new_session(0)
            self._session.write()

    def _on_frame(self, subject: str, sealed: bytes) -> None:
        frame = self._seal.open_frame(sealed, subject)
        if frame is None or frame.life != self._life or self._is_deaf:
            return
        # A deposed controller's sessions have lower numbers than its successor's.
        if 0 < frame.session < self._highest_session:
            return
        if frame.link_version != LINK_VERSION:
            self.other_release.set_result(frame.release)
            return
        is_new, self._highest_session = frame.session > self._highest_session, frame.session
        if time.monotonic() > self._member_until_s:
            # It may have been given up for lost, and what waited for it must not start now.
            self._drop_session()
        elif is_new and frame.number == 1:
            self._begin(frame)
        elif is_new or frame.number > self._session.heard_frames + 1:
            self._drop_session()
        if frame.session == self._session.number and frame.number == self._session.heard_frames + 1:
            self._hand_over(frame)

    def _begin(self, frame: Frame) -> None:
        self._session.end()
        self._session = self._new_session(frame.session)
        self._session.write(pack(Hello(self._info, self._life, self.peer_port)))
        for number, message in self._ledger.unconfirmed():
            self._session.write(pack(message, number))

    def _hand_over(self, frame: Frame) -> None:
        self.heard_s = time.monotonic()
        self._session.heard_frames += 1
        self._ledger.confirm(frame.confirmed)
        for _, data in self._session.unpacker.feed(frame.data):
            try:
                message = _decode(data)
                if isinstance(message, Dispatch):
                    self._ledger.note_dispatch(message)
                elif isinstance(message, Sync):
                    for progress in self._ledger.never_received(message):
                        self.to_controller(progress)
                self._receive(message)
            except Exception as error:
                failure = report("invoker", error, "message_failed", source="controller")
                if (notice := failure_notice(self._info.name, data, failure)) is not None:
                    self.to_controller(notice)
                if isinstance(notice, Progress):
                    self._receive(Evict(notice.worker))

    async def _stay_member(self) -> None:
        await self._reader.ready.wait()
        renewed_s = -RENEW_EVERY_S
        while True:
            if (now_s := time.monotonic()) - renewed_s >= RENEW_EVERY_S - ASK_EVERY_S / 2:
                with suppress(*TROUBLE):
                    await self._members.renew_node(self._info.name)
                    if time.monotonic() > self._member_until_s:
                        # Its calls may have been given to others meanwhile.
                        self._drop_session()
                    # From before the request, so that it lapses here no later than in NATS.
                    renewed_s, self._member_until_s = now_s, now_s + MEMBER_S
            is_member = time.monotonic() < self._member_until_s
            if is_member and not self._session.number and self._session.is_flushed:
                self._session.write()
            await asyncio.sleep(ASK_EVERY_S)
