"""Awaiting outcomes. A few threads poll for all awaited calls, so thousands can be gathered."""

import asyncio
import os
import threading
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from itertools import islice

from roost.model.errors import Forbidden, NotFound
from roost.model.limits import MAX_CALLS_PER_REQUEST
from roost.sdk.calls import client
from roost.sdk.outcome import Outcome

MAX_POLLERS = 8
POLL_WAIT_S = 1.0
# A poll cannot be added to, so when all the threads are taken, the last one keeps its polls short.
SHORT_POLL_WAIT_S = 0.02


class _Pollers:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._changed = threading.Condition()
        self._waiters: dict[str, list[Future[Outcome]]] = {}
        # Those that no thread is polling for, in order.
        self._unpolled: dict[str, None] = {}
        self._threads = self._idle = 0

    def watch(self, call_id: str) -> Future[Outcome]:
        future: Future[Outcome] = Future()
        with self._changed:
            if call_id not in self._waiters:
                self._unpolled[call_id] = None
            self._waiters.setdefault(call_id, []).append(future)
            if not self._idle and self._threads < MAX_POLLERS:
                self._threads, self._idle = self._threads + 1, 1
                threading.Thread(target=self._poll_forever, daemon=True).start()
            self._changed.notify()
        return future

    def _poll_forever(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._unpolled)
                ids = list(islice(self._unpolled, MAX_CALLS_PER_REQUEST))
                for call_id in ids:
                    del self._unpolled[call_id]
                self._idle -= 1
                hurried = self._unpolled or (not self._idle and self._threads == MAX_POLLERS)
            found = _poll(ids, SHORT_POLL_WAIT_S if hurried else POLL_WAIT_S)
            with self._changed:
                self._idle += 1
                for call_id in ids:
                    self._deliver(call_id, found.get(call_id))

    def _deliver(self, call_id: str, outcome: Outcome | Exception | None) -> None:
        waiters = [each for each in self._waiters.pop(call_id) if not each.cancelled()]
        if outcome is None and waiters:
            self._waiters[call_id], self._unpolled[call_id] = waiters, None
        for waiter in waiters:
            with suppress(InvalidStateError):
                if isinstance(outcome, Exception):
                    waiter.set_exception(outcome)
                elif outcome is not None:
                    waiter.set_result(outcome)


def _poll(ids: list[str], wait_s: float) -> dict[str, Outcome | Exception]:
    try:
        return {outcome.id: outcome for outcome in client.poll(ids, wait_s)}
    except Exception as error:
        if len(ids) > 1 and isinstance(error, NotFound | Forbidden):
            # The refusal is about one of them, and the others only share its poll.
            return _poll(ids[::2], 0.0) | _poll(ids[1::2], 0.0)
        return dict.fromkeys(ids, error)


_pollers = _Pollers()
os.register_at_fork(after_in_child=_pollers.reset)


def watch(call_id: str) -> Future[Outcome]:
    """Return a future of a call's outcome. Its callbacks hold up all polling, so must be quick."""
    return _pollers.watch(call_id)


async def outcome_of(call_id: str) -> Outcome:
    return await asyncio.wrap_future(_pollers.watch(call_id))
