"""This process's link to one named component, which all of its handles and threads share."""

from __future__ import annotations

import atexit
import json
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import wait
from functools import partial
from typing import Any

from roost.components.calls.spawning import MAX_WAITING_CALLS, Spawned, report_failures, run_spawned
from roost.components.errors import raise_captured
from roost.components.named import messages
from roost.components.sites.exchange import Peer, in_a_thread
from roost.components.sites.link import PAIR_WITHIN_S, Link
from roost.model.components import CLIENT, HOST_POLL_S, Named
from roost.model.errors import NotFound, RemoteError, Unavailable
from roost.sdk.call import Call
from roost.sdk.context import context
from roost.sdk.transport import flush_main_output, request
from roost.wire import values

# Calls of one component's async methods from this process. Further ones wait their turn.
MAX_ASYNC_CALLS = 512
RESEND_AFTER_S = 0.05


class _Threads:
    """Runs work in its order, on up to so many threads, which do not keep a process from ending."""

    def __init__(self, most: int) -> None:
        self._free = most
        self._waiting: deque[Callable[[], None]] = deque()
        self._changed = threading.Condition()

    def add(self, work: Callable[[], None], *, may_wait: bool) -> None:
        with self._changed:
            self._changed.wait_for(lambda: len(self._waiting) < MAX_WAITING_CALLS or not may_wait)
            self._waiting.append(work)
            if self._free:
                self._free -= 1
                in_a_thread(self._work)

    def _work(self) -> None:
        while True:
            with self._changed:
                if not self._waiting:
                    self._free += 1
                    return
                work = self._waiting.popleft()
                self._changed.notify()
            work()


class Connection:
    def __init__(self, named: Named) -> None:
        # Its `losses` are those that this process knows of.
        self.named = named
        # Under `roost.inline()`: what answers in place of a host.
        self.serve_here: Callable[[bytes], bytes] | None = None
        self.is_removed = False
        self._node = CLIENT
        self.start_afresh()

    def start_afresh(self) -> None:
        self._peer: Peer | None = None
        self._linking = threading.Lock()
        self._in_order, self._at_once = _Threads(1), _Threads(MAX_ASYNC_CALLS)
        # Each thread's latest spawned call of a plain method.
        self._own = threading.local()

    def call(self, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        data = _request(method, args, kwargs)
        if (latest := vars(self._own).pop("latest", None)) is not None:
            wait([latest])
        return self._exchange(data)

    def start(
        self, method: str, args: tuple[Any, ...], kwargs: dict[str, Any], *, is_awaited: bool
    ) -> Spawned:
        """Begin a call on another thread. One that is not awaited is waited for at the exit."""
        exchange, future = partial(self._exchange, _request(method, args, kwargs)), Spawned()
        threads = self._at_once if self.named.methods.get(method) else self._in_order
        if threads is self._in_order:
            self._own.latest = future
        if not is_awaited:
            _unfinished.add(future)
            future.add_done_callback(_unfinished.discard)
            if _wait_for_spawned not in context.endings:
                context.endings.insert(0, _wait_for_spawned)
        name = None if is_awaited else self.named.label
        threads.add(partial(run_spawned, future, exchange, name), may_wait=not is_awaited)
        return future

    def wait_for_host(self) -> str:
        """Wait for the component, and return its node. Raises what a pending `__init__` raises."""
        if self.serve_here is None:
            self._linked()
        return self._node

    def note_removed(self) -> None:
        self.is_removed = True
        _connections.pop(self.named.key, None)
        if self._peer is not None:
            self._peer.link.close()

    def _exchange(self, data: bytes) -> Any:
        flush_main_output()
        while (reply := self._send(data)) == messages.NOT_RUN:
            # Its host is full, or is handing over to another.
            time.sleep(RESEND_AFTER_S)
        value = values.loads(memoryview(reply)[1:])
        return value if reply[:1] == messages.RETURNED else raise_captured(value, self.named.label)

    def _send(self, data: bytes) -> bytes:
        if self.is_removed:
            raise NotFound(f"the component {self.named.name!r} has been removed")
        if self.serve_here is not None:
            return self.serve_here(data)
        peer, losses = self._linked(), self.named.losses
        if (reply := peer.request(data)) is not None:
            return reply
        # This raises the cause, if the component was lost or removed.
        self._linked(since_losses=losses)
        raise RemoteError(
            f"the link to {self.named.label} broke during a call, as at a restart of the server. "
            "It has kept its state, and the call may or may not have run",
            "node_lost",
        )

    def _linked(self, since_losses: int | None = None) -> Peer:
        """The link to the host. Raises once after each loss, and for every call then under way."""
        with self._linking:
            if since_losses is not None and since_losses < self.named.losses:
                self._connect(since_losses)
            while self._peer is None or self._peer.link.is_closed:
                self._peer = self._connect(self.named.losses)
            return self._peer

    def _connect(self, losses: int) -> Peer | None:
        """Link to the component's host, or return None if it has none yet."""
        link = Link(name := os.urandom(16).hex())
        try:
            body = json.dumps({"key": self.named.key, "losses": losses, "link": name}).encode()
            path = f"/v1/sdk/components/{self.named.name}/links"
            try:
                told = json.loads(request("POST", path, body, repeatable=True, wait_s=HOST_POLL_S))
            except NotFound:
                self.note_removed()
                raise
            if told["loss"] is not None:
                self.named = self.named._replace(losses=told["losses"])
                raise RemoteError(told["loss"], "node_lost")
            if told["failed_call"] is not None:
                Call(told["failed_call"]).result()
            if not (told["node"] and _is_answered(link)):
                link.close()
                return None
        except BaseException:
            link.close()
            raise
        self._node = told["node"]
        peer = Peer(link, lambda _: messages.NOT_RUN, lambda _: None)
        peer.start()
        return peer


# By key.
_connections: dict[str, Connection] = {}
_unfinished: set[Spawned] = set()


def connection_to(named: Named) -> Connection:
    return _connections.get(named.key) or _connections.setdefault(named.key, Connection(named))


def _request(method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bytes:
    return messages.dumps((method, args, kwargs), f"the arguments of {method.lstrip('.')}")


def _is_answered(link: Link) -> bool:
    try:
        link.wait_for_peer(PAIR_WITHIN_S)
    except Unavailable:
        return False
    return True


@atexit.register
def _wait_for_spawned() -> None:
    # Not if the program has failed, or has been interrupted.
    if sys.exception() is None and not hasattr(sys, "last_value"):
        wait(list(_unfinished))
        report_failures()


def _after_fork() -> None:
    _unfinished.clear()
    for connection in _connections.values():
        connection.start_afresh()


os.register_at_fork(after_in_child=_after_fork)
