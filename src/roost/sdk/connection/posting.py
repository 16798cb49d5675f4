"""A POST on an open connection. `http.client` takes longer over its headers than a call runs."""

import http.client
import re
import socket
from contextlib import suppress
from io import BufferedReader, BytesIO, RawIOBase
from typing import Any, NamedTuple, cast

from roost.wire.padding import PADDED, unpack_ending
from roost.wire.sdk_protocol import PICKLE_MEDIA_TYPE

# Copying a larger body to send it with the head would cost more than a second packet.
JOINED_BYTES = 64 * 1024
# Whoever refuses a large body may hang up while it is being sent. The refusal can still be read.
HUNG_UP = (BrokenPipeError, ConnectionResetError)

# How Roost itself begins a success. A proxy's reply, or a long one, is left to the library.
_PLAIN_HEAD = re.compile(
    rb"HTTP/1\.1 200 OK\r\ndate: [^\r]+\r\ncontent-length: (\d+)\r\ncontent-type: [^\r]+\r\n\r\n"
)


class Reply(NamedTuple):
    status: int
    data: bytes
    retry_after: str | None = None
    will_close: bool = False


def whole_head(head: str, body: bytes) -> bytes:
    return f"{head}Content-Length: {len(body)}\r\n\r\n".encode()


def send_request(connection: socket.socket, head: str, body: bytes) -> None:
    """Send a request. `head` is its request line and headers, without the length."""
    start = whole_head(head, body)
    if len(body) <= JOINED_BYTES:
        connection.sendall(start + body)
    else:
        with suppress(*HUNG_UP):
            connection.sendall(start)
            connection.sendall(body)


def receive_reply(connection: socket.socket) -> Reply:
    begun = connection.recv(JOINED_BYTES)
    data = plain_body(begun)
    return read_rest(begun, connection) if data is None else Reply(200, data)


def plain_body(begun: bytes) -> bytes | None:
    """The body, if these bytes are a whole success of Roost's own."""
    plain = _PLAIN_HEAD.match(begun)
    return begun[plain.end() :] if plain and len(begun) == plain.end() + int(plain[1]) else None


def read_rest(begun: bytes, connection: socket.socket) -> Reply:
    # Left to its finalizer, closing would swallow a Ctrl-C that came at that moment.
    with parse_head(begun, connection) as response:
        return read_reply(response)


def parse_head(begun: bytes, connection: socket.socket) -> http.client.HTTPResponse:
    """The reply to a POST, of which the first bytes have been received."""
    response = http.client.HTTPResponse(connection, method="POST")
    response.fp.close()
    response.fp = BufferedReader(Rest(begun, connection))
    response.begin()
    return response


class Rest(RawIOBase):
    """A connection's bytes, of which the first have been taken already."""

    def __init__(self, begun: bytes, connection: socket.socket) -> None:
        self._begun, self._connection = BytesIO(begun), connection

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._begun.readinto(buffer) or self._connection.recv_into(buffer)


def read_reply(response: http.client.HTTPResponse) -> Reply:
    if response.getheader("Preference-Applied") == PADDED:
        return Reply(*unpack_ending(response.read()), response.will_close)
    retry_after = response.getheader("Retry-After")
    is_pickle = response.getheader("Content-Type") == PICKLE_MEDIA_TYPE
    data = _read_writable(response) if is_pickle and response.length else response.read()
    return Reply(response.status, data, retry_after, response.will_close)


def _read_writable(response: http.client.HTTPResponse) -> bytes:
    """The body in memory that the arrays of a result can use as it is."""
    data = bytearray(response.length or 0)
    if (count := response.readinto(data)) < len(data):
        raise http.client.IncompleteRead(b"", len(data) - count)
    return cast(bytes, data)


def read_upgrade_reply(connection: socket.socket) -> Reply:
    """Read a reply without taking any of the bytes that follow a 101."""
    with http.client.HTTPResponse(connection, method="POST") as response:
        response.fp.close()
        response.fp = cast(BufferedReader, connection.makefile("rb", buffering=0))
        response.begin()
        if response.status == 101:
            return Reply(101, b"")
        response.fp = BufferedReader(response.fp)
        return read_reply(response)
