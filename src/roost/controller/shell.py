"""Runs the scheduler: gives it events and the time, and carries out its effects."""

import asyncio
from collections.abc import Callable, Sequence
from time import monotonic, time
from typing import Any

from roost.bus.supervision import report
from roost.bus.transport import Bus
from roost.model.errors import Deposed, RoostError, Unavailable
from roost.scheduler.effects import Answer, Commit, Disconnect, Report, Send, SetTimer, WakeSoon
from roost.scheduler.events import COMMITTED, TIMER, WAKE, Committed, Event, Flush, Now, SendFailed
from roost.scheduler.scheduler import Scheduler
from roost.store.sql import Store

# The event loop counts in milliseconds, and may round a timer down.
TIMER_SLACK_S = 0.001


class Shell:
    def __init__(
        self, scheduler: Scheduler, store: Store, bus: Bus, warmth_clock: Callable[[], float]
    ) -> None:
        self.view = scheduler.view
        # By type: the handlers of nodes' messages that concern more than the scheduler.
        self.message_handlers: dict[type, Callable[[Any], object]] = {}
        # By type: what carries out an effect. That of `Commit` is told once it has succeeded.
        # None may give the scheduler an event at once, which would overtake the effects to come.
        self.effect_handlers: dict[type, Callable[[Any], object]] = {
            Answer: self._answer,
            WakeSoon: self._wake_soon,
            SetTimer: self._set_timer,
            Disconnect: lambda effect: bus.disconnect(effect.node),
            Report: lambda effect: report("controller", effect.error),
        }
        self.deposed = asyncio.Event()
        self.commits = self.failed_commits = 0
        self.commit_s = 0.0
        self._scheduler = scheduler
        self._store = store
        self._bus = bus
        self._warmth_clock = warmth_clock
        self._loop = asyncio.get_running_loop()
        self._inbox: list[Any] = []
        # By the event's id.
        self._asked: dict[int, asyncio.Future[Any]] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._writing: asyncio.Future[object] | None = None
        self._will_wake = self._is_closed = False

    def ask(self, event: Event) -> Any:
        """Give the scheduler an event now. Returns its result, or raises its error."""
        return self.handle((event,), event)

    def handle(self, events: Sequence[Event], asked: Event | None = None) -> Any:
        """Like `ask`, with several events. Other answers go to whoever waits, or to the log."""
        now = Now(monotonic(), time(), self._warmth_clock())
        answer = commit = None
        for effect in self._scheduler.handle(events, now):
            try:
                if type(effect) is Send:
                    self._bus.to_node(effect.node, effect.message)
                elif type(effect) is Commit:
                    commit = effect
                elif type(effect) is Answer and effect.event is asked:
                    answer = effect
                else:
                    self.effect_handlers[type(effect)](effect)
            except Exception as error:
                if type(effect) is Send:
                    self.post(SendFailed(effect.node, effect.message, error))
                else:
                    report("controller", error)
        if commit is not None and not self._is_closed:
            self._write(commit, now.monotonic_s)
        if answer is not None and answer.error is not None:
            raise answer.error
        return None if answer is None else answer.value

    def post(self, message: object) -> None:
        """Queue an event or a node's message, to be handled with all from this turn of the loop."""
        self._inbox.append(message)
        if not self._will_wake:
            self._will_wake = True
            self._loop.call_soon(self.wake)

    async def ask_and_wait(self, event: Event) -> Any:
        """Like `ask`, for an event whose answer comes later."""
        if self._is_closed:
            raise Unavailable(str(self.view.store_error or "the server is stopping"))
        self._asked[id(event)] = self._loop.create_future()
        self.post(event)
        try:
            return await self._asked[id(event)]
        finally:
            del self._asked[id(event)]

    async def commit(self) -> None:
        """Return once everything so far is stored, or raise Unavailable."""
        if self._inbox or self._is_closed or not self.view.is_stored:
            await self.ask_and_wait(Flush())

    def wake(self) -> None:
        """Give the scheduler what has been posted, and let it place calls and commit."""
        inbox, self._inbox, self._will_wake = self._inbox, [], False
        events: list[Event] = []
        for message in inbox:
            if (take := self.message_handlers.get(type(message))) is None:
                events.append(message)
                continue
            if events:
                self.handle(events)
                events = []
            try:
                take(message)
            except Exception as error:
                report("controller", error)
        events.append(WAKE)
        self.handle(events)

    def close(self) -> None:
        """Write no more, and turn away whoever still waits for a commit."""
        self._is_closed = True
        for pending in (self._timer, self._writing):
            if pending is not None:
                pending.cancel()
        for waiter in self._asked.values():
            if not waiter.done():
                cause = str(self.view.store_error or "the server is stopping")
                waiter.set_exception(Unavailable(cause))

    def _answer(self, answer: Answer) -> None:
        waiter = self._asked.get(id(answer.event))
        if waiter is None or waiter.done():
            if not isinstance(answer.error, RoostError | None):
                report("controller", answer.error)
        elif answer.error is None:
            waiter.set_result(answer.value)
        else:
            waiter.set_exception(answer.error)

    def _wake_soon(self, _: WakeSoon) -> None:
        if not self._will_wake:
            self._will_wake = True
            self._loop.call_soon(self.wake)

    def _set_timer(self, effect: SetTimer) -> None:
        if self._timer is not None:
            self._timer.cancel()
        if not self._is_closed:
            wait_s = effect.at_s - monotonic() + TIMER_SLACK_S
            self._timer = self._loop.call_later(wait_s, self.handle, [TIMER])

    def _write(self, commit: Commit, began_s: float) -> None:
        try:
            rest = self._store.start_write(commit.batch, commit.sync)
        except Exception as error:
            self._end_write(commit, began_s, error)
            return
        if rest is None:
            self._end_write(commit, began_s, None)
            return

        def ended(writing: asyncio.Future[object]) -> None:
            if not writing.cancelled():
                self._end_write(commit, began_s, writing.exception(), WAKE)

        self._writing = asyncio.ensure_future(rest)
        self._writing.add_done_callback(ended)

    def _end_write(self, commit: Commit, began_s: float, error: Any, *then: Event) -> None:
        if error is not None:
            self.failed_commits += 1
            self.handle([Committed(error), *then])
            if isinstance(error, Deposed):
                self.deposed.set()
            return
        self.commits += 1
        self.commit_s += monotonic() - began_s
        try:
            self.effect_handlers[Commit](commit)
        except Exception as bug:
            report("controller", bug)
        self.handle([COMMITTED, *then])
