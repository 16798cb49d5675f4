"""One worker process, as its invoker runs it: its start, its links, and its end.

A worker is made of parts: `calls` keeps account of its calls, `watchdog` holds it to its limits,
`results` acts on what it sends, and `parts` lists the parts in which workers differ.

The event loop and the zygote enter a worker through `guarded`. After an unexpected error the
worker's own lists cannot be trusted, so `abort` has the controller fail whatever is unreported.
"""

import asyncio
import os
import time
from collections.abc import Callable
from functools import partial

from roost.bus.messages import Attempt, WorkerSpec
from roost.bus.supervision import report, reported
from roost.host.boards import new_board
from roost.invoker.context import NodeContext
from roost.invoker.values.provisional_results import ProvisionalResults
from roost.invoker.workers.calls import KillReason, PendingCall, WorkerCalls
from roost.invoker.workers.failures import SLOW_RETIRING, describe_exit
from roost.invoker.workers.link import ProtocolError, WorkerLink
from roost.invoker.workers.logs.output import OutputPipes
from roost.invoker.workers.logs.redaction import Redactor
from roost.invoker.workers.logs.sending import WorkerLogs
from roost.invoker.workers.parts import CallTransport, Fused, Mode
from roost.invoker.workers.pause import Pause
from roost.invoker.workers.sandbox import Probe, Sandbox
from roost.invoker.workers.temporary_files import clear_temporary_files
from roost.model.calls import Failure, Start
from roost.model.limits import RETIRE_GRACE_S
from roost.model.shares import BEST_EFFORT
from roost.model.usage import Usage
from roost.wire.workers import temporary


class Worker:
    # Whoever makes a worker sets these two, since they refer back to it.
    mode: Mode
    watch: Callable[[float], None]

    def __init__(
        self,
        node: NodeContext,
        worker_id: int,
        spec: WorkerSpec,
        sandbox: Sandbox,
        provisional: ProvisionalResults,
        on_nested_call: Callable[[str, "Worker", int], None],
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
        self.node = node
        self.forked_s: float | None = None
        self.ready_s: float | None = None
        self.kill_reason: KillReason | None = None
        self.has_ended = False
        # How many of its processes are known to have been killed for memory.
        self.oom_kills = 0
        # Its CPUs and memory nodes, in cpuset syntax.
        self.pin: tuple[str, str] | None = None
        self.fusion: Fused | None = None
        # What an action printed in its zygote, until there is a call whose log can take it.
        self._init_output = b""
        self.on_nested_call = on_nested_call
        self._on_end = on_end
        self.provisional = provisional
        self._aborted = False
        # While it retires: the timer that kills it.
        self._grace: asyncio.TimerHandle | None = None
        self.redactor = Redactor(spec.secrets)
        self.calls = WorkerCalls(node, worker_id, sandbox, self.redactor)
        self.pause = Pause(sandbox)
        self.logs = WorkerLogs(node, spec, self.redactor)
        # A container's temporary files go with it.
        is_process = node.info.sandbox == "process"
        self.temporary_notes = node.spool / temporary.file_name(worker_id) if is_process else None
        self._open_descriptors()

    @property
    def is_idle(self) -> bool:
        return not self.calls.pending

    @property
    def is_ready(self) -> bool:
        return self.ready_s is not None

    @property
    def is_lent(self) -> bool:
        return self.fusion is not None and self.fusion.is_lent

    @property
    def is_retiring(self) -> bool:
        return self._grace is not None and not self.has_ended

    # Errors in Roost's own code.

    def guarded(self, action: Callable[..., object], *args: object) -> None:
        """Do something for this worker, and abort the worker if that raises."""
        if not self._aborted:
            try:
                action(*args)
            except Exception as error:
                self.abort(report("invoker", error))

    def abort(self, failure: Failure) -> None:
        """Kill the worker and fail its calls, and likewise all workers fused with it."""
        if self.fusion is None:
            self.abort_alone(failure)
        else:
            self.fusion.abort(failure)

    def abort_alone(self, failure: Failure) -> None:
        """Abort this worker alone. Any step may be the broken one, so none stops the others."""
        if self._aborted:
            return
        was_ended, self._aborted = self.has_ended, True
        self.ending = self.has_ended = True
        if not was_ended:
            with reported("invoker"):
                self.sandbox.kill()
            with reported("invoker"):
                self._return_unbegun()
        with reported("invoker"):
            failure = self.redactor.failure(failure)
        self.calls.abort(failure, None if self.is_ready else failure)
        self._release()
        self.gone.set()
        with reported("invoker"):
            self._on_end(self)

    def _return_unbegun(self) -> None:
        """Give back the calls that have not begun, except the first.

        Otherwise an error that every worker meets would pass calls on for ever.
        """
        unbegun = set(self.transport.take_back())
        calls = [each.attempt.call for each in self.calls.pending]
        self.calls.returned += (call for call in calls[1:] if call in unbegun)

    def _release(self) -> None:
        """Close each thing that the worker holds, once."""
        while self.closers:
            with reported("invoker"):
                self.closers.pop()()

    # What its zygote or container does and says.

    def on_forked(self, pid: int) -> None:
        while self.their_fds:
            os.close(self.their_fds.pop())
        self.pid, self.forked_s = pid, time.monotonic()
        self.probe = self.sandbox.on_forked(pid, self.board, self.link.their_inodes)
        self.closers.append(self.probe.close)
        if self.ending:
            self.sandbox.kill()
        self.watch(self.forked_s)

    def log_init(self, output: bytes) -> None:
        """Log what an action printed in its zygote as part of this worker's first call."""
        self._init_output = b"" if self.calls.pending else output
        if output and self.calls.pending:
            self.output.add("stdout", output)

    def on_exit(self, code: int, cpu_s: float | None) -> None:
        self.exit_cpu_s = cpu_s
        self.end(Failure("crash", f"the worker {describe_exit(code)}"))
        if code > 0 and self._grace is not None:
            self.logs.warn_of_retiring(describe_exit(code))

    def end(self, failure: Failure) -> None:
        """Report the calls of a process that ended or never started. The running one fails."""
        if self.has_ended:
            return
        self.ending = True
        if self.fusion is not None:
            self.fusion.leave()
        self.take_results()
        self.has_ended = True
        self.output.drain()
        if self.ran_out_of_memory():
            failure = self.memory_failure()
        if self.calls.pending:
            (self.fail_first if self.is_lent else self.mode.fail_begun)(failure)
        self.calls.returned += (each.attempt.call for each in self.calls.pending)
        self.calls.pending.clear()
        self._release()
        if self.ready_s is None:
            failure = (self.kill_reason and self.kill_reason.failure) or failure
        self.calls.report(True, None if self.is_ready else self.redactor.failure(failure))
        self.gone.set()
        self._on_end(self)
        if self.fusion is not None:
            self.fusion.close()

    # What the controller asks.

    def assign(self, attempts: list[Attempt]) -> None:
        now_s = self.used_at_s = time.monotonic()
        calls, post = self.calls, self.transport.post
        is_open = not (self.ending or (self.fusion is not None and self.fusion.is_lent))
        is_batch = bool(self.spec.function.batch and attempts)
        if is_batch:
            is_open = is_open and not calls.pending and self.link.post_batch(attempts)
        for attempt in attempts:
            self.had_calls = True
            if is_open and (is_batch or post(attempt)):
                is_first = self.ready_s is None and not calls.pending
                calls.pending.append(PendingCall(attempt, now_s, is_first))
            else:
                calls.give_back(attempt)
        if self.logs.early and calls.pending:
            self.logs.emit_early(calls.first.call)
        if self._init_output:
            self.log_init(self._init_output)
        self.watch(now_s)
        if calls.returned:
            self.report()

    def dismiss(self) -> None:
        """Stop a worker that has no call, as far as the controller knows."""
        if self.fusion is not None and self.fusion.is_lent:
            # A call may be beginning at this moment.
            self.fusion.shut(for_good=True)
        else:
            self.retire()

    def retire(self) -> None:
        """Let the worker end as a Python process does. One that is starting or busy is killed."""
        if self._grace is not None:
            return
        if self.ending or self.calls.pending or not self.is_ready:
            self.stop()
        else:
            self._hang_up()

    def _hang_up(self) -> None:
        self.ending = True
        if not self.transport.hang_up():
            self.stop()
            return
        self.logs.last_words = ""
        self._grace = self.node.loop.call_later(RETIRE_GRACE_S, self.guarded, self._end_grace)
        self.closers.append(self._grace.cancel)

    def _end_grace(self) -> None:
        self.logs.warn_of_retiring(f"was killed after {RETIRE_GRACE_S} s")
        self.output.add("stderr", SLOW_RETIRING.encode())
        self.stop()

    def stop(self) -> None:
        """Kill the worker."""
        self.ending = True
        if not self.has_ended:
            self.sandbox.kill()

    def pause_first(self, now_s: float) -> None:
        """Pause the worker in its first call, and give back the calls behind that one."""
        self.pause.begin(self.calls.pending[0], now_s, is_starting=not self.is_ready)
        if len(self.calls.pending) > 1 and self.is_ready and not self.spec.function.batch:
            self.take_back()
            self.report()

    def resume(self, now_s: float) -> None:
        self.pause.end(now_s)
        self.watch(now_s)

    def kill_starting(self, failure: Failure) -> None:
        self.kill_reason = KillReason(failure, None, None)
        self.stop()

    def take_back(self) -> None:
        """Return the calls that wait in its inbox. Then at most one is pending, and it has that."""
        if self.fusion is not None:
            # The worker is about to be killed, and must not have begun another call by then.
            self.fusion.shut()
        self._return_inbox()
        self.take_results()

    def _return_inbox(self) -> None:
        self.calls.give_back_pending(set(self.transport.take_back()))

    # Results.

    def hear(self) -> None:
        """Take the results that have arrived, and report them."""
        if self.fusion is None:
            self.take_results()
            self.report()
        else:
            self.fusion.hear_all()

    def take_results(self) -> None:
        transport = self.transport
        try:
            if self.fusion is None:
                for frame in transport.frames():
                    self.mode.take(frame)
            else:
                self.fusion.take_frames()
        except ProtocolError:
            garbled = Failure("crash", "the function wrote to its worker's link with the invoker")
            self.kill_reason = self.kill_reason or KillReason(garbled, None, None)
            transport.at_end = True
        if transport.at_end:
            # It has died, or can no longer be heard. The zygote will say how it ended.
            self.node.loop.remove_reader(self.link.results_fd)
            if self.kill_reason is not None:
                self.stop()
            self.ending = True
            self.node.loop.call_later(1.0, self.guarded, self.stop)
        self.watch(time.monotonic())

    def after_last_call(self) -> None:
        """Let a worker retire by its own choice, and give back its waiting calls at once."""
        if self._grace is None:
            self._return_inbox()
            self._hang_up()

    def fail_first(self, failure: Failure) -> None:
        call = self.calls.first.call
        self.pause.count(time.monotonic())
        running, started_s = self.board.running()
        kill_reason = self.kill_reason or KillReason(failure, None, None)
        usage, run_s = kill_reason.usage, kill_reason.run_s
        if running == call and not self.spec.function.overlaps:
            run_s = run_s or time.monotonic() - started_s
            usage = usage or self._usage_at_exit(call)
        else:
            started_s = time.monotonic()
        kill_reason = kill_reason._replace(usage=usage, run_s=run_s)
        self.calls.fail_first(kill_reason, started_s, (self.start, self.start_reason))
        self.used_at_s = time.monotonic()

    def _usage_at_exit(self, call: int) -> Usage | None:
        before_s = (self.board.start_counters(call) or (None,))[0]
        if before_s is None or self.exit_cpu_s is None:
            return None
        return Usage(max(0.0, self.exit_cpu_s - before_s), None, None, None, None, ("cpu_s",))

    def report(self, may_linger: bool = True) -> None:
        """Tell the controller what has happened to the worker's calls since the last report."""
        calls = self.calls
        if calls.pieces and may_linger and not self.ending and calls.expects_more(self.link):
            calls.linger(self.guarded, self.report, False)
        elif calls.outcomes or (
            (calls.begun or calls.returned or calls.pieces) and not self.has_ended
        ):
            calls.report(self.ending, None)

    def ran_out_of_memory(self) -> bool:
        before = self.oom_kills
        self.oom_kills = self.sandbox.oom_kills()
        return self.oom_kills > before

    def memory_failure(self) -> Failure:
        return Failure("memory", f"needed more than its limit of {self.spec.memory_mb:,} MB")

    def _open_descriptors(self) -> None:
        loop = self.node.loop
        self.link = WorkerLink(self.sandbox, self.node.blobs, self.spec.function)
        self.transport: CallTransport = self.link
        self.output = OutputPipes(
            loop, self.guarded, self.hear, self.calls.current_call, self.logs.new_log
        )
        self.their_fds: list[int] = []
        try:
            self.their_fds += self.link.hand_over()
            self.their_fds.append(self.output.open("stdout"))
            self.their_fds.append(self.output.open("stderr"))
            self.board, board_fd = new_board()
            self.their_fds += (board_fd, self.link.hand_over_offers())
            self.board.set_urls(self.node.controllers.url)
        except Exception:
            self._close_descriptors()
            raise
        loop.add_reader(self.link.results_fd, self.guarded, self.hear)
        # They are called from the end.
        self.closers: list[Callable[[], object]] = [
            self.sandbox.close,
            self.board.close,
            self._clear_temporary_files,
            self._close_descriptors,
            partial(loop.remove_reader, self.link.results_fd),
        ]

    def _clear_temporary_files(self) -> None:
        if (notes := self.temporary_notes) is not None and self.board.running()[0]:
            self.node.start_task(asyncio.to_thread(clear_temporary_files, notes, was_killed=True))
        elif notes is not None:
            clear_temporary_files(notes, was_killed=False)

    def _close_descriptors(self) -> None:
        self.link.close()
        while self.their_fds:
            os.close(self.their_fds.pop())
        self.output.close()
