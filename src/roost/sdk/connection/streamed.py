"""A reply whose body is read as it comes. As in `posting`, Roost's own head is read directly."""

import http.client
import re
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from io import BufferedReader
from typing import cast

from roost.sdk.connection.link import Link, keep_link, no_reply, refused, take_link
from roost.sdk.connection.posting import (
    JOINED_BYTES,
    Reply,
    Rest,
    parse_head,
    read_reply,
    send_request,
)
from roost.sdk.connection.retrying import patiently
from roost.sdk.transport import flush_main_output

# Is told the connection on which a reply is awaited, and None once that is no longer so.
NoteConnection = Callable[[socket.socket | None], None]

# The server writes to a stream twice as often.
STREAM_SILENCE_S = 30.0

_PLAIN_HEAD = re.compile(
    rb"HTTP/1\.1 200 OK\r\ndate: [^\r]+\r\ncontent-type: application/vnd\.roost[^\r]+\r\n"
    rb"(?:(?:cache-control|x-accel-buffering): [^\r]+\r\n)*transfer-encoding: chunked\r\n\r\n"
)


class StreamedBody:
    # The body has been read to its end, and the connection can take another request.
    is_reusable = False
    # From the header of that name. A reply that has one is no refusal, whatever its status.
    call_id: str | None = None

    def __init__(self, connection: socket.socket) -> None:
        """Wait for the reply's head, and read it."""
        begun = connection.recv(JOINED_BYTES)
        # The whole reply, if it is no success.
        self.refusal: Reply | None = None
        if plain := _PLAIN_HEAD.match(begun):
            self.chunks = self._own_chunks(BufferedReader(Rest(begun[plain.end() :], connection)))
            return
        response = parse_head(begun, connection)
        self.chunks = self._any_chunks(response)
        self.call_id = response.getheader("Roost-Call-Id")
        if response.status != 200 and self.call_id is None:
            with response:
                self.refusal = read_reply(response)

    def _own_chunks(self, file: BufferedReader) -> Iterator[bytes]:
        while line := file.readline():
            size_bytes = int(line, 16)
            if len(chunk := file.read(size_bytes + 2)) < size_bytes + 2:
                return
            if not size_bytes:
                self.is_reusable = True
                return
            yield chunk[:-2]

    def _any_chunks(self, response: http.client.HTTPResponse) -> Iterator[bytes]:
        with response:
            while chunk := response.read1():
                yield chunk
        self.is_reusable = not response.will_close


class OpenReply:
    """A success whose body is still coming. Leaving its block before `finish` hangs up."""

    def __init__(self, link: Link, body: StreamedBody, note: NoteConnection) -> None:
        self.call_id = body.call_id
        self._link: Link | None = link
        self._body = body
        self._note = note

    def __enter__(self) -> "OpenReply":
        return self

    def __exit__(self, *_: object) -> None:
        if self._link is not None:
            self._note(None)
            self._link.connection.close()

    def chunks(self) -> Iterator[bytes]:
        """Yield the body's chunks. If the connection is lost, they just end."""
        with suppress(OSError, http.client.HTTPException):
            yield from self._body.chunks

    def finish(self) -> None:
        """Keep the connection for this thread's next request."""
        if not any(self.chunks()) and self._body.is_reusable and self._link is not None:
            self._note(None)
            self._link.used_at_s = time.monotonic()
            keep_link(self._link)
            self._link = None


def open_reply(
    path: str,
    body: bytes,
    headers: dict[str, str] | None = None,
    note: NoteConnection = lambda _: None,
) -> OpenReply:
    """POST, and return once the reply has begun. It is repeated only if it has had no effect."""
    flush_main_output()
    return patiently(lambda _: _open_reply_once(path, body, headers, note))


def _open_reply_once(
    path: str, body: bytes, headers: dict[str, str] | None, note: NoteConnection
) -> OpenReply:
    link, untouched = take_link(), True
    try:
        link.connect(STREAM_SILENCE_S)
        note(connection := cast(socket.socket, link.connection.sock))
        untouched = False
        send_request(connection, link.head(path, headers), body)
        streamed = StreamedBody(connection)
    except BaseException as error:
        # At once, since that is what cancels the call.
        link.connection.close()
        if isinstance(error, OSError | http.client.HTTPException):
            raise no_reply(link, error, untouched=untouched) from None
        raise
    if streamed.refusal is not None:
        raise refused(link, streamed.refusal)
    return OpenReply(link, streamed, note)
