"""HTTP to the server: one kept connection a thread, and its refusals as exceptions."""

import http.client
import json
import os
import select
import socket
import threading
import time
from typing import Any, cast
from urllib.parse import quote, urlencode, urlsplit

from roost.model.errors import (
    ERRORS_BY_STATUS,
    InvalidInput,
    RoostError,
    Unauthorized,
    Unavailable,
)
from roost.sdk.context import context
from roost.sdk.home import Address, find_address

CONNECT_TIMEOUT_S = 10
# Longer than any wait that a request asks of the server, a whole deploy included.
REPLY_TIMEOUT_S = 3700
# Well under the server's own limit, so that it never closes a connection as a request leaves.
IDLE_REUSE_S = 30
# How long a request that is safe to repeat waits for a restarting server.
RECONNECT_S = 30


class ConnectionLost(Unavailable):
    """There was no reply, as opposed to a refusal."""


class _Link:
    def __init__(self, address: Address) -> None:
        try:
            url = urlsplit(address.url)
            host, port = url.hostname, url.port
        except ValueError:
            host = None
        if not host or url.scheme not in ("http", "https"):
            raise InvalidInput(f"ROOST_URL must be like http://host:port, not {address.url!r:.80}")
        if not (address.token.isascii() and address.token.isprintable()):
            raise Unauthorized("ROOST_TOKEN must be printable ASCII")
        kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
        self.connection = kind(host, port, timeout=CONNECT_TIMEOUT_S)
        self.address = address
        self.prefix = url.path
        self.pid = os.getpid()
        self.used_at_s = time.monotonic()

    def __del__(self) -> None:
        if hasattr(self, "connection"):
            self.connection.close()

    def is_reusable(self) -> bool:
        if self.pid != os.getpid() or time.monotonic() - self.used_at_s > IDLE_REUSE_S:
            return False
        if self.connection.sock is None:
            return False
        # Between requests there is nothing to read but the server's hanging up.
        poll = select.poll()
        poll.register(self.connection.sock, select.POLLIN)
        return not poll.poll(0)

    def exchange(
        self, method: str, path: str, body: bytes | None, headers: dict[str, str] | None
    ) -> tuple[int, bytes]:
        connection = self.connection
        if connection.sock is None:
            connection.connect()
            cast(socket.socket, connection.sock).settimeout(REPLY_TIMEOUT_S)
        headers = {"Authorization": f"Bearer {self.address.token}".strip(), **(headers or {})}
        if namespace := os.environ.get("ROOST_NAMESPACE"):
            headers["Roost-Namespace"] = quote(namespace.strip(), errors="backslashreplace")
        connection.request(method, self.prefix + path, body, headers)
        # Left to its finalizer, closing would swallow a Ctrl-C that came at that moment.
        with connection.getresponse() as response:
            data = response.read()
        self.used_at_s = time.monotonic()
        return response.status, data


_local = threading.local()


def request(
    method: str,
    path: str,
    body: bytes | None = None,
    *,
    headers: dict[str, str] | None = None,
    patient: bool = False,
) -> bytes:
    """Send one request. A `patient` one is repeated while the server restarts."""
    deadline_s = None
    while True:
        try:
            return _request_once(method, path, body, headers)
        except ConnectionLost:
            deadline_s = deadline_s or time.monotonic() + RECONNECT_S
            if not patient or time.monotonic() > deadline_s:
                raise
            time.sleep(0.2)


def request_json(method: str, path: str, body: object = None, *, patient: bool = False) -> Any:
    data = None if body is None else json.dumps(body).encode()
    return json.loads(request(method, path, data, patient=patient))


def get(path: str, *, patient: bool = False, **query: object) -> Any:
    given = {name: value for name, value in query.items() if value is not None}
    encoded = urlencode(given, errors="backslashreplace")
    return request_json("GET", f"{path}?{encoded}" if given else path, patient=patient)


def _request_once(
    method: str, path: str, body: bytes | None, headers: dict[str, str] | None
) -> bytes:
    # Taken out while in use, so that an interrupted exchange is never continued.
    link: _Link | None = _local.__dict__.pop("link", None)
    if link is None or not link.is_reusable():
        try:
            # Looked up afresh, since a restarted server may have another port.
            link = _Link(context.address or find_address())
        except Unavailable as error:
            raise ConnectionLost(str(error)) from None
    try:
        status, data = link.exchange(method, path, body, headers)
    except (OSError, http.client.HTTPException) as error:
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise ConnectionLost(
            f"no answer from the server at {link.address.url} ({cause:.100}); "
            "is `roost serve` running?"
        ) from None
    _local.link = link
    if status >= 300:
        raise _refusal(status, data, link.address.url)
    return data


def _refusal(status: int, data: bytes, url: str) -> RoostError:
    try:
        message = str(json.loads(data)["error"]["message"])
    except (ValueError, KeyError, TypeError):
        return Unavailable(f"{url} answered {status}, but not as a Roost server does")
    return ERRORS_BY_STATUS.get(status, RoostError)(message)
