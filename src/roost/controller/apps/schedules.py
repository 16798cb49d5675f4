"""Fires the schedules of current versions.

A firing's call and the note that it has fired are one commit, which comes before the call starts,
so a restart fires nothing twice. However many firings were missed, one call makes up for them. A
firing is skipped while the last one's call is unfinished.
"""

import asyncio
import time
from collections.abc import Iterable
from contextlib import suppress

from roost.bus.supervision import chore
from roost.controller.apps.catalog import Catalog
from roost.controller.calls.calls import Calls
from roost.controller.shell import Shell
from roost.model import events
from roost.model.calls import Key, Payload
from roost.model.errors import Busy, Unavailable
from roost.policy.clocks import must_count_anew
from roost.policy.schedules import next_firing
from roost.records.entities import ScheduleState
from roost.scheduler.calls.submission import Submission
from roost.scheduler.events import Save
from roost.store.sql import Store

# The wall clock can be set or the machine can sleep, so no wait is trusted for longer.
LOOK_EVERY_S = 1.0

_NO_ARGUMENTS = Payload("json", 2, b"{}")


def until_due_s(dues: Iterable[float | None], now: float) -> float:
    """How long to sleep until the next firing. An overdue one was refused, and waits a round."""
    return min([LOOK_EVERY_S, *(due - now for due in dues if due is not None and due > now)])


class Schedules:
    def __init__(self, catalog: Catalog, calls: Calls, shell: Shell, store: Store) -> None:
        self.states: dict[Key, ScheduleState] = {}
        self._catalog = catalog
        self._calls = calls
        self._shell = shell
        self._store = store
        self.due: dict[Key, float | None] = {}

    async def restore(self) -> None:
        stored = await self._store.load_entities(ScheduleState)
        self.states = {(state.namespace, state.name): state for state in stored}
        await self.reload()

    async def reload(self) -> None:
        """Take the schedules from the current versions. A new or changed one counts from now."""
        before, self.states = self.states, {}
        for (namespace, app), version in self._catalog.current.items():
            for spec in version.functions.values():
                if spec.schedule is None:
                    continue
                key = (namespace, f"{app}.{spec.name}")
                state = before.pop(key, None)
                if state is None or (state.expression, state.timezone) != (
                    spec.schedule,
                    spec.timezone,
                ):
                    last_call = state.last_call if state else None
                    state = ScheduleState(
                        *key, spec.schedule, spec.timezone, time.time(), last_call
                    )
                    self._shell.ask(Save(state))
                self.states[key] = state
        self.due = {key: self._next(state) for key, state in self.states.items()}
        with suppress(Unavailable):
            await self._shell.commit()
            for key, state in before.items():
                if key not in self.states:
                    await self._store.delete_entity(state)

    async def run(self) -> None:
        while True:
            now = time.time()
            with chore("controller", "firing schedules"):
                self.fire_due(now)
            await asyncio.sleep(until_due_s(self.due.values(), now))

    def fire_due(self, now: float) -> None:
        """Fire the due schedules. An unexpected error is raised only after all have been tried."""
        unexpected = None
        for key, state in self.states.items():
            if must_count_anew(state.expression, state.through, now):
                state.through = now
                self.due[key] = self._next(state)
                self._shell.ask(Save(state))
        for key, due in self.due.items():
            if due is not None and due <= now:
                try:
                    self._fire(self.states[key], due, now)
                    self.due[key] = self._next(self.states[key])
                except (Busy, Unavailable):
                    # The call cannot be accepted now, so the firing stays due.
                    pass
                except Exception as error:
                    unexpected = error
        if unexpected is not None:
            raise unexpected

    def _fire(self, state: ScheduleState, due: float, now: float) -> None:
        last = self._shell.view.calls.get(state.last_call or 0)
        if last is not None and not last.record.is_final:
            state.skipped += 1
        else:
            version, spec = self._catalog.resolve(state.namespace, state.name)
            what = Submission(version, spec, "pickle", may_refuse=False, stored_first=True)
            what.scheduled_at = due
            (call,) = self._calls.submit(what, [_NO_ARGUMENTS])
            state.last_call = call.record.id
        state.through = now
        self._shell.ask(Save(state))

    @staticmethod
    def _next(state: ScheduleState) -> float | None:
        try:
            return next_firing(state.expression, state.timezone, state.through)
        except Exception as error:
            # As when this machine lacks the zone. The other schedules must go on.
            events.error("schedule_failed", str(error), function=state.name)
            return None
