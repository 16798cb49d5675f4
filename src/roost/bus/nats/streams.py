"""Writing frames to a JetStream stream and reading them, in order, through NATS's failovers."""

import asyncio
import json
import os
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from nats.aio.msg import Msg
from nats.js.api import AckPolicy, ConsumerConfig, DeliverPolicy
from nats.js.errors import BadRequestError

from roost import __version__
from roost.bus.nats.connection import REQUEST_S, RETRY_S, TROUBLE, Connection, cause_of
from roost.bus.nats.frames import Frame, Seal, Unpacker
from roost.bus.supervision import chore, report
from roost.model.limits import KB
from roost.wire.cluster.tickets import LINK_VERSION

MAX_FRAME_BYTES = 256 * KB
# NATS says this often that a reader with nothing to read is still being served.
IDLE_SIGN_S = 1.0
DEAF_AFTER_S = 2.5
# A dead node's consumer must outlast its membership, to say what the node was never given.
FORGOTTEN_AFTER_S = 20.0
# A live link is never quiet for this long. Its consumer may be on a replica that has fallen behind,
# or have come back with a store that has, and NATS then still says that it is being served.
STARVED_AFTER_S = 8.0


class Session:
    """One end of a session, within which no message is lost, repeated or reordered.

    One frame is on its way at a time, and is sent until JetStream has it. What is written meanwhile
    goes in the next.
    """

    def __init__(
        self, connection: Connection, subject: str, seal: Seal, life: str, number: int
    ) -> None:
        self.life = life
        self.number = number
        self.confirmed = 0
        self.unpacker = Unpacker()
        self.heard_frames = 0
        self.sent_frames = 0
        self.last_repeated_frame = 0
        # What its frames name as their sender's consumer, and what the last stored one did.
        self.consumer = self.stored_consumer = ""
        self.began_s = self.sent_s = time.monotonic()
        self._connection = connection
        self._subject = subject
        self._seal = seal
        self._waiting = bytearray()
        self._due = self._ended = False
        self._task: asyncio.Task[None] | None = None

    @property
    def is_flushed(self) -> bool:
        return self._task is None

    @property
    def is_stalled(self) -> bool:
        return self._task is not None and time.monotonic() - self.sent_s > REQUEST_S / 2

    def write(self, data: bytes = b"") -> None:
        self._waiting += data
        self._due = True
        if self._task is None:
            self.sent_s = time.monotonic()
            self._task = asyncio.create_task(self._send_all())

    def end(self) -> None:
        self._ended = True
        if self._task is not None:
            self._task.cancel()

    async def _send_all(self) -> None:
        while self._due and not self._ended:
            self.sent_s, sent = time.monotonic(), False
            with chore("server", "sending on the bus"):
                await self._send_frame()
                sent = True
            if not sent:
                # The frame's number is spent, so the other end sees a gap and a new session begins.
                self._due = True
                await asyncio.sleep(RETRY_S)
        self._task = None

    async def _send_frame(self) -> None:
        self.sent_frames += 1
        size_bytes = min(MAX_FRAME_BYTES, self._connection.client.max_payload - KB)
        data = bytes(self._waiting[:size_bytes])
        del self._waiting[:size_bytes]
        self._due = bool(self._waiting)
        frame = Frame(
            self.life, self.number, self.sent_frames, self.confirmed, data, LINK_VERSION,
            __version__, self.consumer,
        )  # fmt: skip
        sealed = self._seal.close_frame(frame, self._subject)
        while not (await self._publish(sealed) or self._ended):
            self.last_repeated_frame = frame.number
            await asyncio.sleep(RETRY_S)
        self.stored_consumer = frame.consumer

    async def _publish(self, sealed: bytes) -> bool:
        client = self._connection.client
        # Or the library would hoard every attempt until it has reconnected.
        if not client.is_connected:
            return False
        try:
            reply = await client.request(self._subject, sealed, REQUEST_S)
        except TROUBLE:
            return False
        if b'"error"' not in reply.data:
            return True
        said = json.loads(reply.data)["error"].get("description")
        self._connection.complain(f"JetStream refuses messages: {said}")
        return False


class Reader:
    """Reads a stream's new messages, and replaces its consumer whenever that falters."""

    def __init__(
        self,
        connection: Connection,
        direction: str,
        node: str,
        take: Callable[[str, bytes], None],
        announce: Callable[[str], Awaitable[None]] | None = None,
    ) -> None:
        """`announce` is given the name of each consumer before that is made."""
        # Set once it is being served.
        self.ready = asyncio.Event()
        self._connection = connection
        self._stream = connection.name(direction)
        self._subject = connection.subject(direction, node)
        self._take = take
        self._announce = announce
        # The last message read. At first it is past any stream's end, where `_rewind` moves it.
        self._position = 2**64
        self._delivered = 0
        self._heard_s = self._fed_s = 0.0
        self._inbox = ""
        self._faltered = asyncio.Event()

    async def run(self) -> None:
        while True:
            with suppress(*TROUBLE):
                try:
                    await self._read_until_it_falters()
                except BadRequestError as error:
                    self._connection.complain(f"JetStream refuses a consumer: {cause_of(error)}")
            await asyncio.sleep(RETRY_S)

    async def _read_until_it_falters(self) -> None:
        client = self._connection.client
        self._inbox = inbox = client.new_inbox()
        self._delivered = 0
        self._faltered.clear()

        async def on_message(message: Msg) -> None:
            if inbox == self._inbox and not self._faltered.is_set():
                await self._on_message(message)

        subscription = await client.subscribe(inbox, cb=on_message)
        try:
            await self._rewind()
            name = os.urandom(8).hex()
            if self._announce is not None:
                await self._announce(name)
            await self._connection.js.add_consumer(self._stream, self._config(name, inbox))
            self._heard_s = self._fed_s = time.monotonic()
            self.ready.set()
            while self._is_served():
                with suppress(TimeoutError):
                    async with asyncio.timeout(IDLE_SIGN_S / 2):
                        await self._faltered.wait()
        finally:
            self._inbox = ""
            with suppress(*TROUBLE):
                await subscription.unsubscribe()

    def _is_served(self) -> bool:
        deadline_s = min(self._heard_s + DEAF_AFTER_S, self._fed_s + STARVED_AFTER_S)
        return not self._faltered.is_set() and time.monotonic() < deadline_s

    async def _rewind(self) -> None:
        """Move back to the stream's end if that is behind the position.

        A stream that was lost and made anew, or restored from a copy, numbers its messages from an
        earlier point, and a consumer would wait for the old number. Sessions make good what is
        skipped.
        """
        info = await self._connection.js.stream_info(self._stream)
        self._position = min(self._position, info.state.last_seq)

    def _config(self, name: str, inbox: str) -> ConsumerConfig:
        return ConsumerConfig(
            name=name,
            deliver_subject=inbox,
            filter_subject=self._subject,
            deliver_policy=DeliverPolicy.BY_START_SEQUENCE,
            opt_start_seq=self._position + 1,
            ack_policy=AckPolicy.NONE,
            flow_control=True,
            idle_heartbeat=IDLE_SIGN_S,
            inactive_threshold=FORGOTTEN_AFTER_S,
            num_replicas=1,
            mem_storage=True,
        )

    async def _on_message(self, message: Msg) -> None:
        self._heard_s = time.monotonic()
        if not message.data and message.headers and "Status" in message.headers:
            await self._on_sign(message, message.headers)
            return
        sequence = message.metadata.sequence
        position, delivered = sequence.stream, sequence.consumer
        if delivered != self._delivered + 1:
            self._faltered.set()
            return
        self._position, self._delivered, self._fed_s = position, delivered, self._heard_s
        try:
            self._take(message.subject, message.data)
        except Exception as error:
            report("server", error, "message_failed", source=message.subject)

    async def _on_sign(self, message: Msg, headers: dict[str, str]) -> None:
        if answer_to := message.reply or headers.get("Nats-Consumer-Stalled"):
            await self._connection.client.publish(answer_to)
        if int(headers.get("Nats-Last-Consumer", self._delivered)) != self._delivered:
            self._faltered.set()
