"""Turns Ctrl-C into a request to stop, for work that must be left in order."""

import asyncio
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def on_stop_request(note: Callable[[], object]) -> Iterator[None]:
    """Ctrl-C, SIGTERM and a hang-up call `note`, and end nothing by themselves."""
    numbers = [signal.SIGINT, signal.SIGTERM]
    # Under nohup, a hang-up is meant to be ignored.
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        numbers.append(signal.SIGHUP)
    earlier = {number: signal.signal(number, lambda *_: note()) for number in numbers}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


@contextmanager
def stop_requests() -> Iterator[asyncio.Event]:
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    with on_stop_request(lambda: loop.call_soon_threadsafe(stop.set)):
        yield stop
