"""Calls that go straight to a worker that is fused with this one (see `wire.workers.line`)."""

from __future__ import annotations

import os
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from roost.model.calls import format_id
from roost.model.errors import NotFound, Unavailable
from roost.model.limits import INLINE_ARGUMENT_BYTES, KB
from roost.sdk.calls import client
from roost.sdk.calls.target import Target, new_key
from roost.sdk.connection.retrying import MAX_BACKOFF_S, OUTAGE_S
from roost.sdk.context import context
from roost.sdk.outcome import Outcome
from roost.wire.borrowing import borrow
from roost.wire.workers import line


class _Line:
    def __init__(self, fd: int, retries: int) -> None:
        self.fd = fd
        self.retries = retries
        self.number = 0
        self.in_use = threading.Lock()


_lines: dict[str, _Line] = {}
_taking_offers = threading.Lock()
# A function's own forks must not talk on its lines.
os.register_at_fork(after_in_child=_lines.clear)


def call(target: Target, arguments: bytes) -> Outcome | None:
    """Call a fused worker. Returns None if the call has not begun and must go by the controller."""
    with _request(target, arguments) as sent:
        if sent is None:
            return None
        _let_greenlets_run(sent.fd)
        if (answer := _answer(target, sent)) is None:
            return None
        return answer if isinstance(answer, Outcome) else _await_record(answer)


async def call_async(target: Target, arguments: bytes) -> Outcome | None:
    import asyncio

    from roost.sdk.calls.loop_links import until_ready
    from roost.sdk.calls.pollers import outcome_of

    loop = asyncio.get_running_loop()
    with _request(target, arguments) as sent:
        if sent is None:
            return None
        await until_ready(sent.fd, loop.add_reader, loop.remove_reader)
        if not isinstance(answer := _answer(target, sent), str):
            return answer
        known = await asyncio.to_thread(_await_known, answer)
        return known[0] if known else await outcome_of(answer)


@contextmanager
def _request(target: Target, arguments: bytes) -> Iterator[_Line | None]:
    """Send a call and give its line, or None. An interruption of the block cancels the call."""
    found = _lines.get(target.function) or _take_offers(target.function)
    parent, options = context.call_id, target.options
    if (
        found is None
        or parent is None
        # A retry's arguments would have to fit in a worker's inbox.
        or (len(arguments) > INLINE_ARGUMENT_BYTES and options.get("retries", found.retries))
        or not found.in_use.acquire(blocking=False)
    ):
        yield None
        return
    key = new_key()
    settings = (options.get(name, -1) for name in ("timeout_s", "retries", "retry_backoff_s"))
    body = line.OPTIONS.pack(parent, *settings, bytes.fromhex(key)) + arguments
    found.number += 1
    try:
        try:
            line.send(found.fd, line.Message(line.CALL, found.number, 0, body))
        except OSError:
            _hang_up(target.function, found)
        yield found if found.fd >= 0 else None
    except BaseException:
        _hang_up(target.function, found)
        client.cancel_submitted(key)
        raise
    finally:
        found.in_use.release()


def _let_greenlets_run(fd: int) -> None:
    """With gevent or eventlet, wait for the answer their way, as a call by HTTP would."""
    if "greenlet" in sys.modules:
        import selectors

        with selectors.DefaultSelector() as selector:
            selector.register(fd, selectors.EVENT_READ)
            selector.select()


def _answer(target: Target, sent: _Line) -> Outcome | str | None:
    """The outcome; or the id under which the controller has it; or None if it never began."""
    answer = line.receive(sent.fd)
    if answer is None:
        raise Unavailable(f"the node stopped while {target.function} was being called")
    if answer.kind == line.GONE:
        _hang_up(target.function, sent)
    if answer.kind == line.REFUSED or answer.number != sent.number:
        return None
    if answer.kind == line.RESULT:
        outcome = Outcome(format_id(answer.call), "succeeded", None, "pickle", answer.body)
        context.answered.pop(target.function, None)
        context.answered[target.function] = outcome.id
        return outcome
    return format_id(answer.call)


def _await_record(call_id: str) -> Outcome:
    outcomes = _await_known(call_id)
    while not outcomes:
        outcomes = client.poll([call_id], client.POLL_WAIT_S)
    return outcomes[0]


def _await_known(call_id: str) -> list[Outcome]:
    """Poll for a fused call's outcome, also while the controller has yet to hear of the call."""
    deadline_s, backoff_s = time.monotonic() + OUTAGE_S, 0.001
    while time.monotonic() < deadline_s:
        with suppress(NotFound):
            return client.poll([call_id], client.FIRST_WAIT_S)
        time.sleep(backoff_s)
        backoff_s = min(2 * backoff_s, MAX_BACKOFF_S)
    raise Unavailable(f"the controller never heard of call {call_id}")


def _take_offers(function: str) -> _Line | None:
    if context.offers is None or context.offers[0] != os.getpid():
        return None
    with _taking_offers:
        offers = borrow(context.offers[1])
        while offer := _next_offer(offers):
            name, offered = offer
            if (old := _lines.get(name)) is not None and old.in_use.acquire(blocking=False):
                _hang_up(name, old)
            _lines[name] = offered
    return _lines.get(function)


def _next_offer(offers: socket.SocketType) -> tuple[str, _Line] | None:
    flags = socket.MSG_DONTWAIT | socket.MSG_CMSG_CLOEXEC
    try:
        data, ancillary, _, _ = offers.recvmsg(KB, socket.CMSG_SPACE(4), flags)
    except OSError:
        return None
    if not ancillary:
        return None
    fd = memoryview(ancillary[0][2]).cast("i")[0]
    name = f"{context.app}.{data[line.OFFER.size :].decode()}"
    return name, _Line(fd, *line.OFFER.unpack_from(data))


def _hang_up(function: str, found: _Line) -> None:
    if _lines.get(function) is found:
        del _lines[function]
    if found.fd >= 0:
        fd, found.fd = found.fd, -1
        os.close(fd)
