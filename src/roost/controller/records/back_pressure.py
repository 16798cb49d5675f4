"""Refuses or pauses calls while there is no room for their results.

This happens before the scheduler sees a call, because it takes scans of the store. The scheduler is
told only which calls to pause.
"""

import asyncio
from collections.abc import Sequence

from roost.bus.supervision import chore
from roost.controller.records.store_quota import Requester, StoreQuota
from roost.controller.records.transient_payloads import TransientPayloads
from roost.controller.shell import Shell
from roost.model.calls import Payload
from roost.model.errors import Busy
from roost.records.calls import Record
from roost.scheduler.calls.call import LiveCall
from roost.scheduler.calls.submission import Submission
from roost.scheduler.events import HoldBack

REVIEW_EVERY_S = 0.1


class BackPressure:
    def __init__(
        self, shell: Shell, quota: StoreQuota, transient: TransientPayloads, max_paused: int
    ) -> None:
        self._shell = shell
        self._view = shell.view
        self._quota = quota
        self._transient = transient
        self._max_paused = max_paused
        self._timer: asyncio.Handle | None = None
        quota.on_change = transient.on_full = self._review_soon

    def admit(self, what: Submission, batch: Sequence[Payload]) -> bool:
        """Raise if there is no room for these calls. Returns whether they must begin paused."""
        namespace, quota = what.version.namespace, self._quota
        parent = self._view.parent_of(what)
        self._view.check_open(nested=parent is not None)
        if namespace in quota.nearly_full:
            self._check_store(what, batch, parent)
        if not (parent or what.past_queue_limit):
            quota.check_disk()
        return namespace in self._transient.full and self._check_transient(what)

    def _check_store(
        self, what: Submission, batch: Sequence[Payload], parent: LiveCall | None
    ) -> None:
        """Refuse new work in a full store. Work that was already accepted may only be paused."""
        namespace, ancestor = what.version.namespace, parent
        is_fed = what.from_store and what.job is not None
        if is_fed and (reason := self._quota.why_paused(namespace, what.job or "", what.job_key)):
            raise Busy(reason)
        while ancestor is not None and not ancestor.record.kept:
            ancestor = self._view.calls.get(ancestor.record.parent or 0)
        is_awaited_child = parent is not None and what.awaited
        if not (what.from_store or what.past_queue_limit or ancestor or is_awaited_child):
            is_begun = bool(what.indexes and what.indexes[0])
            requester = Requester(what.job, what.job_key, is_begun, parent is not None)
            self._quota.check(namespace, batch, requester)

    def _check_transient(self, what: Submission) -> bool:
        """Refuse or pause the calls of a tenant that has too many unread transient results."""
        if what.function.keep_payloads or what.past_queue_limit:
            return False
        namespace = what.version.namespace
        is_held_up = self._transient.is_held_up(namespace, what.job)
        is_held_up &= not (what.awaited or what.held_open)
        can_pause = not is_held_up or len(self._view.paused.get(namespace, ())) < self._max_paused
        self._transient.check(namespace, what.job, can_pause=can_pause)
        return is_held_up

    def _review_soon(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_soon(self._review)

    def _review(self) -> None:
        self._timer, view, quota = None, self._view, self._quota
        if view.paused or quota.nearly_full or self._transient.full or quota.is_behind:
            with chore("controller", "pausing calls"):
                records = (call.record for call in view.calls.values())
                groups = {(r.namespace, r.job, r.keep_payloads): r for r in records}
                self._shell.ask(HoldBack({g for g, r in groups.items() if self._is_held_up(r)}))
        if view.paused or self._transient.full or quota.is_behind:
            self._timer = asyncio.get_running_loop().call_later(REVIEW_EVERY_S, self._review)

    def _is_held_up(self, record: Record) -> bool:
        if self._quota.is_behind:
            return True
        if not record.keep_payloads:
            return self._transient.is_held_up(record.namespace, record.job)
        if record.job is None:
            return self._quota.is_overdrawn(record.namespace)
        return self._quota.has_backlog(record) or self._quota.is_paused(record)
