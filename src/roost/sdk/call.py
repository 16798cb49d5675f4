"""A handle on a call that was started without waiting for it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeVar

from roost.sdk.context import context
from roost.sdk.inline import InlineCalls
from roost.sdk.pending import Pending
from roost.sdk.ref import Ref

if TYPE_CHECKING:
    from concurrent.futures import Future

R_co = TypeVar("R_co", covariant=True)


class Call(Pending[R_co]):
    """A call that `Function.spawn` has started. It can be pickled, or found again by its `id`."""

    def __init__(self, call_id: str) -> None:
        super().__init__(call_id)
        self._ref: Ref[R_co] | None = None
        # Nothing but this object and its reference knows of the call.
        self._is_sole = False
        # A future has read its result.
        self._was_read = False
        self._forks = context.forks

    @property
    def ref(self) -> Ref[R_co]:
        """A `Ref` to the result. Other calls can take it as an argument, and then wait for it."""
        if self._ref is None:
            self._ref = Ref(self.id)
            self._ref._is_sole, self._ref._outcome = self._is_sole, self._outcome
            self._ref._forks, self._before_reading = self._forks, self._ref._note_read
            was_read = self._was_read or self._outcome is not None
            self._ref._was_read = was_read and InlineCalls.current is None
        return self._ref

    @staticmethod
    def from_id(call_id: str) -> Call[Any]:
        """Find a call, from any process. Raises `roost.NotFound` if there is none."""
        from roost.model.calls import format_id, parse_id

        call: Call[Any] = Call(format_id(parse_id(str(call_id).strip())))
        if call.status() in ("queued", "running"):
            from roost.sdk.calls import releasing

            releasing.keep(call.id)
        return call

    def result(self, timeout_s: float | None = None) -> R_co:
        """Wait for the call, and return its value or raise its exception.

        After `timeout_s` seconds it raises `TimeoutError`, and the call goes on.
        """
        return super().result(timeout_s)

    async def result_async(self, timeout_s: float | None = None) -> R_co:
        """Like `result`, but awaited. Cancelling the task leaves the call running."""
        return await super().result_async(timeout_s)

    def future(self) -> Future[R_co]:
        """Return a `concurrent.futures.Future`, which can cancel the call until it begins."""
        from roost.sdk.calls.futures import future_of

        if context.unseen is not None:
            context.unseen.discard(self.id)
        return future_of(self.id, self._outcome, self._note_reading)

    def _note_reading(self) -> None:
        if self._before_reading is not None:
            self._before_reading()
        self._was_read = True

    def status(self) -> str:
        """Return `queued`, `running`, `succeeded`, `failed` or `cancelled`."""
        from roost.sdk.transport import request_json

        if self._outcome is not None:
            return self._outcome.status
        return str(request_json("GET", f"/v1/calls/{self.id}")["status"])

    def cancel(self) -> bool:
        """Stop the call and the calls that it made. Return False if it had ended otherwise."""
        from roost.sdk.transport import request_json

        if self._outcome is not None:
            return self._outcome.status == "cancelled"
        status = request_json("POST", f"/v1/calls/{self.id}/cancel")["status"]
        return status not in ("succeeded", "failed")

    async def cancel_async(self) -> bool:
        """Like `cancel`, but awaited."""
        import asyncio

        return await asyncio.to_thread(self.cancel)

    def __reduce__(self) -> tuple[type[Call[Any]], tuple[str]]:
        self._is_sole = False
        if self._ref is not None:
            self._ref._is_sole = False
        return Call, (self.id,)

    def _repr_html_(self) -> str | None:
        from roost.sdk.display import html_of

        return html_of("explain", self.id)

    def __repr__(self) -> str:
        return f"<roost.Call {self.id}>"
