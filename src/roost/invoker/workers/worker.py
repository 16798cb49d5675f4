"""One worker process, as its invoker runs it: its start, its links, and its end.

`calls` keeps account of its calls, and `limited` adds what stops one.

The event loop and the zygote enter a worker through `guarded`. After an unexpected error the
worker's own lists cannot be trusted, so `abort` has the controller fail whatever is unreported.
"""

import asyncio
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial

from roost.bus.messages import Attempt, Outcome, Output, Ready, WorkerSpec
from roost.bus.supervision import is_internal, report, report_relayed, reported
from roost.host.boards import new_board
from roost.invoker.context import NodeContext
from roost.invoker.decisions.pinning import Pinner
from roost.invoker.workers.calls import Pending, Verdict, WorkerCalls
from roost.invoker.workers.failures import SLOW_RETIRING, describe_exit
from roost.invoker.workers.link import Frame, Garbled, Link, read_failure
from roost.invoker.workers.output import CallLog, MaskedLog, OutputPipes
from roost.invoker.workers.redaction import Redactor
from roost.invoker.workers.sandbox import Probe, Sandbox
from roost.invoker.workers.temporary_files import clear_temporary_files
from roost.model import events
from roost.model.calls import Failure, Start, Stream
from roost.model.limits import RETIRE_GRACE_S
from roost.model.shares import BEST_EFFORT
from roost.model.text import one_line
from roost.model.usage import Usage
from roost.store.blobs.encrypted_arguments import read_arguments
from roost.wire import protocol, temporary


class Worker(ABC):
    def __init__(
        self,
        node: NodeContext,
        worker_id: int,
        spec: WorkerSpec,
        sandbox: Sandbox,
        pinner: Pinner,
        on_end: Callable[["Worker"], None],
    ) -> None:
        """Raises OSError if descriptors have run out."""
        self.id = worker_id
        self.spec = spec
        self.sandbox = sandbox
        self.probe: Probe | None = None
        self.pid = 0
        self.claim = BEST_EFFORT
        # None for an ordinary process's.
        self.cpu_weight: float | None = None
        self.created_s = self.used_at_s = time.monotonic()
        self.start: Start = "cold"
        self.start_reason: str | None = None
        self.exit_cpu_s: float | None = None
        # It takes no more calls.
        self.ending = False
        self.had_calls = False
        self.holds_components = False
        # What a call did to it that could not be undone, until a successor's start has said so.
        self.spoiled_by: str | None = None
        # Set once its process is gone.
        self.gone = asyncio.Event()
        self._node = node
        self._pinner = pinner
        self._on_end = on_end
        self._ready_s: float | None = None
        self._verdict: Verdict | None = None
        self._ended = self._aborted = False
        self._oom_kills = 0
        # While it retires: the timer that kills it, and the end of what it has printed.
        self._grace: asyncio.TimerHandle | None = None
        self._last_words = ""
        # Printed before it had any call. The first call's log gets it.
        self._early_output: list[tuple[Stream, str]] = []
        self._redactor = Redactor(spec.secrets)
        self._calls = WorkerCalls(node, worker_id, sandbox, self._redactor)
        # A container's temporary files go with it.
        is_process = node.info.sandbox == "process"
        self._temporary_notes = node.spool / temporary.file_name(worker_id) if is_process else None
        self._open_descriptors()

    @property
    def is_idle(self) -> bool:
        return not self._calls.pending

    @property
    def is_ready(self) -> bool:
        return self._ready_s is not None

    @property
    def is_lent(self) -> bool:
        return False

    @property
    def is_retiring(self) -> bool:
        return self._grace is not None and not self._ended

    @property
    def has_ended(self) -> bool:
        return self._ended

    # Errors in Roost's own code.

    def guarded(self, action: Callable[..., object], *args: object) -> None:
        """Do something for this worker, and abort the worker if that raises."""
        if not self._aborted:
            try:
                action(*args)
            except Exception as error:
                self.abort(report("invoker", error))

    def abort(self, failure: Failure) -> None:
        """Kill it and fail its calls. Any step may be the broken one, so each is tried alone."""
        if self._aborted:
            return
        was_ended, self._aborted = self._ended, True
        self.ending = self._ended = True
        if not was_ended:
            with reported("invoker"):
                self.sandbox.kill()
            with reported("invoker"):
                self._return_unbegun()
        with reported("invoker"):
            failure = self._redactor.failure(failure)
        self._calls.abort(failure, None if self.is_ready else failure)
        self._release()
        self.gone.set()
        with reported("invoker"):
            self._on_end(self)

    def _return_unbegun(self) -> None:
        """All but the first, or an error that every worker meets would pass calls on for ever."""
        unbegun = set(self._link.take_back())
        calls = [each.attempt.call for each in self._calls.pending]
        self._calls.returned += (call for call in calls[1:] if call in unbegun)

    def _release(self) -> None:
        """Close what it holds, each thing once."""
        while self._closers:
            with reported("invoker"):
                self._closers.pop()()

    def _read_failure(self, note: bytes) -> Failure:
        failure = read_failure(note)
        if is_internal(failure):
            report_relayed(self._redactor.failure(failure))
        return failure

    # What its zygote or container does and says.

    def fork_request(self) -> tuple[dict[str, object], list[int]]:
        config: dict[str, object] = {
            "worker": self.id,
            "function": self.spec.function.name,
            "concurrency": self.spec.function.concurrency,
            "threads": min(self.spec.function.cpu_cores, len(self._node.info.cpus)),
            "cgroup": self.sandbox.join_path,
            "memory_mb": self.spec.memory_mb,
            "polled_memory_mb": self.sandbox.polled_memory_mb,
            "temporary_notes": self._temporary_notes and str(self._temporary_notes),
        }
        return config, self._their_fds

    def on_forked(self, pid: int) -> None:
        while self._their_fds:
            os.close(self._their_fds.pop())
        self.pid = pid
        self.probe = self.sandbox.on_forked(pid, self.board, self._link.their_inodes)
        self._closers.append(self.probe.close)
        if self.ending:
            self.sandbox.kill()

    def add_output(self, stream: Stream, data: bytes) -> None:
        """Log what its zygote's setup printed, as if this worker had."""
        self._output.add(stream, data)

    def on_exit(self, code: int, cpu_s: float | None) -> None:
        self.exit_cpu_s = cpu_s
        self.end(Failure("crash", f"the worker {describe_exit(code)}"))
        if code > 0 and self._grace is not None:
            self._warn_of_retiring(describe_exit(code))

    def end(self, failure: Failure) -> None:
        """The process is gone, or never came to be. `failure` is for the call that it was on."""
        if self._ended:
            return
        self.ending = True
        self._take_results()
        self._ended = True
        self._output.drain()
        if self._ran_out_of_memory():
            failure = self._memory_failure()
        if self._calls.pending:
            self._fail_begun(failure)
        self._calls.returned += (each.attempt.call for each in self._calls.pending)
        self._calls.pending.clear()
        self._release()
        if self._ready_s is None:
            failure = (self._verdict and self._verdict.failure) or failure
        self._report(gone_with=self._redactor.failure(failure))
        self.gone.set()
        self._on_end(self)

    # What the controller asks.

    def assign(self, attempts: list[Attempt]) -> None:
        now_s = self.used_at_s = time.monotonic()
        self.had_calls |= bool(attempts)
        for attempt in attempts:
            if not self.ending and self._post(attempt):
                first = self._ready_s is None and not self._calls.pending
                self._calls.pending.append(Pending(attempt, now_s, first))
            else:
                self._calls.give_back(attempt)
        if self._early_output and self._calls.pending:
            early, self._early_output = self._early_output, []
            for stream, text in early:
                self._emit(self._calls.first.call, stream, text)
        self._watch(now_s)
        self._report()

    @abstractmethod
    def cancel(self, call: int) -> None: ...

    def dismiss(self) -> None:
        """Stop a worker that has no call, as far as the controller knows."""
        self.retire()

    def retire(self) -> None:
        """Let it end as a Python process does. One that is still starting or busy is killed."""
        if self._grace is not None:
            return
        if self.ending or self._calls.pending or not self.is_ready:
            self.stop()
        else:
            self._hang_up()

    def _hang_up(self) -> None:
        self.ending = True
        self._link.hang_up()
        self._grace = self._node.loop.call_later(RETIRE_GRACE_S, self.guarded, self._end_grace)
        self._closers.append(self._grace.cancel)

    def _end_grace(self) -> None:
        self._warn_of_retiring(f"was killed after {RETIRE_GRACE_S} s")
        self._output.add("stderr", SLOW_RETIRING.encode())
        self.stop()

    def _warn_of_retiring(self, how: str) -> None:
        """In the node's log too, since a worker that never had a call has no log of its own."""
        said = one_line(self._last_words.strip().rpartition("\n")[2], 200)
        events.warning(
            "retiring_failed",
            f"a retiring worker {how}" + (f"; its last output was: {said}" if said else ""),
            function=f"{self.spec.code.app}.{self.spec.function.name}",
            node=self._node.info.name,
        )

    def stop(self) -> None:
        """Kill it."""
        self.ending = True
        if not self._ended:
            self.sandbox.kill()

    def _post(self, attempt: Attempt) -> bool:
        if attempt.arguments.is_encrypted:
            plain = read_arguments(self._node.blobs, attempt.arguments)
            return self._link.post_in_memory(attempt, plain)
        blob = attempt.arguments.blob
        path = self.sandbox.offer_arguments(attempt.call, blob) if blob else None
        return self._link.post(attempt, path)

    # Results.

    def _on_results(self) -> None:
        self._take_results()
        self._report()

    def _frames(self) -> Iterator[Frame]:
        return self._link.frames()

    def _take_results(self) -> None:
        try:
            for frame in self._frames():
                self._take(frame)
        except Garbled:
            garbled = Failure("crash", "the function wrote to its worker's link with the invoker")
            self._verdict = self._verdict or Verdict(garbled, None, None)
            self._link.at_end = True
        if self._link.at_end:
            # It has died, or can no longer be heard. The zygote will say how it ended.
            self._node.loop.remove_reader(self._link.results_fd)
            if self._verdict is not None:
                self.stop()
            self.ending = True
            self._node.loop.call_later(1.0, self.guarded, self.stop)
        self._watch(time.monotonic())

    def _take(self, frame: Frame) -> None:
        if frame.flags & protocol.OUTPUT_PENDING:
            self._output.drain()
        stands = True
        if frame.event == protocol.READY:
            self._ready_s = self.used_at_s = time.monotonic()
            self._node.send(Ready(self._node.info.name, self.id))
        elif frame.event == protocol.NOT_READY:
            self.ending = True
            self._verdict = Verdict(self._read_failure(frame.note), None, None)
        elif frame.event == protocol.SPOILED:
            self.spoiled_by = one_line(
                self._redactor.text(frame.note.decode(errors="replace")), 200
            )
            if not frame.call:
                self._after_last_call()
        elif self._calls.is_first(frame.call):
            stands = self._finish_first(frame)
        else:
            raise Garbled
        if frame.flags & (protocol.OUTPUT_PENDING | protocol.UNCONFIRMED):
            self._link.acknowledge(stands=stands)

    def _finish_first(self, frame: Frame) -> bool:
        """Returns whether it is not a failure."""
        self._output.end_call()
        failure = self._read_failure(frame.note) if frame.event == protocol.FAILED else None
        # The kernel may have killed one of the call's children instead of the worker.
        if self._ran_out_of_memory() and frame.event != protocol.CANCELLED:
            failure = self._memory_failure()._replace(
                traceback=failure.traceback if failure else None
            )
            self.sandbox.discard_result(frame.call)
            frame = frame._replace(
                event=protocol.FAILED, flags=frame.flags & protocol.LAST, value=b""
            )
        if (attempt := self._calls.first).caller is not None:
            size_bytes = attempt.arguments.size_bytes + len(frame.value)
            self._pinner.note_call(f"{self.spec.namespace}/{attempt.caller}", self, size_bytes)
        origin, pin = (self.start, self.start_reason), self._pinner.pin_of(self)
        outcome = self._calls.finish_first(frame, failure, origin, pin, self.cpu_weight)
        self.used_at_s = time.monotonic()
        if frame.flags & protocol.SPOOLED:
            self._node.start_task(self._store_spooled(outcome, frame), self.abort)
        else:
            self._calls.outcomes.append(outcome)
        if frame.flags & protocol.LAST:
            self._after_last_call()
        return failure is None

    def _after_last_call(self) -> None:
        """It retires by its own choice. The calls in its inbox need not wait for its exit."""
        if self._grace is None:
            self._return_inbox()
            self._hang_up()

    def _return_inbox(self) -> None:
        self._calls.give_back_pending(set(self._link.take_back()))

    async def _store_spooled(self, outcome: Outcome, frame: Frame) -> None:
        await self._calls.add_spooled(outcome, frame, self.claim)
        self._report()

    def _fail_begun(self, failure: Failure) -> None:
        last_started = self.board.last_started()
        # A worker that dies before its first call would do so again for the next attempt, unless
        # it was its node that stopped.
        cannot_start = last_started == 0 and failure.kind != "node_lost"
        if cannot_start:
            self._fail_first(failure)
        # A worker that was killed a moment ago may have gone on to the next call of its batch.
        while self._calls.has(last_started):
            self._fail_first(failure)

    def _fail_first(self, failure: Failure) -> None:
        call = self._calls.first.call
        running, started_s = self.board.running()
        verdict = self._verdict or Verdict(failure, None, None)
        usage, run_s = verdict.usage, verdict.run_s
        if running == call and self.spec.function.concurrency == 1:
            run_s = run_s or time.monotonic() - started_s
            usage = usage or self._usage_at_exit(call)
        else:
            started_s = time.monotonic()
        verdict = verdict._replace(usage=usage, run_s=run_s)
        self._calls.fail_first(verdict, started_s, (self.start, self.start_reason))
        self.used_at_s = time.monotonic()

    def _usage_at_exit(self, call: int) -> Usage | None:
        before_s = (self.board.start_counters(call) or (None,))[0]
        if before_s is None or self.exit_cpu_s is None:
            return None
        return Usage(max(0.0, self.exit_cpu_s - before_s), None, None, None, None, ("cpu_s",))

    def _report(self, gone_with: Failure | None = None) -> None:
        if self._calls.has_news or gone_with:
            self._calls.report(self.ending, None if self.is_ready else gone_with)

    def _new_log(self, call: int) -> CallLog:
        if self.spec.secrets:
            return MaskedLog(call, self._emit, self._redactor)
        return CallLog(call, self._emit)

    def _emit(self, call: int, stream: Stream, text: str) -> None:
        if self._grace is not None:
            self._last_words = (self._last_words + text)[-1024:]
        if call:
            version, name = self.spec.code.version, self.spec.function.name
            self._node.send(Output(call, version, name, stream, text))
        else:
            self._early_output.append((stream, text))

    @abstractmethod
    def _watch(self, now_s: float) -> None:
        """What it is doing has changed, and with that the next limit that it could pass."""

    def _ran_out_of_memory(self) -> bool:
        before = self._oom_kills
        self._oom_kills = self.sandbox.oom_kills()
        return self._oom_kills > before

    def _memory_failure(self) -> Failure:
        return Failure("memory", f"needed more than its limit of {self.spec.memory_mb:,} MB")

    def _open_descriptors(self) -> None:
        loop = self._node.loop
        self._link = Link()
        self._output = OutputPipes(
            loop, self.guarded, self._on_results, self._calls.current_call, self._new_log
        )
        self._their_fds: list[int] = []
        try:
            self._their_fds += self._link.hand_over()
            self._their_fds.append(self._output.open("stdout"))
            self._their_fds.append(self._output.open("stderr"))
            self.board, board_fd = new_board()
            self._their_fds += (board_fd, self._link.hand_over_offers())
            self.board.set_urls(self._node.controllers.url)
        except Exception:
            self._close_descriptors()
            raise
        loop.add_reader(self._link.results_fd, self.guarded, self._on_results)
        # They are called from the end.
        self._closers: list[Callable[[], object]] = [
            self.sandbox.close,
            self.board.close,
            self._clear_temporary_files,
            self._close_descriptors,
            partial(loop.remove_reader, self._link.results_fd),
        ]

    def _clear_temporary_files(self) -> None:
        if self._temporary_notes is None:
            return
        if self.board.running()[0]:
            clear = partial(clear_temporary_files, self._temporary_notes, was_killed=True)
            self._node.start_task(asyncio.to_thread(clear))
        else:
            clear_temporary_files(self._temporary_notes, was_killed=False)

    def _close_descriptors(self) -> None:
        self._link.close()
        while self._their_fds:
            os.close(self._their_fds.pop())
        self._output.close()
