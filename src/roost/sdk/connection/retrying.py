"""When a request is tried again: while the server restarts, or while a queue is full."""

import time
from collections.abc import Callable
from typing import TypeVar

from roost.model.errors import Busy
from roost.sdk.connection.link import ConnectionLost
from roost.sdk.context import context

T = TypeVar("T")

# How long a request that is safe to repeat waits for a restarting server.
RECONNECT_S = 30
# How long it waits for a cluster whose controllers say that they will be back.
OUTAGE_S = 600
MAX_BACKOFF_S = 0.2


def backoff_s(failures: int) -> float:
    """How long to wait after so many refusals in a row."""
    return min(0.005 * 2.0 ** min(failures - 1, 10), MAX_BACKOFF_S)


def when_there_is_room(send: Callable[[], T]) -> T:
    """Call `send` until it does not raise Busy, and wait longer after each refusal."""
    failures = 0
    while True:
        try:
            return send()
        except Busy:
            time.sleep(backoff_s(failures := failures + 1))


def patiently(
    send: Callable[[bool], T],
    *,
    patient: bool = False,
    repeatable: bool = False,
    reads: bool = False,
    wait_s: float | None = None,
) -> T:
    """Try while the server may be back. `send` is told whether an earlier try may have arrived."""
    first_s, deadline_s, failures, is_repeat = 0.0, 0.0, 0, False
    while True:
        try:
            return send(is_repeat)
        except ConnectionLost as lost:
            now_s, failures = time.monotonic(), failures + 1
            first_s = first_s or now_s
            if failures == 1 or lost.stopping or (lost.answered and (patient or repeatable)):
                deadline_s = min(now_s + RECONNECT_S, first_s + OUTAGE_S)
            harmless = lost.untouched or repeatable or reads
            is_restarting = context.has_met_server and (repeatable or not context.has_given_up)
            if not (patient or (harmless and (lost.expected_back or is_restarting))):
                raise
            if now_s > deadline_s:
                context.has_given_up = True
                raise
            is_repeat |= not lost.untouched
        except Busy:
            # The first one may yet arrive, so its caller must not send this anew under another key.
            if not is_repeat or wait_s is None:
                raise
            deadline_s = time.monotonic() + RECONNECT_S
        try:
            time.sleep(min(0.2, 0.02 * failures))
        except KeyboardInterrupt:
            context.has_given_up = True
            raise
