"""Requests and replies on links.

A *chain* is a call with all that it waits for, at whatever sites. A request of a chain that already
waits here runs on the thread that is waiting, so it sees the locks and thread-local state that it
would see if everything were in one process.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import count
from queue import Empty, SimpleQueue

from roost.components.link import Link

_REQUEST, _REPLY = range(2)
IDLE_THREAD_S = 30.0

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
        """None if the link ended before the reply."""
        chain: bytes = getattr(_thread, "chain", None) or os.urandom(8)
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
        outer, _thread.chain = getattr(_thread, "chain", None), chain
        try:
            reply = self._serve(body)
        finally:
            _thread.chain = outer
        with suppress(OSError):
            self.link.send(_REPLY, number, chain, reply)


def in_a_thread(work: Callable[[], None]) -> None:
    """A pool of a fixed size could fill up with calls that wait for the next."""
    try:
        _idle_threads.pop().put(work)
    except IndexError:
        threading.Thread(target=_work, args=([work],), name="roost-call", daemon=True).start()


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
