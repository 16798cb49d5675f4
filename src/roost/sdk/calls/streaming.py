"""`.stream()`: a generator's items, from a reply that stays open while they come."""

import socket
from collections.abc import Generator, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from roost.model.errors import InvalidInput, RemoteError, RoostError, Unavailable
from roost.sdk.calls import client
from roost.sdk.calls.arguments import Arguments, Encoder
from roost.sdk.calls.target import Target, new_key
from roost.sdk.connection.retrying import when_there_is_room
from roost.sdk.connection.streamed import OpenReply, open_reply
from roost.sdk.inline import InlineCalls
from roost.sdk.transport import request
from roost.wire import large_values, streams

PATH = "/v1/sdk/streams"


class StreamReader:
    """Reads one stream. Any thread may `interrupt` it, and one at a time may take its items."""

    def __init__(self, target: Target, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if "key" in target.options:
            raise InvalidInput("a stream's items are not stored, so it cannot have a key")
        self._target = target
        # Now, as a call would: the caller may change them before it takes the first item.
        self._arguments: Arguments = Encoder(target).encode(args, kwargs)
        for upload in getattr(self._arguments, "uploads", ()):
            upload.detach()
        self._connection: socket.socket | None = None
        self._is_interrupted = False

    def items(self) -> Generator[Any, None, None]:
        """Yield the items. The first request for one starts the call, and closing cancels it."""
        if self._target.inline is not None and InlineCalls.current is not None:
            assert isinstance(self._arguments, bytes)
            yield from InlineCalls.current.stream(self._target, self._arguments)
            return
        header = client.submit_header(self._target, new_key())
        with when_there_is_room(
            partial(client.post, header, [self._arguments], self._post)
        ) as reply:
            yield from self._read(reply)

    def interrupt(self) -> None:
        self._is_interrupted = True
        if self._connection is not None:
            with suppress(OSError):
                # Past TLS, whose state is the reading thread's.
                socket.socket.shutdown(self._connection, socket.SHUT_RDWR)

    def _post(self, body: bytes) -> OpenReply:
        return open_reply(PATH, body, note=self._note_connection)

    def _note_connection(self, connection: socket.socket | None) -> None:
        self._connection = connection
        if self._is_interrupted and connection is not None:
            raise RoostError("the stream was closed")

    def _read(self, reply: OpenReply) -> Iterator[Any]:
        call_id, parts, taken_bytes = "", [], 0
        for kind, data in _frames(reply.chunks()):
            if kind == streams.HEAD:
                call_id = data.decode()
            elif kind == streams.CLOSE:
                reply.finish()
                client.read_reply(data)[1][0].result()
                return
            elif kind != streams.CREDIT:
                parts.append(data)
                if kind == streams.LAST:
                    whole, parts = bytearray().join(parts), []
                    yield _decode(whole, call_id)
                if (
                    taken_bytes := taken_bytes + streams.cost_of(data)
                ) >= streams.WINDOW_BYTES // 2:
                    try:
                        request("POST", f"{PATH}/{call_id}?taken={taken_bytes}")
                    except Unavailable:
                        break
                    taken_bytes = 0
        raise Unavailable(
            f"the stream of {self._target.function} was cut: its server has stopped, or has lost "
            "its link to the node"
        )


def _frames(chunks: Iterator[bytes]) -> Iterator[tuple[int, bytes]]:
    data = b""
    for chunk in chunks:
        data, at = data + chunk, 0
        while (start := at + streams.FRAME.size) <= len(data):
            kind, size_bytes = streams.FRAME.unpack_from(data, at)
            if start + size_bytes > len(data):
                break
            at = start + size_bytes
            yield kind, data[start:at]
        data = data[at:]


def _decode(data: bytearray, call_id: str) -> object:
    try:
        return large_values.loads(data)
    except Exception as error:
        why = f"an item of call {call_id} cannot be loaded here: {error!r}"
        raise RemoteError(why, kind="bad_result") from error
