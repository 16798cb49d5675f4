"""References to values that stay on the server's side, and `roost.put`, which makes one."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from roost.model.errors import NotFound
from roost.sdk.context import context
from roost.sdk.inline import InlineCalls
from roost.sdk.pending import Pending

R_co = TypeVar("R_co", covariant=True)
T = TypeVar("T")

# A signature cannot say "this type or a reference to it", so type checkers take a Ref anywhere.
if TYPE_CHECKING:
    _Anywhere: Any = object
else:
    _Anywhere = type("_Anywhere", (), {})


class Ref(_Anywhere, Generic[R_co]):  # type: ignore[misc]
    """A reference to a call's result, or to a value from `roost.put`.

    As an argument of a remote call, or directly inside a list, tuple or dict that is one, it
    arrives as its value. Deeper inside it stays a `Ref`. It can be pickled, returned and stored,
    and works in any process of its namespace.

    A call whose inputs do not exist yet is `queued`. It holds no worker, its `timeout_s` has not
    begun, and it outlasts a restart. If an input fails, the call fails without running: with the
    input's exception, or else with a `RemoteError` of the kind `input`. Cancelling a call does not
    cancel its inputs.
    """

    def __init__(self, call_id: str, is_put: bool = False) -> None:
        self.id = call_id
        self._is_put = is_put
        # No other object knows of the value, so the server is told when this one has gone.
        self._is_sole = False
        self._forks = context.forks
        # A full store would now delete its value.
        self._was_read = False
        self._outcome = InlineCalls.current.outcomes.get(call_id) if InlineCalls.current else None
        context.ref_type = Ref

    def get(self, timeout_s: float | None = None) -> R_co:
        """Wait for the value and return a copy of it, or raise its call's exception."""
        with self._reading() as call:
            return call.result(timeout_s)

    async def get_async(self, timeout_s: float | None = None) -> R_co:
        """Like `get`, but awaited."""
        with self._reading() as call:
            return await call.result_async(timeout_s)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Ref) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    def __reduce__(self) -> tuple[type[Ref[Any]], tuple[str, bool]]:
        self._is_sole = False
        return Ref, (self.id, self._is_put)

    def __repr__(self) -> str:
        return f"<roost.Ref {self.id}>"

    def _note_read(self) -> None:
        """Have the value kept although it is read, since this reference may be used again."""
        from roost.sdk.calls import releasing

        self._was_read = not self._is_put and InlineCalls.current is None
        if self._was_read:
            releasing.note_used(self)

    @contextmanager
    def _reading(self) -> Iterator[Pending[R_co]]:
        call: Pending[R_co] = Pending(self.id)
        call._outcome, call._before_reading = self._outcome, self._note_read
        try:
            yield call
        except NotFound as error:
            # Unless it is the function's own.
            if call._outcome is None or call._outcome.status == "succeeded":
                raise NotFound(f"the reference {self.id} has expired: {error}") from None
            raise

    def _roost_identity(self) -> tuple[object, ...]:
        """What a key matches it by. Each `put` of an equal value makes another id."""
        return (self.get(),) if self._is_put else (self.id,)


def put(value: T) -> Ref[T]:
    """Store a value once, as it is now, and return a `Ref` that any number of calls can take.

    It also works inside a function. Each use leaves a record, named `roost.put()`.
    """
    from roost.sdk.calls import putting, releasing

    ref: Ref[T] = Ref(putting.put(value), is_put=True)
    ref._is_sole = InlineCalls.current is None
    releasing.note_used(ref)
    return ref


def _note_fork() -> None:
    context.forks += 1


os.register_at_fork(before=_note_fork)
