"""Lends a worker of one call at a time to a caller, which then calls it directly.

Such workers form a tree, and each reports on a link of its own. The controller must hear of a
parent before its child, and of a child's end before its parent's. So the tree is read from the
top, and a worker's callees are read before each of its results.
"""

import time
from collections import deque
from collections.abc import Iterator

from roost.bus.messages import Attempt, Fuse, Progress
from roost.bus.supervision import reported
from roost.invoker.workers.calls import PendingCall
from roost.invoker.workers.link import Frame, ProtocolError
from roost.invoker.workers.loan import Loan
from roost.invoker.workers.results import take_frame
from roost.invoker.workers.worker import Worker
from roost.model.calls import Failure
from roost.wire.workers import protocol


def is_fusible(worker: Worker) -> bool:
    function = worker.spec.function
    return not (function.overlaps or function.streams or function.batch or worker.spec.code.action)


def fusion_of(worker: Worker) -> "Fusion":
    """Return a worker's place in a tree of fused workers, and give it one if it has none."""
    if not isinstance(worker.fusion, Fusion):
        worker.fusion = Fusion(worker)
    return worker.fusion


class Fusion:
    """One worker's place in a tree."""

    def __init__(self, worker: Worker) -> None:
        self.worker = worker
        self.loan: Loan | None = None
        # None also once the caller of its loan has ended.
        self.caller: Fusion | None = None
        self.callees: tuple[Fusion, ...] = ()
        # Frames that have been read, and wait for their caller's.
        self._early: deque[Frame] = deque()

    @property
    def is_lent(self) -> bool:
        return self.loan is not None

    def lend(self, message: Fuse, caller: "Fusion") -> bool:
        worker = self.worker
        if self.loan or worker.ending or caller.worker.ending:
            return False
        if not (worker.is_ready and worker.is_idle):
            return False
        try:
            loan = Loan(message.loan, caller.worker.spec, message.lease)
        except OSError:
            return False
        self.loan, self.caller = loan, caller
        caller.callees += (self,)
        worker.board.set_lease(loan.lease)
        try:
            worker.link.post_line(loan.callees_end)
        except OSError:
            worker.stop()
        try:
            caller.worker.link.offer_line(loan.callers_end, worker.spec.function)
        except OSError:
            loan.shut()
        loan.callers_end.close()
        return True

    def renew(self, lease: int) -> None:
        if self.loan is not None:
            self.loan.renew(lease)
            self.worker.board.set_lease(lease)

    def shut(self, *, for_good: bool = False) -> None:
        """End the loan after the calls under way, and with `for_good` retire the worker."""
        if self.loan is not None:
            self.loan.is_last |= for_good
            self.loan.shut()

    # The worker's end.

    def leave(self) -> None:
        """Take all the tree's results, and then remove this worker, which has died."""
        if self.loan or self.callees:
            self.hear_all()
            for callee in self.callees:
                callee.caller = None
                callee.shut()
            self.callees = ()
            self._leave_caller()

    def close(self) -> None:
        if (loan := self.loan) is not None:
            self.loan = None
            loan.close()

    def abort(self, failure: Failure) -> None:
        """Abort the whole tree, whose links are read together.

        A caller that lived on could not be told whether its call had begun, and might repeat it.
        """
        tree = list(self._top()._with_callees())
        for each in tree if len(tree) > 1 else ():
            with reported("invoker"):
                each.worker.stop()
            with reported("invoker"):
                each.worker.report()
        for each in reversed(tree):
            each._leave_caller()
            each.worker.abort_alone(failure)
            each.close()

    def _with_callees(self) -> Iterator["Fusion"]:
        yield self
        for callee in self.callees:
            yield from callee._with_callees()

    def _top(self) -> "Fusion":
        top = self
        while top.caller is not None:
            top = top.caller
        return top

    def _leave_caller(self) -> None:
        if (caller := self.caller) is not None:
            caller.callees = tuple(each for each in caller.callees if each is not self)
            self.caller = None

    # Results.

    def hear_all(self) -> None:
        """Take and report the results of the whole tree."""
        self._top()._hear()

    def _hear(self) -> None:
        self.worker.take_results()
        self._hear_callees()

    def _hear_callees(self) -> None:
        self.worker.report()
        for callee in self.callees:
            callee._hear()

    def take_frames(self) -> None:
        """Take those of the worker's own frames whose turn has come. Raises ProtocolError."""
        early = self._early
        try:
            early.extend(self.worker.link.frames())
        finally:
            # Also those that came before something garbled.
            while early and not self._is_early(early[0]):
                self._take(early.popleft())

    def _is_early(self, frame: Frame) -> bool:
        """Whether a frame begins a call whose parent is still unread on the caller's link."""
        caller = self.caller
        if frame.event != protocol.BEGUN or caller is None or caller.loan is None:
            return False
        parent = int.from_bytes(frame.note[8:16], "little")
        is_unknown = parent > caller.loan.last_call
        return is_unknown and (bool(caller._early) or caller.worker.link.has_unread())

    def _take(self, frame: Frame) -> None:
        loan = self.loan
        if frame.event not in (protocol.BEGUN, protocol.PARTED):
            if self.callees:
                self._hear_callees()
            if loan is not None:
                loan.count(len(frame.value))
            take_frame(self.worker, frame)
        elif loan is None or self.worker.calls.pending:
            raise ProtocolError
        elif frame.event == protocol.BEGUN:
            self._take_begun(loan, frame)
        else:
            self._take_parted(loan)

    def _take_begun(self, loan: Loan, frame: Frame) -> None:
        worker = self.worker
        now_s = worker.used_at_s = time.monotonic()
        begun = loan.begin(frame, worker.spec, now_s)
        attempt = Attempt(begun.call, begun.arguments, "pickle", begun.timeout_s, loan.caller_name)
        worker.calls.pending.append(PendingCall(attempt, now_s - begun.age_s, False))
        worker.calls.begun.append(begun)
        if self.caller is None:
            # Its caller was killed before this worker had read the request, so nothing cancels it.
            worker.node.loop.call_soon(worker.guarded, worker.mode.cancel, begun.call)

    def _take_parted(self, loan: Loan) -> None:
        worker = self.worker
        worker.report()
        self._leave_caller()
        self.close()
        worker.used_at_s = time.monotonic()
        if loan.is_last:
            worker.retire()
        else:
            worker.node.send(Progress(worker.node.info.name, worker.id, parted=loan.id))
