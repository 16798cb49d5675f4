"""What the server and nodes do with an exception that nothing expected: log it, and go on.

It is caught where the event loop enters a part. If calls depend on that entrance, they get the
failure that `report` returns. Periodic work runs under `chore`. Like the log, the state here
belongs to the whole process.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from traceback import format_exception

from roost.model import events
from roost.model.calls import Failure
from roost.model.internal_errors import PREFIX, describe_internal_error, place_of
from roost.model.latest import Latest

# An error that every call meets would otherwise fill the log with one traceback.
REPEAT_AFTER_S = 60.0
MAX_REMEMBERED_ERRORS = 256
# One failure may be chance, and should not take a server out of service.
FAILURES_UNTIL_UNHEALTHY = 2
RETRY_S = 5.0
RESTART_S = 0.5


@dataclass
class FailingChore:
    name: str
    error_type: str
    message: str
    failures: int


@dataclass
class _Logged:
    at_s: float
    repeats: int = 0


_logged = Latest[tuple[str, ...], _Logged](MAX_REMEMBERED_ERRORS)
_failing: dict[str, FailingChore] = {}


def report(
    part: str, error: BaseException, event: str = "internal_error", **fields: object
) -> Failure:
    """Log an unexpected error, and give the failure for the calls that it ends."""
    message = describe_internal_error(part, error)
    trace = "".join(format_exception(error))
    _log((event, place_of(error), type(error).__name__), event, message, trace, **fields)
    return Failure("crash", message, None, trace)


def is_internal(failure: Failure) -> bool:
    return failure.kind == "crash" and failure.message.startswith(PREFIX)


def report_relayed(failure: Failure) -> None:
    """Log the unexpected error that a worker or zygote has told of."""
    place = failure.message.partition(": ")[0]
    _log((place,), "internal_error", failure.message, failure.traceback)


@contextmanager
def reported(part: str) -> Iterator[None]:
    """Log what the block raises, and go on. For a step of cleaning up after another error."""
    try:
        yield
    except Exception as error:
        report(part, error)


@contextmanager
def chore(part: str, name: str, event: str = "internal_error") -> Iterator[None]:
    """Wrap one round of periodic work. If it raises, it counts as failing until one succeeds."""
    try:
        yield
    except Exception as error:
        failures = _failing[name].failures + 1 if name in _failing else 1
        message = report(part, error, event).message
        _failing[name] = FailingChore(name, type(error).__name__, message, failures)
    else:
        _failing.pop(name, None)


def pause_after(name: str, usual_s: float) -> float:
    """How long to wait for a chore's next round, which comes early if the last one failed."""
    return min(usual_s, RETRY_S) if name in _failing else usual_s


async def repeat(part: str, name: str, work: Callable[[], Awaitable[None]], every_s: float) -> None:
    """Do a chore now, and again after each pause, until cancelled."""
    while True:
        with chore(part, name):
            await work()
        await asyncio.sleep(pause_after(name, every_s))


def supervise(part: str, name: str, run: Callable[[], Awaitable[None]]) -> asyncio.Task[None]:
    """Start a loop that should never end, and start it again whenever it raises.

    It counts as failing until it has run for a while.
    """

    async def keep_running() -> None:
        loop = asyncio.get_running_loop()
        while True:
            recovery = loop.call_later(RETRY_S, _failing.pop, name, None)
            try:
                with chore(part, name):
                    await run()
            finally:
                recovery.cancel()
            await asyncio.sleep(RESTART_S)

    return asyncio.create_task(keep_running())


def failing_chores() -> list[FailingChore]:
    return [each for each in _failing.values() if each.failures >= FAILURES_UNTIL_UNHEALTHY]


def _log(
    key: tuple[str, ...], event: str, message: str, trace: str | None, **fields: object
) -> None:
    now_s, last = time.monotonic(), _logged.get(key)
    if last is not None and now_s - last.at_s < REPEAT_AFTER_S:
        last.repeats += 1
        return
    _logged.keep(key, _Logged(now_s))
    repeats = last.repeats if last else 0
    events.error(event, message, trace=False, repeats=repeats, traceback=trace, **fields)
