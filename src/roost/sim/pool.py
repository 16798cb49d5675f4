"""Runs jobs in forked processes, which see a trace or a workload without copying it.

The standard pools can neither stop a running job nor hear of its progress.
"""

import multiprocessing
import signal
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import TypeVar, cast

from threadpoolctl import threadpool_limits

from roost.model.errors import RoostError

Result = TypeVar("Result")
# Told how much more of the work is done.
Advance = Callable[[int], None]

_CONTEXT = multiprocessing.get_context("fork")


def run_jobs(
    jobs: Sequence[Callable[[Advance], Result]], processes: int, advance: Advance, remedy: str
) -> list[Result]:
    """Run jobs in order on other processes, or on this one. `remedy` says how to save memory."""
    # Also without a pool, since the number of threads can change how a sum is rounded.
    with threadpool_limits(1):
        if processes == 1 or len(jobs) == 1:
            return [job(advance) for job in jobs]
        return _run_forked(jobs, processes, advance, remedy)


def _run_forked(
    jobs: Sequence[Callable[[Advance], Result]], processes: int, advance: Advance, remedy: str
) -> list[Result]:
    waiting = deque(enumerate(jobs))
    running: dict[Connection, tuple[int, BaseProcess]] = {}
    results: dict[int, Result] = {}
    try:
        while waiting or running:
            while waiting and len(running) < processes:
                _start(*waiting.popleft(), running)
            for reader in cast(list[Connection], wait(list(running))):
                index, process = running[reader]
                try:
                    finished, value = reader.recv()
                except (EOFError, OSError):
                    process.join()
                    raise RoostError(_why_ended(process.exitcode, remedy)) from None
                if finished:
                    results[index] = value
                    process.join()
                    del running[reader]
                    reader.close()
                else:
                    advance(value)
    finally:
        for reader, (_, process) in running.items():
            process.kill()
            process.join()
            reader.close()
    return [results[index] for index in range(len(jobs))]


def _start(
    index: int, job: Callable[[Advance], object], running: dict[Connection, tuple[int, BaseProcess]]
) -> None:
    reader, writer = _CONTEXT.Pipe(duplex=False)
    process = _CONTEXT.Process(target=_work, args=(job, writer, [reader, *running]), daemon=True)
    # Ctrl-C waits until the process is listed. The child keeps it blocked, and so stays silent.
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        process.start()
        running[reader] = index, process
    except OSError as error:
        raise RoostError(f"cannot start a simulating process: {error.strerror}") from None
    finally:
        writer.close()
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)


def _work(job: Callable[[Advance], object], writer: Connection, readers: list[Connection]) -> None:
    # With these closed, a parent that was killed ends the job at its next word of progress.
    for reader in readers:
        reader.close()
    with suppress(BrokenPipeError):
        writer.send((True, job(lambda amount: writer.send((False, amount)))))


def _why_ended(status: int | None, remedy: str) -> str:
    if status == -signal.SIGKILL:
        return f"a simulating process was killed, perhaps for lack of memory; {remedy}"
    return f"a simulating process ended with status {status}"
