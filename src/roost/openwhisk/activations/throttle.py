"""Holds each namespace to its quota of invocations and firings."""

import time
from collections import Counter, defaultdict

from roost.controller.members.access import Access
from roost.model.errors import Busy
from roost.scheduler.calls.call import LiveCall
from roost.scheduler.view import View

_REMEDY = "`roost namespace limit` changes it"


class Throttle:
    def __init__(self, access: Access, view: View) -> None:
        self._access = access
        self._live = view.calls
        self._minute = 0
        self._this_minute: Counter[tuple[str, str]] = Counter()
        # Those that have finished leave only once there seems to be no room.
        self._in_flight: defaultdict[str, set[int]] = defaultdict(set)

    def check_call(self, namespace: str) -> None:
        """Raise Busy if the quota is used up, before arguments are stored. It counts nothing."""
        quota, ids = self._access.namespaces[namespace].openwhisk, self._in_flight[namespace]
        if len(ids) >= quota.calls_in_flight:
            ids &= self._live.keys() & ids
        if len(ids) >= quota.calls_in_flight:
            limit = f"{quota.calls_in_flight:,} invocations in flight"
            raise Busy(f"too many concurrent requests: {namespace} has its {limit}; {_REMEDY}")
        self._check_rate(namespace, "invocations", quota.calls_per_minute)

    def admit_call(self, namespace: str) -> None:
        self.check_call(namespace)
        self._this_minute[namespace, "invocations"] += 1

    def check_firing(self, namespace: str) -> None:
        quota = self._access.namespaces[namespace].openwhisk
        self._check_rate(namespace, "firings", quota.fires_per_minute)

    def admit_firing(self, namespace: str) -> None:
        self.check_firing(namespace)
        self._this_minute[namespace, "firings"] += 1

    def track(self, call: LiveCall) -> None:
        self._in_flight[call.record.namespace].add(call.record.id)

    def _check_rate(self, namespace: str, what: str, limit: int) -> None:
        if (minute := int(time.monotonic() // 60)) != self._minute:
            self._minute = minute
            self._this_minute.clear()
        if self._this_minute[namespace, what] >= limit:
            raise Busy(
                f"too many requests: {namespace} has had its {limit:,} {what} a minute; {_REMEDY}"
            )
