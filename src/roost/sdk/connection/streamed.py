"""A reply whose body is read as it comes. As in `posting`, Roost's own head is read directly."""

import http.client
import re
import socket
from collections.abc import Iterator
from io import BufferedReader

from roost.sdk.connection.posting import JOINED_BYTES, Reply, Rest, parse_head, read_reply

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
        """Waits for the reply's head."""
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
