"""What this controller has done: counted for /metrics, and logged where notable.

Calls are counted in bulk and into plain numbers, which only a scrape formats.
"""

import logging
import time
from bisect import bisect_left
from collections import Counter
from operator import attrgetter
from typing import get_args

from roost.controller.shell import Shell
from roost.model import events
from roost.model.calls import FailureKind, Start, format_id
from roost.model.components import CLIENT
from roost.model.split.abacus import Move
from roost.policy.allotment import Allotment
from roost.records.calls import Record
from roost.scheduler.apps import Apps
from roost.scheduler.effects import Log, SloJudged

MAX_FUNCTIONS = 500
# No app, namespace or node can have these names.
OTHER = "(other)"
RUNS = "(runs)"
# In one-second ticks. Long enough for its last counts to have been scraped, and for a series that
# comes back to be a new one.
FORGET_EVERY_TICKS = 3600
# The most log entries, in each period, for an event that traffic can cause at any rate.
MAX_EVENTS = 10
EVENTS_EVERY_TICKS = 10

BUCKETS_S = (0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0, 600.0)
SLO_OUTCOMES = ("met", "missed", "failed", "refused")
_LEVELS = logging.getLevelNamesMapping()


class FunctionCounts:
    def __init__(self) -> None:
        self.calls = dict.fromkeys(("succeeded", "failed", "cancelled"), 0)
        self.starts: dict[str, int] = dict.fromkeys(get_args(Start), 0)
        # By bucket, with one more for all that is longer.
        self.durations = [0] * (len(BUCKETS_S) + 1)
        self.waits = [0] * (len(BUCKETS_S) + 1)
        self.duration_s = self.wait_s = 0.0
        self.slo_jobs: dict[str, int] = {}
        self.calls_at_last_look = -1


class Metrics:
    def __init__(self, shell: Shell, catalog: Apps) -> None:
        self.since = time.time()
        self.refusals = Counter(dict.fromkeys((401, 412, 429, 503), 0))
        self.plans = self.failed_moves = self.migrated_bytes = 0
        self.migrations = dict.fromkeys(("node", "client"), 0)
        # The records of calls that are done, until `count` takes them.
        self.uncounted: list[Record] = []
        self._catalog = catalog
        self._shell = shell
        self._functions: dict[tuple[str, str], FunctionCounts] = {}
        self._errors = Counter(dict.fromkeys(get_args(FailureKind), 0))
        self._labels = Allotment(MAX_FUNCTIONS)
        # By version and function, since the last tick: one look-up, also past the limit.
        self._recent: dict[tuple[str, str], FunctionCounts] = {}
        self._events: Counter[str] = Counter()
        self._ticks = 0
        shell.effect_handlers |= {Log: self._log, SloJudged: self._note_slo}

    @property
    def functions(self) -> dict[tuple[str, str], FunctionCounts]:
        """The counts of each function, by namespace and name."""
        self.count()
        return self._functions

    @property
    def errors(self) -> Counter[FailureKind]:
        self.count()
        return self._errors

    @property
    def commits(self) -> tuple[int, int, float]:
        """The numbers of successful and failed commits, and the total time of the successful."""
        return self._shell.commits, self._shell.failed_commits, self._shell.commit_s

    def of(self, version_id: str, function: str) -> FunctionCounts:
        if (version := self._catalog.versions.get(version_id)) is None:
            return self._add((OTHER, OTHER))
        key = (version.namespace, RUNS if version.ephemeral else function)
        return self._functions.get(key) or self._add(key)

    def count(self) -> None:
        records, self.uncounted = self.uncounted, []
        # The controller itself has carried out those that have no version.
        for record in filter(attrgetter("version"), records):
            key = (record.version, record.function)
            if (own := self._recent.get(key)) is None:
                own = self._recent[key] = self.of(*key)
            duration_s = max(
                0.0, (record.finished_at or 0.0) - (record.due_at or record.created_at)
            )
            own.calls[record.status] += 1
            own.durations[bisect_left(BUCKETS_S, duration_s)] += 1
            own.duration_s += duration_s
            if record.start is not None:
                own.starts[record.start] += 1
            if record.timing is not None and (wait_s := record.timing.queue_s) is not None:
                own.waits[bisect_left(BUCKETS_S, wait_s)] += 1
                own.wait_s += max(0.0, wait_s)
            if record.failure is not None:
                self._errors[record.failure.kind] += 1

    def note_move(self, host: Record, move: Move) -> None:
        for step in move.plan.steps[: move.steps_made]:
            self.migrations["client" if step.target == CLIENT else "node"] += 1
        self.failed_moves += move.error is not None
        self.migrated_bytes += move.state_bytes if move.steps_made else 0
        fields: dict[str, object] = {
            "call": format_id(host.id), "node": move.plan.node, "planned": len(move.plan.steps),
            "made": move.steps_made, "reason": move.plan.reason,
        }  # fmt: skip
        self._log(Log("info", "moved", "", fields, is_rationed=True))

    def tick(self) -> None:
        self._ticks += 1
        self.count()
        self._recent.clear()
        if self._ticks % EVENTS_EVERY_TICKS == 0:
            self.report_suppressed()
        if self._ticks % FORGET_EVERY_TICKS == 0:
            self._forget_removed()

    def report_suppressed(self) -> None:
        for event, count in self._events.items():
            if count > MAX_EVENTS:
                events.warning("suppressed", of=event, count=count - MAX_EVENTS)
        self._events.clear()

    def _note_slo(self, judged: SloJudged) -> None:
        namespace, function = judged.key
        own = self.of(judged.version, function)
        own.slo_jobs = own.slo_jobs or dict.fromkeys(SLO_OUTCOMES, 0)
        own.slo_jobs[judged.outcome] += 1
        if judged.outcome in ("missed", "refused"):
            fields = {"namespace": namespace, "function": function, "slo": judged.slo}
            self._log(Log("info", f"slo_{judged.outcome}", "", fields, is_rationed=True))

    def _add(self, key: tuple[str, str]) -> FunctionCounts:
        if key[0] != OTHER and self._labels.room(key[0]):
            self._labels.add(key[0], 1)
        else:
            key = (OTHER, OTHER)
        return self._functions.get(key) or self._functions.setdefault(key, FunctionCounts())

    def _forget_removed(self) -> None:
        """Drop undeployed functions' counts. Adding them to `(other)` would look like a burst."""
        for key, own in list(self._functions.items()):
            calls = sum(own.calls.values())
            is_unused = calls == own.calls_at_last_look and key != (OTHER, OTHER)
            if is_unused and self._catalog.current_function(*key) is None:
                del self._functions[key]
                self._labels.add(key[0], -1)
            own.calls_at_last_look = calls

    def _log(self, entry: Log) -> None:
        level = _LEVELS[entry.level.upper()]
        if logging.getLogger("roost").isEnabledFor(level):
            self._events[entry.event] += entry.is_rationed
            if self._events[entry.event] <= MAX_EVENTS:
                events.emit(level, entry.event, entry.message, trace=False, **entry.fields)
