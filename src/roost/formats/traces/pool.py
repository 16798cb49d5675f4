"""Runs jobs on other processes, and hands their results back in the order they were given."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from typing import TypeVar

from roost.model.errors import RoostError

Tag = TypeVar("Tag")
Result = TypeVar("Result")

# One process reads and unpacks for all the others, and cannot feed more than this.
MAX_PROCESSES = 8
# Keeps every process busy while bounding what waits in memory.
_JOBS_A_PROCESS = 4


def in_order(
    jobs: Iterable[tuple[Tag, Callable[[], Result]]], processes: int
) -> Generator[tuple[Tag, Callable[[], Result]], None, None]:
    """Each job's tag, and a function that returns its result or raises its error."""
    if processes <= 1:
        yield from jobs
        return
    processes = min(processes, MAX_PROCESSES)
    # Not fork: the caller may have threads, such as a progress bar's.
    pool = ProcessPoolExecutor(processes, multiprocessing.get_context("spawn"), _die_with_parent)
    waiting: deque[tuple[Tag, Future[Result]]] = deque()

    def oldest() -> tuple[Tag, Callable[[], Result]]:
        tag, future = waiting.popleft()
        if isinstance(error := future.exception(), BrokenExecutor):
            raise error
        return tag, future.result

    try:
        for tag, job in jobs:
            # A process that starts now inherits the mask, so Ctrl-C reaches only this one.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
            try:
                waiting.append((tag, pool.submit(job)))
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            if len(waiting) >= _JOBS_A_PROCESS * processes:
                yield oldest()
        while waiting:
            yield oldest()
    except BrokenExecutor:
        raise RoostError("a process that was reading the trace died; is memory short?") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _die_with_parent() -> None:
    def watch() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
