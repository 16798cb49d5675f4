"""Keeps calls out of the queue while there is no room for their results."""

import asyncio

from roost.bus.supervision import chore
from roost.controller.calls import Calls
from roost.controller.live import LiveCall
from roost.controller.room import Room
from roost.controller.unkept import Unkept
from roost.store.records import Record

REVIEW_EVERY_S = 0.1


class PausedCalls:
    def __init__(self, calls: Calls, room: Room, unkept: Unkept) -> None:
        self._calls = calls
        self._room = room
        self._unkept = unkept
        self._timer: asyncio.TimerHandle | None = None

    def review(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        if self._calls.paused or self._room.tight or self._unkept.full or self._room.is_behind:
            with chore("controller", "pausing calls"):
                self._pause_and_resume()
        if self._calls.paused or self._unkept.full or self._room.is_behind:
            self._timer = asyncio.get_running_loop().call_later(REVIEW_EVERY_S, self.review)

    def _pause_and_resume(self) -> None:
        # By tenant and job. A call that has no job is a group of its own.
        groups: dict[tuple[str, str | int], list[LiveCall]] = {}
        held_up: dict[tuple[str, str | None, bool], bool] = {}
        before, going_on = set[LiveCall]().union(*self._calls.paused.values()), set()
        for call in self._calls.live.values():
            record = call.record
            if (kind := (record.namespace, record.job, record.keep_payloads)) not in held_up:
                held_up[kind] = self._is_held_up(record)
            if held_up[kind] and _can_wait(call):
                groups.setdefault((record.namespace, record.job or record.id), []).append(call)
            else:
                going_on.add(call)
        self._calls.paused.clear()
        for (namespace, _), calls in groups.items():
            queued = [c for c in calls if c.record.status == "queued" and c.timer is None]
            # A reader that waits for a call with none under way cannot read on until one runs.
            is_starved = len(queued) == len(calls) and any(call.waiters for call in queued)
            # Reading results that are kept makes no room.
            if is_starved and not calls[0].record.kept:
                going_on.add(queued.pop(0))
            for call in queued:
                if call.lane is not None or call in before:
                    self._calls.withdraw(call)
                    self._calls.paused[namespace].add(call)
        for call in sorted(before & going_on, key=lambda call: call.record.id):
            if not call.record.is_final:
                self._calls.enqueue_when_due(call)

    def _is_held_up(self, record: Record) -> bool:
        if self._room.is_behind:
            return True
        if not record.keep_payloads:
            return self._unkept.is_held_up(record.namespace, record.job)
        if record.job is None:
            return self._room.is_overdrawn(record.namespace)
        return self._room.has_backlog(record) or self._room.is_paused(record)


def _can_wait(call: LiveCall) -> bool:
    """Not a firing of a schedule or a host of components, whose results nobody is to read."""
    return call.record.scheduled_at is None and call.kind.node is None
