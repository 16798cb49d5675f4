"""Stops a worker and its descendants for a while, and keeps that time off its call's clock."""

from roost.invoker.workers.calls import PendingCall
from roost.invoker.workers.sandbox import Sandbox


class Pause:
    def __init__(self, sandbox: Sandbox) -> None:
        # The call that it is paused in, if it is paused.
        self.call: PendingCall | None = None
        self._sandbox = sandbox
        self._counted_s = 0.0
        self._is_starting = False

    def begin(self, call: PendingCall, now_s: float, *, is_starting: bool) -> None:
        self.call, self._counted_s, self._is_starting = call, now_s, is_starting
        self._sandbox.pause()

    def count(self, now_s: float) -> None:
        """Bring the paused call's `paused_s` up to date."""
        if self.call is not None and now_s > self._counted_s:
            self.call.paused_s += now_s - self._counted_s
            self.call.paused_starting_s += now_s - self._counted_s if self._is_starting else 0.0
            self._counted_s = now_s

    def end(self, now_s: float) -> None:
        self.count(now_s)
        self.call = None
        self._sandbox.resume()
