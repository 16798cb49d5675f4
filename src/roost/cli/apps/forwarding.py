"""Passes the signals that this command gets on to its child, unless the child got them too."""

import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from math import inf

_FORWARDED = (
    signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2,
    signal.SIGALRM,
)  # fmt: skip
# A terminal signals the whole process group, and `kill` may signal this process alone. Nothing in
# the signal tells which, and a second Ctrl-C would cut short the child's cleaning up. So a third
# process of the group keeps the signals blocked, and is asked whether it has got one as well. It
# waits a moment, since the kernel signals a group's processes one after another.
_WITNESS = """
import _signal, posix
while number := posix.read(0, 1):
    posix.write(1, b"y" if _signal.sigtimedwait(number, 0.01) else b"n")
"""
# The kernel merges equal signals that are pending, so the witness may have got one where this
# process got two. One that comes this soon after the group's is therefore taken for the group's.
MERGED_WITHIN_S = 0.1


@contextmanager
def signals_forwarded(
    child: subprocess.Popen[bytes], then: Callable[[int], None]
) -> Iterator[None]:
    """Pass signals on to the child within the block, and then call `then` with each number."""
    numbers = [each for each in _FORWARDED if signal.getsignal(each) is not signal.SIG_IGN]
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
    try:
        witness = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _WITNESS],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    waiting: deque[int] = deque()
    asking = threading.Lock()
    group_got_s: dict[int, float] = dict.fromkeys(numbers, -inf)

    def forward(number: int, _: object) -> None:
        # A handler that interrupts another leaves its signal to that one, or it would read the
        # witness's answer about the other signal.
        waiting.append(number)
        while waiting and asking.acquire(blocking=False):
            try:
                while waiting:
                    number, asked_s = waiting.popleft(), time.monotonic()
                    if _has_got(witness, number):
                        group_got_s[number] = time.monotonic()
                    elif asked_s - group_got_s[number] > MERGED_WITHIN_S:
                        child.send_signal(number)
                    then(number)
            finally:
                asking.release()

    with witness:
        former = {number: signal.signal(number, forward) for number in numbers}
        try:
            yield
        finally:
            for number, handler in former.items():
                signal.signal(number, handler)


def _has_got(witness: subprocess.Popen[bytes], number: int) -> bool:
    assert witness.stdin is not None and witness.stdout is not None
    with suppress(OSError):
        witness.stdin.write(bytes([number]))
        return witness.stdout.read(1) == b"y"
    return False
