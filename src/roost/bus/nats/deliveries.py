"""Which frames a dead node is known never to have read, by JetStream's own account.

A node reads its frames in order, through one consumer at a time, and names each new consumer in a
frame of its own before it makes it. So it has read nothing beyond what its last consumer was given.
Any doubt is answered with None, since a call that may have begun must not be run again.
"""

from contextlib import suppress

from roost.bus.nats.connection import TROUBLE, Connection
from roost.bus.nats.frames import Seal
from roost.bus.nats.streams import Session


async def first_unread_frame(
    connection: Connection, node: str, seal: Seal, session: Session, consumer: str
) -> int | None:
    """The number of the session's first frame that `consumer` is known not to have been given."""
    js, stream, subject = connection.js, connection.name("down"), connection.subject("down", node)
    with suppress(*TROUBLE):
        info = await js.consumer_info(stream, consumer)
        if info.push_bound or info.delivered is None:
            return None
        after = info.delivered.stream_seq + 1
        message = await js.get_msg(stream, after, subject, next=True)
        frame = seal.open_frame(message.data or b"", subject)
        if frame is not None and (frame.life, frame.session) == (session.life, session.number):
            # A frame that was sent again may be stored twice, and its first copy been read.
            return frame.number + (frame.number <= session.last_repeated_frame)
    return None


async def last_consumer(connection: Connection, node: str, seal: Seal, life: str) -> str:
    """The consumer that a silent node's last stored frame names, or nothing."""
    subject = connection.subject("up", node)
    with suppress(*TROUBLE):
        message = await connection.js.get_last_msg(connection.name("up"), subject)
        frame = seal.open_frame(message.data or b"", subject)
        if frame is not None and frame.life == life:
            return frame.consumer
    return ""
