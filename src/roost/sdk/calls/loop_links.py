"""Connections on which an event loop awaits the reply to a POST itself, with no thread.

A quick `remote_async` gets its result here. The connections are limited, so a call that outlasts
its first wait is left to the shared `pollers`.

Only a plain success is read on the loop. Connecting, a long reply, a refusal and a repeat may all
block, so they are left to a thread and to the transport's own rules.
"""

import asyncio
import http.client
import socket
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import cast
from weakref import WeakKeyDictionary

from roost.model.errors import RoostError
from roost.sdk.connection.link import Link, new_link
from roost.sdk.connection.posting import JOINED_BYTES, Reply, plain_body, read_rest, whole_head
from roost.sdk.context import context
from roost.sdk.transport import flush_main_output, resume_post

# Of one event loop. Each is a descriptor here and in the server, where a tenant's are limited.
MAX_LINKS = 64

_WOULD_BLOCK: tuple[type[OSError], ...] = (BlockingIOError,)
# A Python may be built without TLS.
with suppress(ImportError):
    import ssl

    _WOULD_BLOCK += (ssl.SSLWantReadError, ssl.SSLWantWriteError)


@dataclass(slots=True)
class _Pool:
    idle: list[Link] = field(default_factory=list)
    lent: int = 0


_pools: WeakKeyDictionary[asyncio.AbstractEventLoop, _Pool] = WeakKeyDictionary()


@asynccontextmanager
async def borrow(wait_s: float) -> AsyncIterator[Link | None]:
    """Lend a connection for a request that waits so long, or None if there is none to be had."""
    pool = _pools.setdefault(asyncio.get_running_loop(), _Pool())
    if pool.lent >= MAX_LINKS:
        yield None
        return
    pool.lent += 1
    link = None
    try:
        while pool.idle and not pool.idle[-1].is_reusable():
            pool.idle.pop()
        link = pool.idle.pop() if pool.idle else await asyncio.to_thread(_connect, wait_s)
        yield link
    except BaseException as error:
        # A refusal has been read to its end. An interrupted exchange must never be continued.
        link = link if isinstance(error, RoostError) else None
        raise
    finally:
        pool.lent -= 1
        if link is not None:
            link.used_at_s = time.monotonic()
            pool.idle.append(link)


async def post(
    link: Link, path: str, body: bytes, wait_s: float
) -> tuple[Callable[[], bytes], bool]:
    """Send a repeatable POST, and wait until its reply begins.

    Returns a function that gives the reply's body or raises its refusal, and whether the whole
    body has come. If not, that function may block.
    """
    flush_main_output()
    connection = cast(socket.socket, link.connection.sock)
    try:
        begun = await _exchange(connection, whole_head(link.head(path, None), body) + body)
    except OSError as error:
        return partial(resume_post, link, partial(_fail, error), path, body, wait_s), False
    context.has_met_server, context.has_given_up = not link.address.embedded, False
    if (data := plain_body(begun)) is not None:
        return lambda: data, True
    return partial(resume_post, link, partial(_read_rest, link, begun), path, body, wait_s), False


def _connect(wait_s: float) -> Link | None:
    # The request that is then made in a thread meets the same failure, and knows whether to wait.
    with suppress(OSError, http.client.HTTPException, RoostError):
        (link := new_link()).connect(wait_s)
        return link
    return None


async def _exchange(connection: socket.socket, request: bytes) -> bytes:
    """Send a request and return the reply's first bytes. The loop's `sock_` methods refuse TLS."""
    loop, fd, timeout_s = asyncio.get_running_loop(), connection.fileno(), connection.gettimeout()
    connection.setblocking(False)
    try:
        async with asyncio.timeout(timeout_s):
            while request:
                try:
                    request = request[connection.send(request) :]
                except _WOULD_BLOCK:
                    await until_ready(fd, loop.add_writer, loop.remove_writer)
            while True:
                await until_ready(fd, loop.add_reader, loop.remove_reader)
                with suppress(*_WOULD_BLOCK):
                    return connection.recv(JOINED_BYTES)
    finally:
        connection.settimeout(timeout_s)


async def until_ready(fd: int, add: Callable[..., object], remove: Callable[[int], object]) -> None:
    ready = asyncio.Event()
    add(fd, ready.set)
    try:
        await ready.wait()
    finally:
        remove(fd)


def _read_rest(link: Link, begun: bytes) -> Reply:
    reply = read_rest(begun, cast(socket.socket, link.connection.sock))
    if reply.will_close:
        link.connection.close()
    return reply


def _fail(error: OSError) -> Reply:
    raise error
