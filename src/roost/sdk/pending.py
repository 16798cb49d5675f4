"""Waiting for a call's result by its id, which a `Call` and a `Ref` both do."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Generic, TypeVar, cast

from roost.sdk.context import context
from roost.sdk.inline import InlineCalls

if TYPE_CHECKING:
    from roost.sdk.outcome import Outcome

R_co = TypeVar("R_co", covariant=True)


class Pending(Generic[R_co]):
    def __init__(self, call_id: str) -> None:
        # Called once the call has ended, before a large result is fetched.
        self._before_reading: Callable[[], None] | None = None
        self.id = call_id
        self._outcome: Outcome | None = (
            InlineCalls.current.outcomes.get(call_id) if InlineCalls.current else None
        )

    def result(self, timeout_s: float | None = None) -> R_co:
        from roost.sdk.calls import client

        deadline_s = float("inf") if timeout_s is None else time.monotonic() + timeout_s
        while self._outcome is None:
            wait_s = min(client.POLL_WAIT_S, max(0.0, deadline_s - time.monotonic()))
            self._outcome = next(iter(client.poll([self.id], wait_s)), None)
            if self._outcome is None and time.monotonic() >= deadline_s:
                raise TimeoutError(f"call {self.id} has not finished after {timeout_s:g} s")
        if context.unseen is not None:
            context.unseen.discard(self.id)
        if self._before_reading is not None and self._outcome.status == "succeeded":
            self._before_reading()
        return cast(R_co, self._outcome.result())

    async def result_async(self, timeout_s: float | None = None) -> R_co:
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
        if self._before_reading is not None and self._outcome.status == "succeeded":
            await asyncio.to_thread(self._before_reading)
        return cast(R_co, await awaiting.value_of(self._outcome))
