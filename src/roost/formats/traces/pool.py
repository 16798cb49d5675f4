"""Runs jobs on other processes, and hands their results back in the order they were given."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from functools import partial
from typing import Any, TypeVar

from roost.formats.traces.text import CHUNK_BYTES
from roost.model.errors import RoostError

Tag = TypeVar("Tag")
Result = TypeVar("Result")

# One process reads and unpacks for all the others, and cannot feed more than this.
MAX_PROCESSES = 8
# Keeps every process busy while bounding what waits in memory.
_JOBS_A_PROCESS = 6
# Arguments go through shared memory: a pipe, 64 KB at a time, costs as much as the parsing.
_SLOT_BYTES = CHUNK_BYTES * 9 // 8

# In a process of the pool, the memory that it shares with its parent.
_memory = memoryview(b"")


def in_order(
    jobs: Iterable[tuple[Tag, Callable[[bytes], Result], bytes]], processes: int
) -> Generator[tuple[Tag, Callable[[], Result]], None, None]:
    """A job is a tag, a function and its argument.

    Gives each tag, and a function that returns the job's result or raises its error.
    """
    if processes <= 1:
        yield from ((tag, partial(function, data)) for tag, function, data in jobs)
        return
    processes = min(processes, MAX_PROCESSES)
    # Not fork: the caller may have threads, such as a progress bar's.
    context = multiprocessing.get_context("spawn")
    slots = _JOBS_A_PROCESS * processes
    shared = context.RawArray("B", slots * _SLOT_BYTES)
    memory = memoryview(shared).cast("B")
    pool = ProcessPoolExecutor(processes, context, _start, (shared,))
    waiting: deque[tuple[Tag, Future[Result]]] = deque()

    def oldest() -> tuple[Tag, Callable[[], Result]]:
        tag, future = waiting.popleft()
        if isinstance(error := future.exception(), BrokenExecutor):
            raise error
        return tag, future.result

    try:
        for number, (tag, function, data) in enumerate(jobs):
            job = partial(function, data)
            if len(data) <= _SLOT_BYTES:
                # The job that last had this slot is done: no more than `slots` ever wait.
                start = number % slots * _SLOT_BYTES
                memory[start : start + len(data)] = data
                job = partial(_run, function, start, start + len(data))
            # A process that starts now inherits the mask, so Ctrl-C reaches only this one.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
            try:
                waiting.append((tag, pool.submit(job)))
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            if len(waiting) >= slots:
                yield oldest()
        while waiting:
            yield oldest()
    except BrokenExecutor:
        raise RoostError("a process that was reading the trace died; is memory short?") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _run(function: Callable[[bytes], Result], start: int, stop: int) -> Result:
    return function(bytes(_memory[start:stop]))


def _start(shared: Any) -> None:
    global _memory
    _memory = memoryview(shared).cast("B")
    # Once it has freed a block this large, glibc keeps the smaller ones that each job frees.
    # Otherwise it returns them to the kernel, and page faults take a third of the time.
    bytes(16 * CHUNK_BYTES)

    def die_with_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os._exit(1)

    threading.Thread(target=die_with_parent, daemon=True).start()
