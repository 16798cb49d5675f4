"""Making and cancelling calls, behind the back-pressure of the store."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from roost.controller.records.back_pressure import BackPressure
from roost.controller.records.store_quota import Requester, StoreQuota
from roost.controller.records.transient_payloads import TransientPayloads
from roost.controller.shell import Shell
from roost.model.calls import PUT_FUNCTION, Failure, Payload
from roost.model.errors import Busy
from roost.records.calls import Record
from roost.scheduler import events
from roost.scheduler.calls.call import LiveCall
from roost.scheduler.calls.submission import Submission
from roost.scheduler.events import Submit


class Calls:
    def __init__(
        self, shell: Shell, pressure: BackPressure, quota: StoreQuota, transient: TransientPayloads
    ) -> None:
        self._shell = shell
        self._view = shell.view
        self._pressure = pressure
        self._quota = quota
        self._transient = transient

    def submit(self, what: Submission, batch: Sequence[Payload]) -> list[LiveCall]:
        """Accept as many calls as there is room for. Commit before telling anyone their ids."""
        is_nearly_full = (
            self._quota.nearly_full or self._quota.behind_since_s or self._transient.full
        )
        event = Submit(what, batch, bool(is_nearly_full) and self._pressure.admit(what, batch))
        calls: list[LiveCall] = self._shell.handle((event,), event)
        return calls

    def cancel(self, *calls: LiveCall) -> None:
        """Cancel calls. A running one ends when its node has stopped it, unless it ends first."""
        self._shell.ask(events.CancelCalls(calls))

    def expect_cancelled(self, key: str) -> None:
        """Remember a cancel for a fused call that its node has not reported yet."""
        self._shell.ask(events.ExpectCancelled(key))

    def open(self, namespace: str, function: str, parent_id: int | None) -> LiveCall:
        """Make a record for work that the controller itself runs, until `close`."""
        if parent_id is None:
            self._check_accepting(namespace)
        call: LiveCall = self._shell.ask(events.Open(namespace, function, parent_id))
        return call

    def close(self, call: LiveCall, value: Payload | None, failure: Failure | None = None) -> None:
        """End a call from `open`. With neither a value nor a failure, it was cancelled."""
        self._shell.ask(events.Close(call, value, failure))

    def annotate(self, call: LiveCall, **fields: Any) -> None:
        """Set fields of an unfinished call's record that no decision reads."""
        self._shell.ask(events.Annotate(call, fields))

    def check_room(self, what: Submission) -> None:
        """Raise if a call with no parent would be refused now."""
        self._check_accepting(what.version.namespace)
        self._view.check_queue(what)

    def refuse_if_paused(self, ids: Sequence[int], *, stored_too: bool = False) -> None:
        """Raise StoreFull if all these calls are paused, so that a map does not wait for them."""
        live = self._view.calls
        for call_id in ids:
            record = call.record if (call := live.get(call_id)) else None
            if record is None or record.status != "queued" or (record.detached and not stored_too):
                return
            if not self._quota.is_paused(record):
                return
        if ids:
            with suppress(Busy):
                self._quota.check(live[ids[0]].record.namespace, (), Requester())

    def note_waiting(self, record: Record) -> None:
        """Note that this call's reader is alive, and will fetch its other results too."""
        self._transient.note_waiting(record)

    def note_read(self, record: Record) -> None:
        """Note that a caller has been sent this finished call's whole result."""
        # What has been put is kept for its reference, however often it is read.
        if record.function != PUT_FUNCTION:
            self._quota.note_read(record)
        if not record.keep_payloads:
            self._transient.note_read(record)

    def note_released(self, record: Record) -> None:
        """Note that no client holds a reference to this finished call's result any more."""
        if not record.is_found:
            self._quota.note_released(record)

    def why_refusing(self, namespace: str) -> str | None:
        return self._quota.why_refusing(namespace)

    def note_unread(self, record: Record) -> None:
        self._quota.note_unread(record)

    def note_abandoned(self, namespace: str, job: str, caller: str | None) -> None:
        """Drop a job's unstored results if `caller`, who has left, is the job's own caller."""
        self._transient.note_abandoned(namespace, job, caller)

    def _check_accepting(self, namespace: str) -> None:
        self._view.check_open()
        self._quota.check(namespace, (), Requester())
