"""What this controller has done and decided: counted for /metrics, and logged where notable.

Every call passes through here, so the counts are plain numbers, and only a scrape formats them.
"""

import logging
import time
from bisect import bisect_left
from collections import Counter
from typing import get_args

from roost.controller.catalog import Catalog
from roost.model import events
from roost.model.abacus import Move
from roost.model.calls import FailureKind, Start, format_id
from roost.model.components import CLIENT
from roost.model.nodes import Pinned, Placement
from roost.policy.allotment import Allotment
from roost.policy.nodes.state import NodeState, WorkerState
from roost.store.records import Record

MAX_FUNCTIONS = 500
# No app, namespace or node can have these names.
OTHER = "(other)"
RUNS = "(runs)"
# In one-second ticks. Long enough for its last counts to have been scraped, and for a series that
# comes back to be a new one.
FORGET_EVERY_TICKS = 3600
# Of each event that traffic can repeat at will.
MAX_EVENTS = 10
EVENTS_EVERY_TICKS = 10

BUCKETS_S = (0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0, 600.0)
SLO_OUTCOMES = ("met", "missed", "failed", "refused")
# These rule a node out, and so say less about a wait than the limits of the nodes that remain.
_RULED_OUT = frozenset({None, "anchor", "labels", "sandbox", "draining", "silent", "disk_full"})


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


class Counts:
    def __init__(self, catalog: Catalog) -> None:
        self.since = time.time()
        # By namespace and function.
        self.functions: dict[tuple[str, str], FunctionCounts] = {}
        self.errors = Counter(dict.fromkeys(get_args(FailureKind), 0))
        self.refusals = Counter(dict.fromkeys((401, 412, 429, 503), 0))
        self.retries = self.nodes_lost = 0
        self.placements = 0
        self.holds = dict.fromkeys(("cpu", "memory", "workers"), 0)
        self.prewarms = dict.fromkeys(("worker", "zygote"), 0)
        self.prewarm_hits = self.unloads = self.evictions = 0
        self.fusions = self.partings = self.fused_calls = self.repins = 0
        self.plans = self.failed_moves = self.migrated_bytes = 0
        self.migrations = dict.fromkeys(("node", "client"), 0)
        self._catalog = catalog
        self._labels = Allotment(MAX_FUNCTIONS)
        # By version and function, since the last tick: one look-up, also past the limit.
        self._recent: dict[tuple[str, str], FunctionCounts] = {}
        self._events: Counter[str] = Counter()
        self._ticks = 0

    def of(self, version_id: str, function: str) -> FunctionCounts:
        if (version := self._catalog.versions.get(version_id)) is None:
            return self._add((OTHER, OTHER))
        key = (version.namespace, RUNS if version.ephemeral else function)
        return self.functions.get(key) or self._add(key)

    def note_final(self, record: Record, duration_s: float) -> None:
        key = (record.version, record.function)
        if (own := self._recent.get(key)) is None:
            own = self._recent[key] = self.of(*key)
        own.calls[record.status] += 1
        own.durations[bisect_left(BUCKETS_S, duration_s)] += 1
        own.duration_s += duration_s
        if record.start is not None:
            own.starts[record.start] += 1
        if record.timing is not None and (wait_s := record.timing.queue_s) is not None:
            own.waits[bisect_left(BUCKETS_S, wait_s)] += 1
            if wait_s > 0.0:
                own.wait_s += wait_s
        if (failure := record.failure) is not None:
            self.errors[failure.kind] += 1
            # Not its message, which may quote arguments that were never meant for operators.
            self._log(
                logging.WARNING, "call_failed", call=format_id(record.id),
                namespace=record.namespace, function=record.function, node=record.node,
                kind=failure.kind, type=failure.type, attempts=record.attempts,
            )  # fmt: skip

    def note_hold(self, held: Placement) -> None:
        limit = limit_of(held)
        self.holds[limit] = self.holds.get(limit, 0) + 1

    def note_prewarm(self, what: str, node: NodeState, function: str) -> None:
        self.prewarms[what] += 1
        events.debug("prewarmed", function=function, node=node.info.name, what=what)

    def note_unload(self, node: NodeState, worker: WorkerState) -> None:
        self.unloads += 1
        events.debug("unloaded", function=worker.request.kind.function, node=node.info.name)

    def note_eviction(self, node: NodeState, worker: WorkerState) -> None:
        self.evictions += 1
        self._log(
            logging.INFO, "evicted", function=worker.request.kind.function, node=node.info.name
        )

    def note_fusion(self, node: NodeState, caller: WorkerState, callee: WorkerState) -> None:
        self.fusions += 1
        self._log(
            logging.INFO, "fused", function=callee.request.kind.function,
            caller=caller.request.kind.function, node=node.info.name,
        )  # fmt: skip

    def note_parting(self, node: NodeState, callee: WorkerState) -> None:
        self.partings += 1
        self._log(
            logging.INFO, "parted", function=callee.request.kind.function, node=node.info.name
        )

    def note_pins(self, node: NodeState, pins: tuple[Pinned, ...]) -> None:
        """Before the node's picture takes in the heartbeat that has them."""
        if pins != node.report.pins:
            self.repins += 1
            shown = " ".join(f"{pin.service}={pin.cpus}" for pin in pins)
            self._log(logging.INFO, "repinned", node=node.info.name, pins=shown)

    def note_slo(self, version_id: str, key: tuple[str, str], slo: object, outcome: str) -> None:
        own = self.of(version_id, key[1])
        own.slo_jobs = own.slo_jobs or dict.fromkeys(SLO_OUTCOMES, 0)
        own.slo_jobs[outcome] += 1
        if outcome in ("missed", "refused"):
            self._log(logging.INFO, f"slo_{outcome}", namespace=key[0], function=key[1], slo=slo)

    def note_move(self, host: Record, move: Move) -> None:
        for step in move.plan.steps[: move.steps_made]:
            self.migrations["client" if step.target == CLIENT else "node"] += 1
        self.failed_moves += move.error is not None
        self.migrated_bytes += move.state_bytes if move.steps_made else 0
        self._log(
            logging.INFO, "moved", call=format_id(host.id), node=move.plan.node,
            planned=len(move.plan.steps), made=move.steps_made, reason=move.plan.reason,
        )  # fmt: skip

    def tick(self) -> None:
        self._ticks += 1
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

    def _add(self, key: tuple[str, str]) -> FunctionCounts:
        if key[0] != OTHER and self._labels.room(key[0]):
            self._labels.add(key[0], 1)
        else:
            key = (OTHER, OTHER)
        return self.functions.get(key) or self.functions.setdefault(key, FunctionCounts())

    def _forget_removed(self) -> None:
        """Their counts go with them. Added to the overflow, they would look like a burst."""
        for key, own in list(self.functions.items()):
            calls = sum(own.calls.values())
            is_unused = calls == own.calls_at_last_look and key != (OTHER, OTHER)
            if is_unused and self._catalog.current_function(*key) is None:
                del self.functions[key]
                self._labels.add(key[0], -1)
            own.calls_at_last_look = calls

    def _log(self, level: int, event: str, **fields: object) -> None:
        if logging.getLogger("roost").isEnabledFor(level):
            self._events[event] += 1
            if self._events[event] <= MAX_EVENTS:
                events.emit(level, event, trace=False, **fields)


def limit_of(held: Placement) -> str:
    """What kept a call waiting, in one word."""
    for candidate in held.candidates:
        if candidate.limit not in _RULED_OUT:
            return str(candidate.limit)
    return (held.candidates and held.candidates[0].limit) or "no_node"
