"""Calls as `concurrent.futures.Future`s, and the thread that sends them and sets their results."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from contextvars import Context, copy_context
from functools import cache
from itertools import takewhile
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

from roost.model.errors import Busy
from roost.sdk.calls import client, pollers
from roost.sdk.calls.arguments import Arguments
from roost.sdk.calls.inputs import REQUEST_BYTES, request_bytes
from roost.sdk.calls.mapping import BATCH_CALLS, MAX_UNFINISHED
from roost.sdk.calls.target import Target, new_key
from roost.sdk.connection.retrying import MAX_BACKOFF_S
from roost.sdk.context import context
from roost.sdk.outcome import Outcome
from roost.sdk.transport import get, request_json

# Called once a call has succeeded, before its result is fetched.
Hook = Callable[[], None] | None


class CallFuture(Future[Any]):
    """A call's future. Only the server knows if it has begun, so `running` and `cancel` ask it."""

    def __init__(self, dispatcher: Dispatcher, before_reading: Hook = None) -> None:
        super().__init__()
        self._before_reading = before_reading
        self._dispatcher = dispatcher
        # None until it has been sent.
        self._call_id: str | None = None
        self._is_withdrawn = False

    def running(self) -> bool:
        if self.done() or self._call_id is None:
            return False
        return bool(get(f"/v1/calls/{self._call_id}")["status"] != "queued") and not self.done()

    def cancel(self) -> bool:
        """Cancel the call unless it has begun."""
        if self.done():
            return self.cancelled()
        with self._dispatcher.sending:
            self._is_withdrawn = self._call_id is None
        if self._call_id is not None:
            path = f"/v1/sdk/calls/{self._call_id}/withdraw"
            if request_json("POST", path)["status"] != "cancelled":
                return False
        self.set_cancelled()
        return self.cancelled()

    def result(self, timeout: float | None = None) -> Any:
        try:
            return super().result(timeout)
        except KeyboardInterrupt:
            self._dispatcher.cancel_all()
            raise
        finally:
            # Or the future and its exception's traceback would keep each other.
            del self

    def set_cancelled(self) -> None:
        if not self.done() and super().cancel():
            # For `wait` and `as_completed`. Another thread may have been quicker.
            with suppress(RuntimeError):
                self.set_running_or_notify_cancel()

    def settle(self, outcome: Outcome | BaseException) -> None:
        if isinstance(outcome, Outcome) and outcome.status == "cancelled":
            return self.set_cancelled()
        with suppress(InvalidStateError):
            if isinstance(outcome, BaseException):
                return self.set_exception(outcome)
            try:
                if self._before_reading is not None and outcome.status == "succeeded":
                    self._before_reading()
                value = outcome.result()
            except BaseException as error:
                # It loads `multiprocessing`, which calls that succeed have no use for.
                from roost.sdk.calls.pool_errors import as_a_pool_raises

                return self.set_exception(as_a_pool_raises(error))
            return self.set_result(value)


class _Unsent(NamedTuple):
    future: CallFuture
    target: Target
    arguments: Arguments
    # Its caller's, which says of which call it is a child.
    variables: Context


class Dispatcher:
    """Sends calls in their order and in batches. It has a thread while any is unfinished."""

    def __init__(self, most_unfinished: int = MAX_UNFINISHED) -> None:
        # Held while a request may be turning unsent futures into calls.
        self.sending = threading.RLock()
        self.is_idle = threading.Event()
        self.is_idle.set()
        self._most_unfinished = most_unfinished
        self._lock = threading.Lock()
        self._unsent: deque[_Unsent] = deque()
        self._unfinished: set[CallFuture] = set()
        # Finished calls, and None for a new one.
        self._news: SimpleQueue[tuple[CallFuture, Outcome | BaseException] | None] = SimpleQueue()
        # Of all that it has sent, so that one request cancels them. None if it has sent nothing.
        self._key: str | None = None

    def submit(self, target: Target, arguments: Arguments) -> CallFuture:
        future, bare = CallFuture(self), target._replace(ship=None, bound=())
        with self._lock:
            self._unsent.append(_Unsent(future, bare, arguments, copy_context()))
            self._wake()
            context.busy_executors.add(self.is_idle)
        return future

    def follow(self, call_id: str, before_reading: Hook) -> CallFuture:
        future = CallFuture(self, before_reading)
        with self._lock:
            self._watch(future, call_id)
            self._wake()
        return future

    def cancel_waiting(self) -> None:
        """Cancel the calls that have not begun."""
        with self._lock:
            futures = [*(each.future for each in self._unsent), *self._unfinished]
        for future in futures:
            future.cancel()

    def cancel_all(self) -> None:
        """Cancel the calls that it was given to send, also those that are running."""
        with self.sending, self._lock:
            unsent, key, self._key = [each.future for each in self._unsent], self._key, None
            self._unsent.clear()
            self._news.put(None)
        if key is not None:
            client.cancel_submitted(key)
        for future in unsent:
            future.set_cancelled()

    def _wake(self) -> None:
        if self.is_idle.is_set():
            threading.Thread(target=self._serve, name="roost-futures", daemon=True).start()
            self.is_idle.clear()
        self._news.put(None)

    def _watch(self, future: CallFuture, call_id: str) -> None:
        future._call_id = call_id
        pollers.watch(call_id).add_done_callback(
            lambda polled: self._news.put((future, polled.exception() or polled.result()))
        )
        self._unfinished.add(future)

    def _serve(self) -> None:
        is_held = False
        while True:
            is_held = self._take_news(MAX_BACKOFF_S / 4 if is_held else None)
            with self._lock:
                if not (self._unsent or self._unfinished):
                    context.busy_executors.discard(self.is_idle)
                    self.is_idle.set()
                    return

    def _take_news(self, wait_s: float | None) -> bool:
        """Send waiting calls and settle finished ones. True if the server's queue is full."""
        news = []
        with suppress(Empty):
            news.append(self._news.get(timeout=wait_s))
            news += (self._news.get() for _ in range(self._news.qsize()))
        finished = [each for each in news if each is not None]
        with self._lock:
            self._unfinished.difference_update(future for future, _ in finished)
        is_held = False
        # First, so that workers do not wait for results to be loaded.
        try:
            while self._send_batch():
                pass
        except Busy:
            is_held = True
        for future, outcome in finished:
            future.settle(outcome)
        return is_held

    def _send_batch(self) -> bool:
        """Send the next batch. False if there is nothing to send or no room. Raises Busy."""
        with self.sending:
            if not (batch := self._next_batch()):
                return False
            self._key = self._key or new_key()
            first, given = batch[0], [each.arguments for each in batch]
            try:
                accepted = first.variables.run(client.submit, first.target, given, self._key)
            except Busy:
                raise
            except Exception as error:
                ended: list[Outcome | BaseException] = [error] * len(batch)
                accepted = client.Accepted([], "", [])
            else:
                ended = [*accepted.outcomes] if first.target.inline else []
            with self._lock:
                for outcome in ended:
                    self._unfinished.add(future := self._unsent.popleft().future)
                    self._news.put((future, outcome))
                for call_id in [] if ended else accepted.ids:
                    self._watch(self._unsent.popleft().future, call_id)
        return True

    def _next_batch(self) -> list[_Unsent]:
        """The first unsent calls, as far as they can share a request."""
        with self._lock:
            while self._unsent and self._unsent[0].future._is_withdrawn:
                self._unsent.popleft()
            room = min(
                BATCH_CALLS, self._most_unfinished - len(self._unfinished), len(self._unsent)
            )
            some = [self._unsent[place] for place in range(room)]
        left_bytes = REQUEST_BYTES

        def fits(each: _Unsent) -> bool:
            nonlocal left_bytes
            left_bytes -= request_bytes(each.arguments)
            return each is some[0] or (
                left_bytes >= 0
                and each.target == some[0].target
                and each.target.once is None
                and each.variables.get(context.task_call_id)
                == some[0].variables.get(context.task_call_id)
                and not each.future._is_withdrawn
            )

        return list(takewhile(fits, some))


def future_of(call_id: str, outcome: Outcome | None, before_reading: Hook) -> Future[Any]:
    """Return a future for a call that has been made already."""
    if outcome is None:
        return _follower(os.getpid()).follow(call_id, before_reading)
    future = CallFuture(_follower(os.getpid()))
    future.settle(outcome)
    return future


@cache
def _follower(pid: int) -> Dispatcher:
    return Dispatcher()


os.register_at_fork(after_in_child=context.busy_executors.clear)
