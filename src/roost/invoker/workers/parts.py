"""What a worker asks of the parts in which workers differ."""

from collections.abc import Iterator
from typing import Protocol

from roost.bus.messages import Attempt
from roost.invoker.workers.link import Frame
from roost.model.calls import Failure


class CallTransport(Protocol):
    """Carries calls to a worker and results back. `WorkerLink` describes each method."""

    at_end: bool

    def post(self, attempt: Attempt) -> bool: ...
    def frames(self) -> Iterator[Frame]: ...
    def take_back(self) -> list[int]: ...
    def hang_up(self) -> bool: ...


class Mode(Protocol):
    """How a worker runs its calls, one at a time or overlapping, and so how one is stopped."""

    def take(self, frame: Frame) -> None:
        """Act on a frame from the worker. Raises ProtocolError."""

    def start_limit(self) -> tuple[float, Failure]:
        """By when the worker must be ready, on the monotonic clock, and its failure if not."""

    def due_s(self, now_s: float) -> float | None:
        """How soon `enforce` could have something to do. The worker is ready and has calls."""

    def enforce(self, now_s: float) -> None:
        """Hold the worker's calls to their timeouts."""

    def cancel(self, call: int) -> None: ...

    def kill_call(self, call: int, failure: Failure) -> None: ...

    def fail_begun(self, failure: Failure) -> None:
        """End those calls of a dead worker that had begun."""


class Fused(Protocol):
    """A worker's place among workers that call each other directly. See `fusion.Fusion`."""

    @property
    def is_lent(self) -> bool: ...
    def shut(self, *, for_good: bool = False) -> None: ...
    def hear_all(self) -> None: ...
    def take_frames(self) -> None: ...
    def leave(self) -> None: ...
    def close(self) -> None: ...
    def abort(self, failure: Failure) -> None: ...
