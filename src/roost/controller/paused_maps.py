"""Keeps a map's calls out of the queue while its unread or kept results fill the tenant's store."""

import asyncio

from roost.bus.supervision import chore
from roost.controller.lifecycle import Lifecycle
from roost.controller.live import LiveCall
from roost.controller.room import Room

REVIEW_EVERY_S = 0.1


class PausedMaps:
    def __init__(self, calls: Lifecycle, room: Room) -> None:
        self._calls = calls
        self._room = room
        self._paused: set[LiveCall] = set()
        self._timer: asyncio.TimerHandle | None = None

    def review(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        if self._paused or self._room.tight:
            with chore("controller", "pausing maps"):
                self._pause_and_resume()
        if self._paused:
            self._timer = asyncio.get_running_loop().call_later(REVIEW_EVERY_S, self.review)

    def _pause_and_resume(self) -> None:
        by_job: dict[str | None, list[LiveCall]] = {}
        held_up: dict[tuple[str, str | None], bool] = {}
        for call in self._calls.live.values():
            record = call.record
            if (job := (record.namespace, record.job)) not in held_up:
                held_up[job] = self._room.has_backlog(record) or self._room.is_paused(record)
            if call.record.is_final:
                self._paused.discard(call)
            if held_up[job]:
                by_job.setdefault(call.record.job, []).append(call)
            elif call in self._paused:
                self._resume(call)
        self._paused = {call for call in self._paused if not call.settled}
        for calls in by_job.values():
            queued = [c for c in calls if c.record.status == "queued" and c.timer is None]
            # A reader that waits for a call with none under way cannot read on until one runs.
            is_starved = len(queued) == len(calls) and any(call.waiters for call in queued)
            # Reading results that are kept makes no room.
            if is_starved and not calls[0].record.kept and (first := queued.pop(0)) in self._paused:
                self._resume(first)
            for call in queued:
                if call.lane is not None:
                    self._calls.withdraw(call)
                    self._paused.add(call)

    def _resume(self, call: LiveCall) -> None:
        self._paused.remove(call)
        self._calls.enqueue_when_due(call)
