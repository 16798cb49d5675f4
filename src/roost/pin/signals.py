"""Ctrl-C as a request, for work that must be left in order."""

import asyncio
import signal
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def stop_requests() -> Iterator[asyncio.Event]:
    """The event is set by Ctrl-C, SIGTERM or a hang-up, which then end nothing by themselves."""
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    numbers = [signal.SIGINT, signal.SIGTERM]
    # As under nohup.
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        numbers.append(signal.SIGHUP)
    earlier = {
        number: signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))
        for number in numbers
    }
    try:
        yield stop
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
