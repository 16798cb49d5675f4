"""What this process is part of. `roost run` and workers fill it in before they run an app."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Callable
    from threading import Event

    from roost.sdk.connection.home import Address

# Of a call, as its worker is told: which attempt this is, its index in its job, and that job's id.
Attempt = tuple[int, int, bytes]


class Context:
    def __init__(self) -> None:
        # What each class that was decorated as a component needs of its worker.
        self.components: list[dict[str, Any]] = []
        # Every `roost.Function` that has been decorated.
        self.decorated: Callable[[], list[Any]] = list
        self.importing = False
        self.app: str | None = None
        self.version: str | None = None
        # The run is this process's own or its parent's, and `__main__` is the user's code.
        self.is_script = False
        # In a worker: the name of its function.
        self.function: str | None = None
        # In a worker: its credential, and the call that it is running.
        self.address: Address | None = None
        self.call_id: int | None = None
        self.attempt: Attempt = (1, -1, b"")
        # In a worker: the controllers' URLs as they are now, or nothing.
        self.urls: Callable[[], str] = str
        # In a worker: its pid, and the socket on which it is offered lines to fused workers.
        self.offers: tuple[int, int] | None = None
        # By function: the latest call that was answered on a line.
        self.answered: dict[str, str] = {}
        # Its calls come by a line.
        self.is_lent = False
        # The worker is to end with the call that it is running.
        self.is_last_call = False
        # The worker is running its exit handlers.
        self.is_exiting = False
        # Components move by themselves to where they run best.
        self.adapts = True
        # Called, latest first, once `main` is over.
        self.endings: list[Callable[[], None]] = []
        # In a container: the Unix socket through which its invoker relays requests.
        self.relay: str | None = None
        # In a worker that runs several calls at once, each task has its own.
        self.task_call_id: ContextVar[int | None] = ContextVar("call", default=None)
        self.task_attempt: ContextVar[Attempt | None] = ContextVar("attempt", default=None)
        # From the controller that took the last submission, for the next one.
        self.term: str | None = None
        # A server has answered this process, so one that is missing is probably restarting.
        self.has_met_server = False
        # A wait for the server has ended in vain, so cleaning up after that does not wait again.
        self.has_given_up = False
        # In a run: returns once a version's output is shown up to a cursor, and these calls' whole.
        self.await_output: Callable[[str, str, list[str] | None], None] | None = None
        # For each executor that has calls left, what is set once it has none.
        self.busy_executors: set[Event] = set()
        # In a run: the spawned calls whose outcome nobody has asked for.
        self.unseen: set[str] | None = None
        # `roost.Ref`, once one has been made. Until then no argument needs to be searched for one.
        self.ref_type: type | None = None
        # How often this process has forked, those before it included.
        self.forks = 0


context = Context()
