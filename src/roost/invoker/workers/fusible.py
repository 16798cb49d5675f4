"""A worker of one call at a time, which can be lent to a caller and have workers lent to it.

Such workers form a tree, and each reports on a link of its own. The controller must hear of a
parent before its child, and of a child's end before its parent's. So the tree is read from the
top, and a worker's callees are read before each of its results.
"""

import time
from collections import deque
from collections.abc import Iterator

from roost.bus.messages import Attempt, Begun, Fuse, Progress
from roost.bus.supervision import reported
from roost.invoker.workers.calls import Pending
from roost.invoker.workers.limited import LimitedWorker
from roost.invoker.workers.link import Frame, Garbled
from roost.invoker.workers.loan import Loan
from roost.model.calls import Failure
from roost.wire import protocol


class FusibleWorker(LimitedWorker):
    line: Loan | None = None
    callees: tuple["FusibleWorker", ...] = ()
    # Frames that have been read, and wait for their caller's.
    _early: deque[Frame] | None = None

    @property
    def is_lent(self) -> bool:
        return self.line is not None

    def lend(self, message: Fuse, caller: "FusibleWorker") -> bool:
        if self.line or self.ending or caller.ending or not (self.is_ready and self.is_idle):
            return False
        try:
            line = Loan(message.loan, caller, message.lease)
        except OSError:
            return False
        self.line, self._early = line, deque()
        caller.callees += (self,)
        self.board.set_lease(line.lease)
        try:
            self._link.post_line(line.callees_end)
        except OSError:
            self.stop()
        try:
            caller._link.offer_line(line.callers_end, self.spec.function)
        except OSError:
            line.shut()
        line.callers_end.close()
        return True

    def renew(self, lease: int) -> None:
        if self.line is not None:
            self.line.renew(lease)
            self.board.set_lease(lease)

    def dismiss(self) -> None:
        if self.line is None:
            self.retire()
        else:
            # A call may be beginning at this moment.
            self.line.is_last = True
            self.line.shut()

    def has_unheard(self) -> bool:
        return bool(self._early) or self._link.has_unread()

    def end(self, failure: Failure) -> None:
        if not self._ended and (self.line or self.callees):
            self.ending = True
            self._on_results()
            for callee in self.callees:
                assert callee.line is not None
                callee.line.caller = None
                callee.line.shut()
            self.callees = ()
            self._leave_caller()
        super().end(failure)
        if self.line is not None:
            self.line.close()
            self.line = None

    def abort(self, failure: Failure) -> None:
        """With all that are fused with it, whose links are read together.

        A caller that lived on could not be told whether its call had begun, and might repeat it.
        """
        tree = list(self._top()._with_callees())
        for each in tree if len(tree) > 1 else ():
            with reported("invoker"):
                each.stop()
            with reported("invoker"):
                each._report()
        for each in reversed(tree):
            each._leave_caller()
            LimitedWorker.abort(each, failure)
            if (line := each.line) is not None:
                each.line = None
                line.close()

    def _with_callees(self) -> Iterator["FusibleWorker"]:
        yield self
        for callee in self.callees:
            yield from callee._with_callees()

    def _top(self) -> "FusibleWorker":
        top = self
        while top.line is not None and top.line.caller is not None:
            top = top.line.caller
        return top

    def _leave_caller(self) -> None:
        if self.line is not None and (caller := self.line.caller) is not None:
            caller.callees = tuple(each for each in caller.callees if each is not self)
            self.line.caller = None

    def _post(self, attempt: Attempt) -> bool:
        return self.line is None and super()._post(attempt)

    def _on_results(self) -> None:
        self._top()._hear()

    def _hear(self) -> None:
        self._take_results()
        self._hear_callees()

    def _hear_callees(self) -> None:
        self._report()
        for callee in self.callees:
            callee._hear()

    def _frames(self) -> Iterator[Frame]:
        if (early := self._early) is None:
            return self._link.frames()
        return self._frames_in_turn(early)

    def _frames_in_turn(self, early: deque[Frame]) -> Iterator[Frame]:
        try:
            early.extend(self._link.frames())
        finally:
            # Also those that came before something garbled.
            while early and not (self.line and self.line.is_early(early[0])):
                yield early.popleft()

    def _take(self, frame: Frame) -> None:
        if self.line is not None and frame.event == protocol.BEGUN and self.is_idle:
            self._take_begun(self.line, frame)
        elif self.line is not None and frame.event == protocol.PARTED and self.is_idle:
            self._take_parted(self.line)
        elif frame.event in (protocol.BEGUN, protocol.PARTED):
            raise Garbled
        else:
            if self.callees:
                self._hear_callees()
            if self.line is not None:
                self.line.count(len(frame.value))
            super()._take(frame)

    def _take_begun(self, line: Loan, frame: Frame) -> None:
        now_s = self.used_at_s = time.monotonic()
        begun: Begun = line.begin(frame, self.spec, now_s)
        attempt = Attempt(begun.call, begun.arguments, "pickle", begun.timeout_s, line.caller_name)
        self._calls.pending.append(Pending(attempt, now_s - begun.age_s, False))
        self._calls.begun.append(begun)
        if line.caller is None:
            # Its caller was killed before this worker had read the request, so nothing cancels it.
            self._node.loop.call_soon(self.guarded, self.cancel, begun.call)

    def _take_parted(self, line: Loan) -> None:
        self._report()
        self._leave_caller()
        line.close()
        self.line = self._early = None
        self.used_at_s = time.monotonic()
        if line.is_last:
            self.retire()
        else:
            self._node.send(Progress(self._node.info.name, self.id, parted=line.id))

    def _fail_begun(self, failure: Failure) -> None:
        if self.line is None:
            super()._fail_begun(failure)
        else:
            self._fail_first(failure)

    def _take_back(self) -> None:
        if self.line is not None:
            # The worker is about to be killed, and must not have begun another call by then.
            self.line.shut()
        super()._take_back()
