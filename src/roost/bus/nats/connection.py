"""A connection to NATS, and the names that one cluster uses there."""

import asyncio
import logging
import ssl
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

import nats.errors
from nats.aio.client import Client
from nats.js.errors import APIError

from roost.bus.tasks import end_tasks
from roost.model import events
from roost.model.errors import InvalidInput, Unavailable
from roost.sdk.connection.tls import trusting

# What a request to NATS can raise while a server is down or a leader is being elected.
TROUBLE = (nats.errors.Error, OSError, TimeoutError)

CONNECT_S = 10.0
REQUEST_S = 1.5
RETRY_S = 0.2
MAX_SERVERS = 16
# A refusal that lasts is logged this often.
COMPLAIN_EVERY_S = 60.0
# The library logs a traceback for every attempt to reconnect.
logging.getLogger("nats").setLevel(logging.CRITICAL)


def parse_servers(text: str) -> list[str]:
    urls = [each.strip() for each in text.split(",") if each.strip()]
    for url in urls:
        with suppress(ValueError):
            parts = urlsplit(url)
            if (
                parts.scheme in ("nats", "tls")
                and parts.hostname
                and parts.port != 0
                and "@" not in parts.path
            ):
                continue
        raise InvalidInput(
            f"--bus takes nats://HOST:PORT or tls://HOST:PORT, not {_bare(url)!r:.80}"
        )
    if not 0 < len(urls) <= MAX_SERVERS:
        raise InvalidInput(f"--bus takes 1 to {MAX_SERVERS} URLs, separated by commas")
    # The servers of a cluster tell a client of each other, so all must be trusted alike.
    if len({urlsplit(url).scheme for url in urls}) > 1:
        raise InvalidInput("the URLs of --bus must all be nats://, or all tls://")
    return urls


def cause_of(error: Exception) -> str:
    if isinstance(error, APIError) and error.description:
        return error.description
    if isinstance(error, nats.errors.SecureConnWantedError):
        return "it offers no TLS, which tls:// asks for"
    return str(error).removeprefix("nats: ") or type(error).__name__


def _bare(url: str) -> str:
    """A URL without its password."""
    scheme, separator, rest = url.partition("://")
    return f"{scheme}://{rest.rpartition('@')[2]}" if separator else url.rpartition("@")[2]


def _credentials(servers: Sequence[str]) -> dict[str, Any]:
    """The URLs' credentials, decoded, since the library would not undo percent-encoding."""
    for parts in map(urlsplit, servers):
        if parts.username and parts.password is None:
            return {"token": unquote(parts.username)}
        if parts.username:
            return {"user": unquote(parts.username), "password": unquote(parts.password or "")}
    return {}


class Connection:
    def __init__(self, cluster_id: str) -> None:
        self.client = Client()
        self.js = self.client.jetstream(timeout=REQUEST_S)
        # Set if NATS has refused this client for good. A mere outage is waited out.
        self.closed = asyncio.Event()
        self.cause = "no answer"
        # Why JetStream stores nothing, if a controller has found that it does not.
        self.outage: str | None = None
        self._id = cluster_id
        self._given_up = False
        self._complained_s = -COMPLAIN_EVERY_S

    def name(self, what: str) -> str:
        """The cluster's name for a stream or a bucket."""
        return f"roost-{self._id}-{what}"

    def subject(self, direction: str, node: str) -> str:
        return f"roost.{self._id}.{direction}.{node}"

    def complain(self, why: str) -> None:
        """Log a refusal by JetStream that the caller will keep trying against."""
        if (now_s := time.monotonic()) - self._complained_s >= COMPLAIN_EVERY_S:
            self._complained_s = now_s
            events.warning("bus_failed", why)

    async def open(self, servers: Sequence[str], ca: str | None) -> None:
        """Connect. For tls:// servers, `ca` has certificates to trust beside the system's."""
        # With a context, the library insists on TLS for every server, discovered ones included.
        tls = trusting(ca) if urlsplit(servers[0]).scheme == "tls" else None
        opened: asyncio.Future[None] = asyncio.get_running_loop().create_future()

        async def on_error(error: Exception) -> None:
            if self._given_up:
                # The library's attempts to reconnect can swallow the cancel that should end them,
                # and would then keep the process from exiting. Each one that fails comes here.
                raise asyncio.CancelledError
            self.cause = cause_of(error)
            if tls is None and isinstance(error, ssl.SSLError):
                self.cause = "it demands TLS; name it as tls://"
            if "authorization" in self.cause.lower() and not opened.done():
                opened.set_exception(InvalidInput("NATS refuses the password in --bus"))

        async def on_close() -> None:
            self.closed.set()

        async def on_return() -> None:
            events.info("bus_reconnected")

        async def connect() -> None:
            try:
                await self.client.connect(
                    list(map(_bare, servers)), error_cb=on_error, closed_cb=on_close,
                    reconnected_cb=on_return, name="roost", tls=tls, connect_timeout=2,
                    max_reconnect_attempts=-1, ping_interval=2, **_credentials(servers),
                    reconnect_time_wait=RETRY_S,  # type: ignore[arg-type]
                )  # fmt: skip
            except TROUBLE as error:
                opened.set_exception(error)
            else:
                opened.set_result(None)

        connecting = asyncio.create_task(connect())
        try:
            await asyncio.wait_for(opened, CONNECT_S)
        except TROUBLE as error:
            cause = self.cause if isinstance(error, TimeoutError) else error
            where = ", ".join(map(_bare, servers))
            raise Unavailable(f"cannot connect to NATS at {where}: {cause}") from None
        finally:
            await end_tasks([connecting])

    async def close(self) -> None:
        async def close() -> None:
            with suppress(*TROUBLE):
                await self.client.close()

        # In a task, since the library lets out the cancel with which it ends its own reconnecting.
        closing = asyncio.create_task(close())
        await asyncio.wait([closing], timeout=REQUEST_S)
        closing.cancel()
        self._given_up = True


def describe_outage(connection: Connection, error: Exception) -> str:
    """Say why JetStream has failed to store a message."""
    if not connection.client.is_connected:
        return connection.outage or "NATS cannot be reached"
    # On a full disk NATS hangs or stops answering writes, and tells its clients nothing.
    return (
        f"NATS stores no messages ({cause_of(error):.200}); "
        "if its disk is full, free some room and restart NATS"
    )
