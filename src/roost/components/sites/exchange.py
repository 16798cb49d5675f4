"""Requests and replies on links.

A *chain* is a call with all that it waits for, at whatever sites. A request of a chain that already
waits here runs on the thread that is waiting, so it sees the locks and thread-local state that it
would see if everything were in one process.
"""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from queue import Empty, SimpleQueue
from typing import TypeVar

from roost.components.sites.link import Link

T = TypeVar("T")
# Is given work, and has some thread run it.
Starter = Callable[[Callable[[], None]], None]

_REQUEST, _REPLY = range(2)
IDLE_THREAD_S = 30.0
SPARE_FRAMES = 120

# A reply, a request to serve, or None if the link has ended.
_Inbox = SimpleQueue[bytes | Callable[[], None] | None]

_numbers = count(1)
_thread = threading.local()
_waiting_chains: dict[bytes, _Inbox] = {}
_idle_threads: list[SimpleQueue[Callable[[], None]]] = []


class Peer:
    """Another site, for as long as the link to it lasts."""

    def __init__(
        self, link: Link, serve: Callable[[bytes], bytes], on_end: Callable[[Peer], None]
    ) -> None:
        self.link = link
        self.ended = threading.Event()
        self._serve = serve
        self._on_end = on_end
        self._unanswered: dict[int, _Inbox] = {}

    def start(self) -> None:
        threading.Thread(target=self._read, name="roost-link", daemon=True).start()

    def request(self, body: bytes) -> bytes | None:
        """Send a request and return its reply, or None if the link ended first."""
        _check_stack()
        chain = current_chain() or os.urandom(8)
        number, outer = next(_numbers), _waiting_chains.get(chain)
        inbox: _Inbox = SimpleQueue()
        self._unanswered[number] = _waiting_chains[chain] = inbox
        try:
            if self.ended.is_set():
                return None
            with suppress(OSError):
                # The reader then ends too, and says so.
                self.link.send(_REQUEST, number, chain, body)
            while callable(arrived := inbox.get()):
                arrived()
            return arrived
        finally:
            del self._unanswered[number], _waiting_chains[chain]
            if outer is not None:
                _waiting_chains[chain] = outer

    def _read(self) -> None:
        try:
            while True:
                kind, number, chain, body = self.link.receive()
                if kind == _REPLY:
                    if (inbox := self._unanswered.get(number)) is not None:
                        inbox.put(body)
                elif (inbox := _waiting_chains.get(chain)) is not None:
                    inbox.put(partial(self._answer, number, chain, body))
                else:
                    in_a_thread(partial(self._answer, number, chain, body))
        except OSError:
            pass
        finally:
            self.link.close()
            self._on_end(self)
            self.ended.set()
            for inbox in list(self._unanswered.values()):
                inbox.put(None)

    def _answer(self, number: int, chain: bytes, body: bytes) -> None:
        with within_chain(chain):
            reply = self._serve(body)
        with suppress(OSError):
            self.link.send(_REPLY, number, chain, reply)


def current_chain() -> bytes | None:
    return getattr(_thread, "chain", None)


@contextmanager
def within_chain(chain: bytes | None) -> Iterator[None]:
    outer, _thread.chain = current_chain(), chain
    try:
        yield
    finally:
        _thread.chain = outer


def _check_stack() -> None:
    """Raise RecursionError unless this thread has room to serve a call back and answer it."""
    try:
        sys._getframe(sys.getrecursionlimit() - SPARE_FRAMES)
    except ValueError:
        return
    raise RecursionError("maximum recursion depth exceeded in calls between components")


def in_a_thread(work: Callable[[], None]) -> None:
    """Run work on an idle or a new thread. A fixed pool could fill with calls that wait."""
    try:
        _idle_threads.pop().put(work)
    except IndexError:
        threading.Thread(target=_work, args=([work],), name="roost-call", daemon=True).start()


def start_future(work: Callable[[], T], start: Starter = in_a_thread) -> Future[T]:
    """Have `start` run the work, and return a future of its result or exception."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    start(run)
    return future


def _work(first: list[Callable[[], None]]) -> None:
    own: SimpleQueue[Callable[[], None]] = SimpleQueue()
    first.pop()()
    while True:
        _idle_threads.append(own)
        try:
            work = own.get(timeout=IDLE_THREAD_S)
        except Empty:
            try:
                _idle_threads.remove(own)
                return
            except ValueError:
                # It has just been taken.
                work = own.get()
        work()
        del work


os.register_at_fork(after_in_child=_idle_threads.clear)
