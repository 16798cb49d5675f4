"""The HTTP connection that each thread keeps to the server, and failover among a cluster's URLs."""

import _socket
import http.client
import os
import re
import selectors
import socket
import threading
import time
from collections.abc import Iterable
from typing import cast
from urllib.parse import quote, urlsplit

from roost.model.errors import InvalidInput, RoostError, Unauthorized, Unavailable
from roost.sdk.connection.home import Address, find_address
from roost.sdk.connection.posting import HUNG_UP, Reply, read_reply, receive_reply, send_request
from roost.sdk.connection.refusals import GATEWAY_STATUSES, is_roosts, refusal
from roost.sdk.connection.tls import tls_for
from roost.sdk.context import context
from roost.wire.borrowing import borrow
from roost.wire.padding import PADDED
from roost.wire.sdk_protocol import OWN_PROTOCOL, PRIVATE_PATHS, PROTOCOL_HEADER, SUBMIT_PATH

# A body in pieces needs a Content-Length, and is read again if the request is repeated.
Body = bytes | Iterable[memoryview] | None

CONNECT_TIMEOUT_S = 10
# Longer than any wait that a request asks of the server, a whole deploy included.
REPLY_TIMEOUT_S = 3700
# Well under the server's own limit, so that it never closes a connection as a request leaves.
IDLE_REUSE_S = 30
# A controller that is this much later than it was asked to be may have hung.
HANG_S = 5.0
# One that still passes its health check gets this much longer.
BUSY_S = 60.0
# A server whose background work is failing still serves calls.
SERVING_PATH = "/healthz?background=0"

_FREQUENT_PATHS = (SUBMIT_PATH, "/v1/sdk/outcomes")
_PLAIN_URL = re.compile(r"https?://([\w.:\[\]-]+)", re.ASCII)


class ConnectionLost(Unavailable):
    """There was no reply, or one that says to try again, as opposed to a refusal."""

    def __init__(
        self, message: str, *, untouched: bool, expected_back: bool = False, answered: bool = False
    ) -> None:
        super().__init__(message)
        # The request is known to have had no effect.
        self.untouched = untouched
        # A cluster or a proxy stands at that URL, so the server's absence is probably brief.
        self.expected_back = expected_back
        # A controller is there, and is itself waiting, as for its store.
        self.answered = answered
        # It is letting its running calls finish, and the wait for its successor has yet to begin.
        self.stopping = False


def open_connection(url: str, address: Address) -> tuple[http.client.HTTPConnection, str]:
    """Return a connection that is yet to connect, and the path that comes before every route."""
    try:
        parts = urlsplit(url)
        host, port = parts.hostname, parts.port
    except ValueError:
        host = None
    if not host or parts.scheme not in ("http", "https"):
        raise InvalidInput(f"ROOST_URL must be like http://host:port, not {url!r:.80}")
    if (tls := tls_for(url, address.ca, address.certificate)) is None:
        connection = http.client.HTTPConnection(host, port, CONNECT_TIMEOUT_S)
    else:
        port = port or (443 if parts.scheme == "https" else 80)
        connection = http.client.HTTPSConnection(host, port, timeout=CONNECT_TIMEOUT_S, context=tls)
    if context.relay is not None:
        from roost.sdk.connection.relayed import use_relay

        use_relay(connection, context.relay)
    return connection, parts.path


class Link:
    """A connection to the server, which takes one request at a time."""

    # Which of several URLs to try: the one after the last that failed.
    turn = 0

    def __init__(self, address: Address) -> None:
        self.urls = [url.strip().rstrip("/") for url in address.url.split(",") if url.strip()]
        self.turn = Link.turn
        self.url = self.urls[self.turn % len(self.urls)] if self.urls else address.url
        self.connection, self.prefix = open_connection(self.url, address)
        if not (address.token.isascii() and address.token.isprintable()):
            raise Unauthorized("ROOST_TOKEN must be printable ASCII")
        self.address = address
        # Empty unless the URL is so plain that nothing in it needs escaping.
        self._host = plain[1] if (plain := _PLAIN_URL.fullmatch(self.url)) else ""
        self.pid = os.getpid()
        self.used_at_s = time.monotonic()
        self._timeout_s = 0.0

    def __del__(self) -> None:
        if hasattr(self, "connection"):
            self.connection.close()

    def is_reusable(self) -> bool:
        if self.pid != os.getpid() or time.monotonic() - self.used_at_s > IDLE_REUSE_S:
            return False
        # Between requests there is nothing to read but the server's hanging up.
        return self.connection.sock is not None and not _is_readable(self.connection.sock)

    def connect(self, wait_s: float | None) -> None:
        connection = self.connection
        if connection.sock is None and len(self.urls) == 1:
            connection.connect()
        elif connection.sock is None:
            # The kernel accepts connections also for a process that is frozen.
            connection.timeout = HANG_S / 2
            if (reply := self.exchange("GET", SERVING_PATH, None, None)).status != 200:
                raise _told_to_wait(self, reply, untouched=True)
        # With another controller to turn to, one that is frozen or cut off is not waited for.
        timeout_s = REPLY_TIMEOUT_S if wait_s is None or len(self.urls) == 1 else wait_s + HANG_S
        if timeout_s != self._timeout_s:
            cast(socket.socket, connection.sock).settimeout(timeout_s)
            self._timeout_s = timeout_s

    def exchange(self, method: str, path: str, body: Body, headers: dict[str, str] | None) -> Reply:
        connection = self.connection
        if path in _FREQUENT_PATHS and self._host and isinstance(body, bytes) and connection.sock:
            send_request(connection.sock, self.head(path, headers), body)
            self._await_reply()
            if (reply := receive_reply(connection.sock)).will_close:
                connection.close()
        else:
            try:
                self.send(method, path, body, {"Prefer": PADDED, **(headers or {})})
            except HUNG_UP:
                if connection.sock is None or not body:
                    raise
            self._await_reply()
            # Left to its finalizer, closing would swallow a Ctrl-C that came at that moment.
            with connection.getresponse() as response:
                reply = read_reply(response)
        self.used_at_s = time.monotonic()
        return reply

    def _await_reply(self) -> None:
        """Wait past the timeout for a controller that is only busy, as repeats add to its load."""
        if not 0 < self._timeout_s < REPLY_TIMEOUT_S:
            return
        deadline_s = time.monotonic() + self._timeout_s + BUSY_S
        with selectors.DefaultSelector() as selector:
            selector.register(cast(socket.socket, self.connection.sock), selectors.EVENT_READ)
            while not selector.select(self._timeout_s):
                if time.monotonic() > deadline_s or not self._is_serving():
                    raise TimeoutError("timed out")

    def _is_serving(self) -> bool:
        """Ask on another connection. Raises OSError if there is no answer."""
        other = Link(self.address._replace(url=self.url))
        other.connection.timeout = HANG_S / 2
        return other.exchange("GET", SERVING_PATH, None, None).status == 200

    def head(self, path: str, headers: dict[str, str] | None) -> str:
        """The line and the headers of a POST, without its length."""
        host = self._host or urlsplit(self.url).netloc.rpartition("@")[2]
        lines = [f"{name}: {text}\r\n" for name, text in self._headers(path, headers).items()]
        return f"POST {self.prefix}{path} HTTP/1.1\r\nHost: {host}\r\n{''.join(lines)}"

    def send(self, method: str, path: str, body: Body, headers: dict[str, str] | None) -> None:
        self.connection.request(method, self.prefix + path, body, self._headers(path, headers))

    def _headers(self, path: str, more: dict[str, str] | None) -> dict[str, str]:
        headers = {"Authorization": f"Bearer {self.address.token}".strip(), **(more or {})}
        if path.startswith(PRIVATE_PATHS):
            headers[PROTOCOL_HEADER] = OWN_PROTOCOL
        if namespace := os.environ.get("ROOST_NAMESPACE"):
            headers["Roost-Namespace"] = quote(namespace.strip(), errors="backslashreplace")
        return headers


def _is_readable(connection: socket.socket) -> bool:
    # Past TLS and green sockets, and without `select.poll`, which eventlet removes.
    try:
        borrow(connection.fileno()).recv(1, _socket.MSG_PEEK | _socket.MSG_DONTWAIT)
    except OSError as error:
        # Another error means that the app has closed the descriptor, or the server its end.
        return not isinstance(error, BlockingIOError)
    return True


_local = threading.local()


def current_address() -> Address:
    if context.address is None:
        return find_address()
    return context.address._replace(url=context.urls() or context.address.url)


def new_link() -> Link:
    try:
        # Looked up afresh, since a restarted server may have another port.
        return Link(current_address())
    except Unavailable as error:
        raise ConnectionLost(str(error), untouched=True) from None


def take_link() -> Link:
    # Taken out while in use, so that an interrupted exchange is never continued.
    link: Link | None = _local.__dict__.pop("link", None)
    return link if link is not None and link.is_reusable() else new_link()


def keep_link(link: Link) -> None:
    """Leave a connection for this thread's next request."""
    _local.link = link


def request_once(
    method: str, path: str, body: Body, headers: dict[str, str] | None, wait_s: float | None
) -> bytes:
    link, untouched = take_link(), True
    try:
        link.connect(wait_s)
        untouched = False
        reply = link.exchange(method, path, body, headers)
    except (OSError, http.client.HTTPException) as error:
        raise no_reply(link, error, untouched=untouched) from None
    context.has_met_server, context.has_given_up = not link.address.embedded, False
    failure = refused(link, reply) if reply.status >= 300 else None
    if not isinstance(failure, ConnectionLost):
        _local.link = link
    if failure is not None:
        raise failure
    return reply.data


def open_request(method: str, path: str, timeout_s: float) -> socket.socket:
    """Send a request once, on a new connection, and return that with the reply unread."""
    link = new_link()
    try:
        link.connect(None)
        link.send(method, path, None, {"Connection": "close"})
    except (OSError, http.client.HTTPException) as error:
        raise no_reply(link, error, untouched=True) from None
    taken, link.connection.sock = cast(socket.socket, link.connection.sock), None
    taken.settimeout(timeout_s)
    return taken


def no_reply(link: Link, error: Exception, *, untouched: bool) -> RoostError:
    # At an http:// URL it is a stranger that has a former controller's address.
    if (why := getattr(error, "verify_message", None)) and not link.url.startswith("http:"):
        return Unauthorized(
            f"the certificate of {link.url} is not trusted ({why}); "
            "ROOST_CA_FILE names one that vouches for it"
        )
    Link.turn = link.turn + 1
    context.has_met_server |= not (untouched or link.address.embedded)
    cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return ConnectionLost(
        f"no answer from the server at {link.address.url} ({cause:.100}); "
        "is `roost serve` running?",
        untouched=untouched,
        expected_back=len(link.urls) > 1,
    )


def refused(link: Link, reply: Reply) -> RoostError:
    if is_roosts(reply.data):
        says_to_wait = reply.status == 503 and bool(reply.retry_after)
    else:
        says_to_wait = reply.status in GATEWAY_STATUSES
    if not says_to_wait:
        return refusal(reply.status, reply.data, link.url)
    stopping = b'"stopping":true' in reply.data
    if stopping and link.address.embedded:
        # An embedded server has no successor.
        return refusal(reply.status, reply.data, link.url)
    lost = _told_to_wait(link, reply, untouched=stopping or b'"code":"standby"' in reply.data)
    lost.stopping = stopping
    return lost


def _told_to_wait(link: Link, reply: Reply, *, untouched: bool) -> ConnectionLost:
    """The error for a reply that says to try again. A proxy's tells nothing of the server."""
    Link.turn = link.turn + 1
    message = str(refusal(reply.status, reply.data, link.url))
    answered = is_roosts(reply.data)
    return ConnectionLost(message, untouched=untouched, expected_back=True, answered=answered)
