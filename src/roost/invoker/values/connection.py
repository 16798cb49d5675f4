"""One HTTP connection to a controller or a peer.

It is no library's client, because pacing needs the socket and its write buffer.
"""

import asyncio
import json
import ssl
from collections.abc import Callable, Mapping
from typing import cast
from urllib.parse import urlsplit

import httptools

from roost.host.network.pacing import Outlet
from roost.model.errors import RoostError
from roost.model.limits import MB
from roost.sdk.connection.link import CONNECT_TIMEOUT_S
from roost.sdk.connection.refusals import is_roosts, refusal
from roost.wire.sockets import address_of, fail_when_silent

MAX_REPLY_BYTES = 4 * MB

_NO_TLS = (
    "it does not speak TLS, and a node sends nothing in plain text; if it is a proxy, give the "
    "controller --advertise with its https:// URL, or an address of the controller itself"
)


class Connection(asyncio.Protocol):
    """An HTTP connection for one request at a time: `ask`, any writes to `outlet`, and `reply`.

    Failures are raised as OSError.
    """

    transport: asyncio.Transport

    def __init__(self, url: str, credential: str, silence_s: float, gap_s: float) -> None:
        """A reply may take `silence_s` to begin, and the path may be dead for `gap_s`."""
        self.url = url
        self.credential = credential
        self.status = 0
        self.headers: dict[str, str] = {}
        self._parts = urlsplit(url)
        self.silence_s = silence_s
        self._gap_s = gap_s
        self._parser = httptools.HttpResponseParser(self)
        self._sink: Callable[[bytes], None] | None = None
        self._body = bytearray()
        self._is_complete = self._is_full = False
        self._error: Exception | None = None
        self._changed = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._heard_s = 0.0

    async def open(
        self, tls: ssl.SSLContext | None, address: str | None, timeout_s: float = CONNECT_TIMEOUT_S
    ) -> None:
        own = (address, 0) if address else None
        try:
            async with asyncio.timeout(timeout_s):
                await self._loop.create_connection(
                    lambda: self, *address_of(self.url), ssl=tls, local_addr=own
                )
        except TimeoutError:
            raise TimeoutError("timed out") from None
        except ssl.SSLError as error:
            if self._parts.scheme == "https":
                raise
            raise OSError(
                "it belongs to another cluster; `roost nodes ticket` there makes a ticket for it"
                if isinstance(error, ssl.SSLCertVerificationError)
                else _NO_TLS
            ) from None
        if not self.transport.is_closing():
            fail_when_silent(self.transport.get_extra_info("socket"), self._gap_s)

    def close(self) -> None:
        self._fail(ConnectionAbortedError("the connection was closed"))

    @property
    def is_idle(self) -> bool:
        """Whether the connection can take another request."""
        return self._error is None and self._is_complete and self.status < 300

    @property
    def is_too_large_for_proxy(self) -> bool:
        """Whether a proxy, and not the controller, has refused the last request for its size."""
        return self.status == 413 and not is_roosts(bytes(self._body))

    @property
    def outlet(self) -> Outlet:
        return Outlet(self.transport, self.write)

    def ask(
        self,
        method: str,
        path: str,
        headers: Mapping[str, object],
        sink: Callable[[bytes], None] | None = None,
    ) -> None:
        """Send a request's head. `sink` gets the body of a successful reply as it arrives."""
        self._check_open()
        self.status, self.headers, self._body = 0, {}, bytearray()
        self._sink, self._is_complete = sink, False
        own = {"Host": self._parts.netloc, "Authorization": f"Bearer {self.credential}"}
        lines = "".join(f"{name}: {value}\r\n" for name, value in {**own, **headers}.items())
        self.transport.write(f"{method} {self._parts.path}{path} HTTP/1.1\r\n{lines}\r\n".encode())

    async def write(self, data: bytes | memoryview) -> None:
        if self._is_complete and self.status >= 300:
            raise self.refusal()
        self._check_open()
        self.transport.write(data)
        await self._until(lambda: not self._is_full)

    async def reply(self, *also_good: int) -> bytes:
        """Wait for the reply and return its body. A refusal is raised as Roost's own error."""
        await self._until(lambda: self._is_complete)
        if self.status >= 300 and self.status not in also_good:
            raise self.refusal()
        return bytes(self._body)

    async def post_json(self, path: str, body: object) -> bytes:
        data = json.dumps(body).encode()
        self.ask("POST", path, {"Content-Length": len(data)})
        await self.write(data)
        return await self.reply()

    def refusal(self) -> RoostError:
        return refusal(self.status, bytes(self._body), self.url)

    def _check_open(self) -> None:
        if self._error is not None or self.transport.is_closing():
            raise self._error or ConnectionResetError("the connection was lost")

    async def _until(self, condition: Callable[[], bool]) -> None:
        self._heard_s = self._loop.time()
        while not condition():
            if self._error is not None:
                raise self._error
            self._changed.clear()
            allowed_s = self._gap_s if self.status else self.silence_s
            left_s = self._heard_s + allowed_s - self._loop.time()
            if left_s <= 0:
                raise TimeoutError("timed out")
            timer = self._loop.call_later(min(left_s, self._gap_s), self._changed.set)
            try:
                await self._changed.wait()
            finally:
                timer.cancel()

    def _fail(self, error: Exception) -> None:
        self._error = self._error or error
        self._changed.set()
        self.transport.abort()

    # What the transport calls.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        lost = exc if isinstance(exc, OSError) else ConnectionResetError("the connection was lost")
        self._error = self._error or lost
        self._changed.set()

    def pause_writing(self) -> None:
        self._is_full = True

    def resume_writing(self) -> None:
        self._is_full = False
        self._changed.set()

    def data_received(self, data: bytes) -> None:
        self._heard_s = self._loop.time()
        try:
            if self._error is None:
                self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            cause = error.__context__
            self._fail(cause if isinstance(cause, OSError) else OSError("it is no Roost server"))

    # What the parser calls.

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.decode("latin-1").lower()] = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        self.status = self._parser.get_status_code()

    def on_body(self, data: bytes) -> None:
        if self._sink is not None and self.status < 300:
            self._sink(data)
        elif len(self._body) < MAX_REPLY_BYTES:
            self._body += data

    def on_message_complete(self) -> None:
        self._is_complete = True
        self._changed.set()
