"""A handle on a call that was started without waiting for it."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

from roost.sdk.context import context
from roost.sdk.inline import InlineCalls
from roost.sdk.ref import Ref

if TYPE_CHECKING:
    from roost.sdk.outcome import Outcome

R_co = TypeVar("R_co", covariant=True)


class Call(Generic[R_co]):
    """What `Function.spawn` returns. It can be pickled, and found again by its `id`."""

    def __init__(self, call_id: str) -> None:
        self.id = call_id
        self._outcome: Outcome | None = (
            InlineCalls.current.outcomes.get(call_id) if InlineCalls.current else None
        )
        self._ref: Ref[R_co] | None = None
        # Nothing but this object and its reference knows of the call.
        self._is_sole = False

    @property
    def ref(self) -> Ref[R_co]:
        """Its result as an argument for other calls, which then wait for it."""
        if self._ref is None:
            self._ref = Ref(self.id)
            self._ref._is_sole, self._ref._outcome = self._is_sole, self._outcome
        return self._ref

    @staticmethod
    def from_id(call_id: str) -> Call[Any]:
        """Find a call, from any process. Raises `roost.NotFound` if there is none."""
        from roost.model.calls import format_id, parse_id

        call: Call[Any] = Call(format_id(parse_id(str(call_id).strip())))
        call.status()
        return call

    def result(self, timeout_s: float | None = None) -> R_co:
        """Wait for the call, and return its value or raise its exception.

        After `timeout_s` seconds it raises `TimeoutError`, and the call goes on.
        """
        from roost.sdk.calls import client

        deadline_s = float("inf") if timeout_s is None else time.monotonic() + timeout_s
        while self._outcome is None:
            wait_s = min(client.POLL_WAIT_S, max(0.0, deadline_s - time.monotonic()))
            self._outcome = next(iter(client.poll([self.id], wait_s)), None)
            if self._outcome is None and time.monotonic() >= deadline_s:
                raise TimeoutError(f"call {self.id} has not finished after {timeout_s:g} s")
        if context.unseen is not None:
            context.unseen.discard(self.id)
        return cast(R_co, self._outcome.result())

    async def result_async(self, timeout_s: float | None = None) -> R_co:
        """`result`, to await. Cancelling the task leaves the call running."""
        import asyncio

        from roost.sdk.calls import awaiting, client, pollers

        if self._outcome is None and timeout_s is not None:
            # However short the timeout, a call that has finished gives its result.
            self._outcome = next(iter(await asyncio.to_thread(client.poll, [self.id], 0.0)), None)
        if self._outcome is None:
            try:
                self._outcome = await asyncio.wait_for(pollers.outcome_of(self.id), timeout_s)
            except TimeoutError:
                raise TimeoutError(f"call {self.id} has not finished after {timeout_s} s") from None
        if context.unseen is not None:
            context.unseen.discard(self.id)
        return cast(R_co, await awaiting.value_of(self._outcome))

    def status(self) -> str:
        """`queued`, `running`, `succeeded`, `failed` or `cancelled`."""
        from roost.sdk.transport import request_json

        if self._outcome is not None:
            return self._outcome.status
        return str(request_json("GET", f"/v1/calls/{self.id}")["status"])

    def cancel(self) -> bool:
        """Stop the call and the calls that it made. False if it had already ended otherwise."""
        from roost.sdk.transport import request_json

        if self._outcome is not None:
            return self._outcome.status == "cancelled"
        status = request_json("POST", f"/v1/calls/{self.id}/cancel")["status"]
        return status not in ("succeeded", "failed")

    async def cancel_async(self) -> bool:
        """`cancel`, to await."""
        import asyncio

        return await asyncio.to_thread(self.cancel)

    def __reduce__(self) -> tuple[type[Call[Any]], tuple[str]]:
        self._is_sole = False
        if self._ref is not None:
            self._ref._is_sole = False
        return Call, (self.id,)

    def __repr__(self) -> str:
        return f"<roost.Call {self.id}>"
