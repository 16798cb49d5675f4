"""The zygote and workers of an OpenWhisk action.

In OpenWhisk, loading an action's code is part of a call: it has the action's limits, and what it
prints is in that call's log. Python is loaded in the zygote and Node in each worker, so both hold
those limits.
"""

import asyncio
import time
from pathlib import Path

from roost.bus.messages import WorkerSpec
from roost.invoker.process.interpreter import Interpreter
from roost.invoker.process.zygote import Zygote
from roost.invoker.workers.modes.serial import Serial
from roost.invoker.workers.watchdog import MEMORY_POLL_S
from roost.invoker.workers.worker import Worker
from roost.model.calls import Failure
from roost.model.limits import KB, MB
from roost.worker.linux.proctree import descendants
from roost.worker.measuring.memory import DescendantMemory

# The timeout may be as short as 100 ms, and starting Python or Node is not the action's doing.
INIT_GRACE_S = 2.0


class ForkedAction(Serial):
    """The mode of an action's worker that runs Roost's own code, whose start is part of a call."""

    def start_limit(self) -> tuple[float, Failure]:
        worker = self.worker
        if worker.forked_s is None:
            return super().start_limit()
        return worker.forked_s + _init_limit_s(worker.spec), _timed_out(worker.spec)

    def fail_begun(self, failure: Failure) -> None:
        worker = self.worker
        if failure.kind == "memory" and not worker.is_ready:
            # The kernel killed Node, and the worker's own account is only of a signal.
            worker.kill_reason = None
        trace = ((worker.kill_reason and worker.kill_reason.failure) or failure).traceback
        if trace and not worker.is_ready:
            worker.output.add("stderr", trace.encode())
        super().fail_begun(failure)


class ActionZygote(Zygote):
    KEPT_OUTPUT_BYTES = 64 * KB
    _poll: asyncio.TimerHandle | None = None

    def launch(self, interpreter: Interpreter, root: Path, *, describe: bool) -> None:
        super().launch(interpreter, root, describe=describe)
        self._memory = DescendantMemory()
        self._watch_init()

    def fork(self, worker: Worker) -> None:
        if self.loaded:
            self._pass_output(worker)
        super().fork(worker)

    def end(self, failure: Failure | None = None) -> None:
        if self.ended:
            return
        if self._poll is not None:
            self._poll.cancel()
        if failure is not None and self.pid is not None and not self.loaded:
            self.output.read()
            for worker in self.waiting:
                self._pass_output(worker)
        super().end(failure)

    def on_loaded(self, resident_bytes: int) -> None:
        if self._poll is not None:
            self._poll.cancel()
        if (failure := self._over_memory()) is not None:
            self.end(failure)
            return
        first = list(self.waiting)
        self.output.read()
        super().on_loaded(resident_bytes)
        # Otherwise it cannot be forked, and each worker loads the code, and prints, for itself.
        if self.loaded:
            for worker in first:
                self._pass_output(worker)

    def _watch_init(self) -> None:
        """Hold the action's loading to the time and memory limits of the first waiting worker."""
        failure = self._over_memory()
        if self.waiting and time.monotonic() - self.launched_s > _init_limit_s(self._spec):
            failure = _timed_out(self._spec)
        if failure is not None:
            self.end(failure)
        else:
            self._poll = self.node.loop.call_later(MEMORY_POLL_S, self.guarded, self._watch_init)

    @property
    def _spec(self) -> WorkerSpec:
        return self.waiting[0].spec

    def _over_memory(self) -> Failure | None:
        if not self.waiting or self.pid is None or not (limit_mb := self._spec.memory_mb):
            return None
        if self._memory.private_bytes([self.pid, *descendants(self.pid)]) <= limit_mb * MB:
            return None
        limit = f"its limit of {limit_mb:,} MB"
        return Failure("memory", f"the action's initialisation needed more than {limit}")

    def _pass_output(self, worker: Worker) -> None:
        worker.log_init(self.output.tail)

    def last_words(self) -> None:
        """Return None, since an action's output is already in its call's log."""


def _init_limit_s(spec: WorkerSpec) -> float:
    assert spec.function.timeout_s is not None
    return spec.function.timeout_s + INIT_GRACE_S


def _timed_out(spec: WorkerSpec) -> Failure:
    limit = f"its timeout of {spec.function.timeout_s:g} s"
    return Failure("timeout", f"the action's initialisation took more than {limit}")
