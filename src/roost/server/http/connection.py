"""One HTTP/1.1 connection: httptools parses it, and its requests go to an ASGI app in turn."""

import asyncio
import math
import time
from collections import deque
from typing import Any, NamedTuple, cast
from urllib.parse import unquote

import httptools
from starlette.types import ASGIApp

from roost.api.http.handling import internal_error, refusal
from roost.api.http.shortcuts import OFFER_SHORTCUT, Shortcut
from roost.api.http.tenancy import ON_TENANT
from roost.api.web.front import IS_WEBSOCKET
from roost.bus.supervision import report
from roost.model.latest import Latest
from roost.model.limits import INLINE_ARGUMENT_BYTES, KB, MB
from roost.server.http.exchange import Exchange
from roost.server.http.slow_readers import Reader, Readers

MAX_SHORTCUTS = 16


class _HeadTooLarge(Exception):
    """Stops the parser at the end of headers that are over the limit."""


class _Offer(NamedTuple):
    """A shortcut, with the request that it was offered for."""

    shortcut: Shortcut
    header_names: set[bytes]
    scope: dict[str, Any]


class Connection(asyncio.Protocol):
    transport: asyncio.Transport
    reader: Reader
    # The limit on a request's head, and the status for one that is over it.
    max_head_bytes, large_head_status = MB, 400
    # It takes WebSockets, and has one shortcut for all URLs.
    is_web = False
    _web_shortcut: Shortcut | None = None

    def __init__(
        self,
        app: ASGIApp,
        connections: set["Connection"],
        tasks: set[asyncio.Task[None]],
        readers: Readers,
    ) -> None:
        self.app = app
        self.connections = connections
        self.readers = readers
        self.writable = asyncio.Event()
        # Since the last reply or piece of a body. The pieces of a head do not count.
        self.quiet_since_s = time.monotonic()
        # The first is being answered, and the rest were sent ahead of its reply.
        self.exchanges: deque[Exchange] = deque()
        self._tasks = tasks
        self._loop = asyncio.get_running_loop()
        self._parser: httptools.HttpRequestParser | None = httptools.HttpRequestParser(self)
        # The one whose body is arriving.
        self._reading: Exchange | None = None
        # By path.
        self._offers: Latest[bytes, _Offer] = Latest(MAX_SHORTCUTS)
        # The one that takes the request whose body is arriving, and that request's headers.
        self._taking: tuple[Shortcut, dict[bytes, bytes]] | None = None
        self._url = b""
        self._headers: list[tuple[bytes, bytes]] = []
        self._head_bytes = 0
        self._paused = False

    def shut(self) -> None:
        """Close the connection after the reply that is under way."""
        if self.exchanges:
            self.exchanges[0].keep_alive = False
        else:
            self.transport.close()

    def end_if_silent(self, for_s: float) -> None:
        """End a connection that has been silent for so long, also in the middle of a body."""
        since_s = time.monotonic() - for_s
        if not self.exchanges:
            if self.quiet_since_s < since_s:
                self.transport.close()
        elif self.exchanges[0].starved_since_s < since_s:
            self._refuse(f"no more of the body came for {for_s:g} s")

    def on_tenant(self, tenant: str, is_worker: bool) -> None:
        """Note whose request this is, once a route has found that out."""
        self.reader.tenant = tenant

    # The transport's side.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.reader = Reader(self.transport)
        self._client = transport.get_extra_info("peername")
        self._server = (transport.get_extra_info("sockname") or (None, None))[:2]
        self._scheme = "http" if transport.get_extra_info("ssl_object") is None else "https"
        self.connections.add(self)
        self.writable.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.connections.discard(self)
        self._parser = self._reading = None
        self.writable.set()
        while self.exchanges:
            self.exchanges.pop().leave()

    def pause_writing(self) -> None:
        self.writable.clear()

    def resume_writing(self) -> None:
        self.writable.set()

    def data_received(self, data: bytes) -> None:
        if self._reading is not None and self._reading.is_upgrade:
            self._reading.feed(data)
            return
        # Counted from the last piece of a body, since httptools would keep any amount of a head.
        self._head_bytes += len(data)
        while data and self._parser is not None:
            try:
                self._parser.feed_data(data)
                data = b""
            except httptools.HttpParserUpgrade as upgrade:
                data = data[upgrade.args[0] :]
                if self.is_web and _asks_for_websocket(self._headers):
                    self._begin_websocket(data)
                else:
                    data = self._without_upgrade() + data
            except httptools.HttpParserError as error:
                if isinstance(error.__context__, _HeadTooLarge):
                    break
                self._refuse(f"this is no valid HTTP request: {error.__context__ or error}")
        if self._head_bytes > self.max_head_bytes and self._parser is not None:
            most = self.max_head_bytes
            limit = f"{most // MB} MB" if most >= MB else f"{most // KB} KB"
            self._refuse(f"the headers are over the limit of {limit}", self.large_head_status)

    # The parser's side.

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        # A trailer must not pass for a header.
        if self._reading is None:
            self._headers.append((name.lower(), value.rstrip(b" \t")))

    def on_headers_complete(self) -> None:
        parser = cast(httptools.HttpRequestParser, self._parser)
        if self._head_bytes > self.max_head_bytes:
            # The read that ends a head may also hold its body, which does not count.
            lines_bytes = sum(len(name) + len(value) + 4 for name, value in self._headers)
            if len(self._url) + lines_bytes > self.max_head_bytes:
                raise _HeadTooLarge
        if parser.should_upgrade():
            return
        url, pairs, headers = self._url, self._headers, dict(self._headers)
        self._url, self._headers, self._head_bytes = b"", [], 0
        keep_alive = parser.get_http_version() == "1.1" and parser.should_keep_alive()
        offer, shortcut = self._offers.get(url), self._web_shortcut
        if offer and offer.header_names == headers.keys() and parser.get_method() == b"POST":
            shortcut, scope = offer.shortcut, offer.scope.copy()
        else:
            scope = self._scope_of(parser, url)
        scope["headers"] = pairs
        self._reading = exchange = Exchange(self, scope, keep_alive=keep_alive)
        if (
            shortcut is not None
            and keep_alive
            and int(headers.get(b"content-length", 0)) <= INLINE_ARGUMENT_BYTES
            and not (b"transfer-encoding" in headers or b"expect" in headers)
            and not (self.exchanges or self.transport.is_closing())
        ):
            self._taking, exchange.starved_since_s = (shortcut, headers), time.monotonic()
            self.exchanges.append(exchange)
        else:
            exchange.awaits_continue = b"expect" in headers and scope["http_version"] == "1.1"
            self._queue(exchange, self.app)

    def on_body(self, data: bytes) -> None:
        self._head_bytes, self.quiet_since_s = 0, time.monotonic()
        if self._reading is not None and self._taking is not None:
            self._reading.unread.append(data)
            self._reading.starved_since_s = self.quiet_since_s
        elif self._reading is not None:
            self._reading.feed(data)

    def on_message_complete(self) -> None:
        if (exchange := self._reading) is None:
            return
        exchange.received, self._reading = True, None
        if self._taking is not None:
            (shortcut, headers), self._taking = self._taking, None
            exchange.starved_since_s = math.inf
            shortcut.begin(exchange, headers, b"".join(exchange.unread))
            return
        exchange.wake()
        if exchange.replied and not exchange.keep_alive:
            self.transport.close()

    # The exchanges' side.

    def read(self, *, on: bool) -> None:
        on = on and len(self.exchanges) < 2
        if self._paused == on and not self.transport.is_closing():
            self._paused = not on
            (self.transport.resume_reading if on else self.transport.pause_reading)()

    def on_replied(self, exchange: Exchange) -> None:
        self.exchanges.popleft()
        self.reader.may_stall = False
        self.quiet_since_s = time.monotonic()
        # A client that is still sending would see a reset, and not the reply.
        is_sending = exchange is self._reading and not (
            exchange.awaits_continue or exchange.is_upgrade
        )
        if not (exchange.keep_alive or is_sending):
            self.transport.close()
            return
        if self.exchanges:
            self.serve(self.exchanges[0])
        if self._paused:
            self.read(on=True)

    def serve(self, exchange: Exchange, app: ASGIApp | None = None) -> None:
        self._tasks.add(task := self._loop.create_task(_answer(exchange, app or self.app)))
        task.add_done_callback(self._tasks.discard)

    def _queue(self, exchange: Exchange, app: ASGIApp) -> None:
        self.exchanges.append(exchange)
        if len(self.exchanges) == 1 and not self.transport.is_closing():
            self.serve(exchange, app)
        else:
            self.read(on=False)

    def _scope_of(self, parser: httptools.HttpRequestParser, target: bytes) -> dict[str, Any]:
        url = httptools.parse_url(target)
        path = (url.path or b"/").decode("ascii")
        return {
            "type": "http",
            "http_version": parser.get_http_version(),
            "method": parser.get_method().decode(),
            "path": unquote(path) if "%" in path else path,
            "raw_path": url.path or b"/",
            "query_string": url.query or b"",
            "client": self._client,
            "server": self._server,
            "scheme": self._scheme,
            ON_TENANT: self.on_tenant,
            OFFER_SHORTCUT: self._add_shortcut,
        }

    def _add_shortcut(self, shortcut: Shortcut) -> None:
        """Take requests like the one that is being answered to this from now on."""
        if self.is_web:
            self._web_shortcut = shortcut
        elif self.exchanges and self.exchanges[0].keep_alive:
            scope = self.exchanges[0].scope
            names = {name for name, _ in scope["headers"]}
            if b"content-length" in names and not scope["query_string"]:
                self._offers.keep(scope["raw_path"], _Offer(shortcut, names, dict(scope)))

    def _begin_websocket(self, early: bytes) -> None:
        """Hand all further bytes of the connection to this request, as a WebSocket."""
        assert self._parser is not None
        try:
            scope = self._scope_of(self._parser, self._url)
        except (httptools.HttpParserInvalidURLError, UnicodeError):
            self._refuse("this is no valid HTTP request: its address cannot be read")
            return
        scope |= {"headers": self._headers, IS_WEBSOCKET: True}
        self._parser, self._reading = None, Exchange(self, scope, keep_alive=False)
        self._reading.is_upgrade = True
        self._queue(self._reading, self.app)
        if early:
            self._reading.feed(early)

    def _without_upgrade(self) -> bytes:
        """Return the last head without its Upgrade header, or the parser would skip its body.

        Java's client, for one, offers HTTP/2 that way with every request.
        """
        assert self._parser is not None
        if (method := self._parser.get_method()) == b"CONNECT":
            self._refuse("this server is no proxy")
            return b""
        version = self._parser.get_http_version().encode()
        kept = [b": ".join(each) for each in self._headers if each[0] != b"upgrade"]
        line, self._url, self._headers = b"%b %b HTTP/%b" % (method, self._url, version), b"", []
        self._parser = httptools.HttpRequestParser(self)
        return b"\r\n".join([line, *kept, b"", b""])

    def _refuse(self, why: str, status: int = 400) -> None:
        """Answer with an error and stop parsing, since no more input can be understood."""
        self._parser = None
        if self._reading is not None and (self._reading.started or len(self.exchanges) > 1):
            self.transport.close()
        elif self._reading is None and self.exchanges:
            self.exchanges[-1].keep_alive = False
        else:
            while self.exchanges:
                self.exchanges.pop().leave()
            scope = {"type": "http", "http_version": "1.1", "method": "GET"}
            self._queue(Exchange(self, scope, keep_alive=False), refusal(status, why))


def _asks_for_websocket(headers: list[tuple[bytes, bytes]]) -> bool:
    return any(name == b"upgrade" and value.lower() == b"websocket" for name, value in headers)


async def _answer(exchange: Exchange, app: ASGIApp) -> None:
    scope, receive, send = exchange.scope, exchange.receive, exchange.send
    try:
        await app(scope, receive, send)
        if exchange.unsent is not None:
            await exchange.flush()
    except Exception as error:
        report("server", error, "uncaught_exception")
        if not exchange.started:
            exchange.keep_alive = False
            await internal_error(error)(scope, receive, send)
    finally:
        exchange.discard_unsent()
        if not (exchange.replied or exchange.gone):
            exchange.transport.close()
