"""Taking up the calls that an earlier server left unfinished."""

import time

from roost.controller.catalog import Catalog
from roost.controller.dispatcher import Dispatcher
from roost.controller.fleet import worker_kind
from roost.controller.lifecycle import Lifecycle
from roost.controller.live import Ids, LiveCall, Ticket
from roost.controller.settings import ControllerSettings
from roost.controller.shares import Shares
from roost.model.calls import Failure
from roost.model.components import HOST_FUNCTION
from roost.policy.nodes.state import NodeState, WorkerKind
from roost.store.records import StoredCall

_SERVER_STOPPED = Failure("node_lost", "the server stopped while it was running")


class Recovery:
    def __init__(
        self,
        settings: ControllerSettings,
        calls: Lifecycle,
        catalog: Catalog,
        dispatcher: Dispatcher,
        shares: Shares,
        ids: Ids,
    ) -> None:
        self._settings = settings
        self._calls = calls
        self._catalog = catalog
        self._dispatcher = dispatcher
        self._shares = shares
        self._ids = ids
        # By node: those that an earlier controller left running there, until it says hello.
        self._orphans: dict[str, list[LiveCall]] = {}
        # By job: the queued calls that an embedded server leaves alone.
        self._parked: dict[str, list[LiveCall]] = {}

    def recover(self, unfinished: list[StoredCall]) -> None:
        cut_short: set[int] = set()
        # Nodes on other machines run on, and return to the next server that has a bus.
        may_return = self._settings.meeting is not None or self._settings.embedded
        # A fused call's id can be lower than its parent's.
        for stored in sorted(unfinished, key=lambda each: each.record.depth):
            record = stored.record
            if not record.version:
                cut_short.add(record.id)
                call = self._calls.live[record.id] = LiveCall(stored, record, WorkerKind("", ""))
                self._calls.close(call, None, _SERVER_STOPPED)
                continue
            version = self._catalog.versions[record.version]
            spec = version.functions[record.function.partition(".")[2]]
            kind = worker_kind(version, spec, record.memory_mb)
            call = self._calls.live[record.id] = LiveCall(stored, record, kind, in_store=True)
            call.enqueued_s = time.monotonic() - max(0.0, time.time() - record.created_at)
            if record.share is not None:
                deadline_s = call.enqueued_s + (record.share.slack_s or 0.0)
                deadline = deadline_s if record.share.slo else None
                self._shares.enter(call, Ticket(record.share, deadline_s=deadline))
            # Nobody is waiting for what an embedded run left behind, so it is not started again.
            call.cancelling = (version.embedded and not record.detached) or record.cancelling
            # Nor for a program's host, whose link went through the controller that has gone.
            call.cancelling |= spec.name == HOST_FUNCTION
            # Nor for the calls of a caller that the stop cut short.
            call.cancelling |= record.parent in cut_short
            if self._settings.meeting and (parent := self._calls.live.get(record.parent or 0)):
                parent.children = (parent.children or set()) | {call}
            if record.status == "running" and record.holder and record.node and may_return:
                self._orphans.setdefault(record.node, []).append(call)
                self._ids.last = max(self._ids.last, record.holder.dispatch)
            elif record.status == "running":
                cut_short.add(record.id)
                self._calls.fail(call, _SERVER_STOPPED)
            elif call.cancelling:
                self._calls.finalize(call, "cancelled")
            else:
                self._calls.enqueue_when_due(call)
            if self._settings.embedded and not record.is_final:
                self._calls.withdraw(call)
                if record.job and record.status == "queued":
                    self._parked.setdefault(record.job, []).append(call)

    def wake(self, job_id: str) -> None:
        """Queue the calls of a job that an embedded server has left for `roost serve`."""
        for call in self._parked.pop(job_id, ()):
            if not call.record.is_final:
                self._calls.enqueue_when_due(call)

    def adopt_orphans(self, node: NodeState) -> None:
        for call in self._orphans.pop(node.info.name, ()):
            if call.record.holder is not None and call.record.holder.life == node.life:
                self._dispatcher.take_over(call, node)
            else:
                self._calls.fail(call, Failure("node_lost", f"{node.info.name} was restarted"))

    def give_up_orphans(self) -> None:
        while self._orphans and not self._settings.embedded:
            name, calls = self._orphans.popitem()
            for call in calls:
                self._calls.fail(
                    call, Failure("node_lost", f"{name} did not return to the new controller")
                )
