"""Acts on the frames that a worker sends: its state, its calls' outcomes and their streams."""

import time

from roost.bus.messages import Outcome, Piece, Ready
from roost.bus.supervision import is_internal, report_relayed
from roost.invoker.values.provisional_results import ProvisionalResults
from roost.invoker.workers.calls import KillReason
from roost.invoker.workers.link import Frame, ProtocolError, read_failure
from roost.invoker.workers.worker import Worker
from roost.model.calls import Failure
from roost.model.text import one_line
from roost.wire.workers import protocol

_ENDINGS = (protocol.SUCCEEDED, protocol.FAILED, protocol.CANCELLED)
_AWAITS_ANSWER = protocol.OUTPUT_PENDING | protocol.UNCONFIRMED


def take_frame(worker: Worker, frame: Frame) -> None:
    """Act on a frame about the worker itself or about its first call. Raises ProtocolError."""
    event, flags, pending = frame.event, frame.flags, worker.calls.pending
    if event == protocol.PIECE:
        worker.calls.add_piece(Piece(frame.call, flags, frame.value))
        return
    if flags & protocol.OUTPUT_PENDING:
        worker.output.drain()
    stands = True
    if event not in _ENDINGS:
        _take_status(worker, frame)
    elif pending and pending[0].attempt.call == frame.call:
        stands = _finish_first(worker, frame)
    else:
        raise ProtocolError
    if flags & _AWAITS_ANSWER:
        worker.link.acknowledge(stands=stands)


def _take_status(worker: Worker, frame: Frame) -> None:
    if frame.event == protocol.READY:
        worker.ready_s = worker.used_at_s = time.monotonic()
        worker.node.send(Ready(worker.node.info.name, worker.id))
    elif frame.event == protocol.NOT_READY:
        worker.ending = True
        worker.kill_reason = KillReason(_read_failure(worker, frame.note), None, None)
    elif frame.event == protocol.SPOILED:
        said = worker.redactor.text(frame.note.decode(errors="replace"))
        worker.spoiled_by = one_line(said, 200)
        if not frame.call:
            worker.after_last_call()
    else:
        raise ProtocolError


def _finish_first(worker: Worker, frame: Frame) -> bool:
    """Take the outcome of the worker's first call. Returns False if the call has failed."""
    if worker.output.is_unflushed:
        worker.output.end_call()
    failure = _read_failure(worker, frame.note) if frame.event == protocol.FAILED else None
    # The kernel may have killed one of the call's children instead of the worker.
    if worker.spec.memory_mb and worker.ran_out_of_memory() and frame.event != protocol.CANCELLED:
        failure = worker.memory_failure()._replace(traceback=failure and failure.traceback)
        worker.sandbox.discard_result(frame.call)
        frame.event, frame.value = protocol.FAILED, b""
        frame.flags &= protocol.LAST
    calls = worker.calls
    if (attempt := calls.pending[0].attempt).caller is not None:
        size_bytes = attempt.arguments.size_bytes + len(frame.value)
        size_bytes += sum(part.size_bytes for part in attempt.arguments.parts)
        worker.on_nested_call(f"{worker.spec.namespace}/{attempt.caller}", worker, size_bytes)
    origin = worker.start, worker.start_reason
    outcome = calls.finish_first(frame, failure, origin, worker.pin, worker.cpu_weight)
    worker.used_at_s = time.monotonic()
    if frame.flags & protocol.SPOOLED:
        # A job's results are all stored, and only the SDK can pass a result on.
        may_pass_on = attempt.job is None and attempt.reply == "pickle" and not worker.is_lent
        keeper = worker.provisional if may_pass_on and frame.event == protocol.SUCCEEDED else None
        worker.node.start_task(_store_spooled(worker, outcome, frame, keeper), worker.abort)
    else:
        calls.outcomes.append(outcome)
    if frame.flags & protocol.LAST:
        worker.after_last_call()
    return failure is None


async def _store_spooled(
    worker: Worker, outcome: Outcome, frame: Frame, keeper: ProvisionalResults | None
) -> None:
    await worker.calls.add_spooled(outcome, frame, worker.claim, keeper)
    worker.report()


def _read_failure(worker: Worker, note: bytes) -> Failure:
    failure = read_failure(note)
    if is_internal(failure):
        report_relayed(worker.redactor.failure(failure))
    return failure
