"""Keeps the beginnings of a function's attempts within its rate limit, on all nodes together.

An attempt takes a place when it is sent, and frees it one period after it is known to have begun.
Counting from the sending would let calls that waited for a cold start begin all at once.
"""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from roost.model.calls import Key
from roost.model.nodes import NodeReport
from roost.model.settings.rate_limit import RateLimit
from roost.policy.nodes.state import NodeState
from roost.records.entities import RecentBegins
from roost.scheduler.calls.call import LiveCall
from roost.scheduler.events import Now
from roost.scheduler.journal import Journal

# Beginnings are rounded up to this part of the period, so that a high limit takes little room.
STEPS_A_PERIOD = 100


@dataclass(slots=True)
class _Window:
    # By the monotonic time by which they had begun.
    begun: Counter[float] = field(default_factory=Counter)
    sent: int = 0


class RateLimits:
    def __init__(self, journal: Journal) -> None:
        # The attempts that are not yet known to have begun.
        self.sent: dict[LiveCall, None] = {}
        self._journal = journal
        self._windows: dict[Key, _Window] = {}

    def restore(self, stored: Iterable[RecentBegins], now: Now) -> None:
        for each in stored:
            window = self._windows[each.namespace, each.name] = _Window()
            for at, count in (*each.begun, (now.wall_s, each.sent)):
                # The clock may have been set back.
                window.begun[now.monotonic_s - max(0.0, now.wall_s - at)] += count
            window.begun = +window.begun
            if each.sent:
                self._save((each.namespace, each.name), now)

    def forget(self, key: Key) -> None:
        if key in self._windows and not self._windows[key].sent:
            del self._windows[key]

    def free_at_s(self, key: Key, limit: RateLimit, now_s: float) -> float:
        """When another attempt may be sent. Infinity means after a node has reported a start."""
        if (window := self._windows.get(key)) is None:
            return now_s
        for at_s in [at_s for at_s in window.begun if at_s + limit.period_s <= now_s]:
            del window.begun[at_s]
        if window.sent + window.begun.total() < limit.calls:
            return now_s
        return min(window.begun, default=math.inf) + limit.period_s

    def room(self, key: Key, limit: RateLimit) -> int:
        """How many may be sent at once, when `free_at_s` has just said that one may."""
        window = self._windows.get(key) or _Window()
        return limit.calls - window.sent - window.begun.total()

    def note_sent(self, call: LiveCall, now: Now) -> None:
        self.sent[call] = None
        self._windows.setdefault(key := _key(call), _Window()).sent += 1
        self._save(key, now)

    def settle(self, call: LiveCall, begun_by_s: float | None, now: Now) -> None:
        """Note by when a sent attempt had begun, or with None that it never did. Idempotent."""
        if call not in self.sent or (limit := call.kind.rate_limit) is None:
            return
        del self.sent[call]
        window, step_s = self._windows[key := _key(call)], limit.period_s / STEPS_A_PERIOD
        window.sent -= 1
        if begun_by_s is not None:
            window.begun[math.ceil(max(begun_by_s, call.dispatched_s) / step_s) * step_s] += 1
        self._save(key, now)

    def observe(self, node: NodeState, report: NodeReport, now: Now) -> None:
        """Settle the attempts that a heartbeat shows to be running."""
        running_s = {each.worker: each.running_s for each in report.workers}
        for call in [call for call in self.sent if call.node is node]:
            worker, for_s = node.workers.get(call.worker), running_s.get(call.worker)
            if worker is not None and not worker.starting and for_s is not None:
                # A worker of several calls does not say since when each has run.
                self.settle(call, now.monotonic_s - for_s * (call.kind.concurrency == 1), now)

    def check(self) -> None:
        """Raise AssertionError if a place has been leaked."""
        assert all(call.node is not None for call in self.sent), "a rate limit has leaked a place"
        counted = {key: window.sent for key, window in self._windows.items() if window.sent}
        assert counted == Counter(map(_key, self.sent)), "a rate limit has lost count"

    def _save(self, key: Key, now: Now) -> None:
        window, offset_s = self._windows[key], now.wall_s - now.monotonic_s
        begun = tuple((at_s + offset_s, count) for at_s, count in window.begun.items())
        self._journal.save_entity(RecentBegins(*key, begun, window.sent))


def _key(call: LiveCall) -> Key:
    return call.record.namespace, call.kind.function
