"""How many more calls may wait."""

import time
from collections import Counter

from roost.controller.dispatcher import Dispatcher, job_cap
from roost.controller.profiles import Profiles
from roost.controller.settings import ControllerSettings
from roost.controller.submission import Submission
from roost.model.errors import Busy, InvalidInput
from roost.model.limits import MAX_NESTING_DEPTH
from roost.policy.allotment import Allotment
from roost.policy.nodes.backlog import LONG_QUEUE_CALLS, MAX_WAIT_S, expected_wait_s
from roost.policy.nodes.state import WorkerKind
from roost.policy.nodes.turns import Urgency


class QueueLimits:
    def __init__(
        self,
        settings: ControllerSettings,
        dispatcher: Dispatcher,
        profiles: Profiles,
        resting: Counter[WorkerKind],
    ) -> None:
        self._settings = settings
        self._dispatcher = dispatcher
        self._profiles = profiles
        self._resting = resting

    def room(self, what: Submission, kind: WorkerKind, depth: int, wanted: int) -> int:
        """For at least one, or it raises Busy."""
        if depth > MAX_NESTING_DEPTH:
            raise InvalidInput(f"calls may be nested {MAX_NESTING_DEPTH} deep, and no deeper")
        settings = self._settings
        most = self._dispatcher.queued + wanted
        far_from_full = most <= settings.max_queue and most <= settings.max_queue_total
        if most > LONG_QUEUE_CALLS and what.held_open:
            far_from_full = False
        if what.past_queue_limit or (far_from_full and not self._resting):
            return wanted
        cap = job_cap(what.job, what.max_concurrency)
        waiting = self._dispatcher.waiting(kind, depth, cap)
        if waiting >= LONG_QUEUE_CALLS and what.held_open:
            self._check_wait(what.version.namespace, kind, waiting)
        room = settings.max_queue - waiting - self._resting[kind]
        if room <= 0:
            raise Busy(f"{kind.function} has its limit of {settings.max_queue:,} calls waiting")
        # Nested calls are exempt, or a server full of waiting parents would never empty.
        if not depth and most > settings.max_queue_total:
            room = min(room, self._tenants_room(what.version.namespace))
        if room <= 0:
            limit = f"the server's limit of {settings.max_queue_total:,} calls waiting"
            raise Busy(f"{what.version.namespace} has used its part of {limit}")
        return room

    def _tenants_room(self, namespace: str) -> int:
        """Count the queues by tenant. Below the server's limit there is no need to."""
        allotment = Allotment(limit := self._settings.max_queue_total)
        for lane in self._dispatcher.turns.lanes.values():
            if lane.calls:
                # Nested calls can take a tenant past the limit, which must not cost the others.
                tenant = lane.calls[0].record.namespace
                allotment.add(tenant, min(len(lane.calls), limit - allotment.held[tenant]))
        # However many tenants are full, each other one can still have a call waiting.
        return max(allotment.room(namespace), 1 - allotment.held[namespace])

    def _check_wait(self, namespace: str, kind: WorkerKind, waiting: int) -> None:
        found = (self._dispatcher.turns.lanes.get((kind, 0, None, each)) for each in Urgency)
        lanes = [lane for lane in found if lane]
        oldest_s = time.monotonic() - min(lane.calls[0].enqueued_s for lane in lanes if lane.calls)
        profile = self._profiles.by_key.get((namespace, kind.function))
        running = sum(lane.running for lane in lanes)
        wait_s = expected_wait_s(waiting, running, profile.run_s if profile else None, oldest_s)
        if wait_s > MAX_WAIT_S:
            raise Busy(
                f"{kind.function} has {waiting:,} calls waiting, and this one would wait over "
                f"{MAX_WAIT_S:g} s; try later, or queue it with /calls?wait=0"
            )
