"""What each function's latest calls say. It is read from the store when a page asks, and kept."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from roost.api.dashboard.call_rows import call_row_view, latency_s, phases
from roost.api.dashboard.findings import Finding, of_ended_calls
from roost.api.routes.components import move_view
from roost.api.views.records import Json, instant
from roost.controller.facade import Facade
from roost.model.calls import Key, format_id
from roost.model.latest import Latest
from roost.store.windows import CallSummary, WindowFilter

RECENT_CALLS = 200
# A read of one status passes over the calls that have another.
RECENT_ROWS = 5000
TREND_POINTS = 25
MAX_MOVES = 20
MAX_KEPT = 5000
# However many pages are open, a function is read no more often than this.
FRESH_S = 1.5
# Nor less often, since its counts miss calls that were cancelled or lost.
STALE_S = 15.0
# The functions that one request has no time for are left to the next.
READ_FOR_S = 0.05
# After reading, it reads no function again for this many times as long. That bounds what any
# number of open pages cost a busy server.
REST = 40


class Stamp(NamedTuple):
    """It changes when a function's calls or its code do."""

    version: str | None
    failed: int
    activity: object


@dataclass(slots=True)
class Kept:
    read_s: float
    asked_s: float
    stamp: Stamp
    summary: Json
    findings: list[Finding]


class Recent:
    def __init__(self, controller: Facade) -> None:
        self._controller = controller
        self._store = controller.store
        # By namespace and function.
        self._kept: Latest[Key, Kept] = Latest(MAX_KEPT)
        self._turn = asyncio.Lock()
        self._rest_until_s = 0.0

    async def current_calls(self, namespace: str, name: str) -> list[CallSummary]:
        """The latest, without those of the versions that a deploy has replaced."""
        catalog, lanes = self._controller.catalog, self._controller.view.lanes
        heads = (lane.calls[0].record for lane in lanes if lane.calls)
        queued = [each.id for each in heads if (each.namespace, each.function) == (namespace, name)]
        calls = await self._calls(namespace, name, min(queued, default=None))
        if (deployed := catalog.current_function(namespace, name)) is None:
            return calls
        runs = {version.id for version in catalog.versions.values() if version.ephemeral}
        return [call for call in calls if call.version == deployed[0].id or call.version in runs]

    async def _calls(
        self, namespace: str, name: str, first_queued: int | None
    ) -> list[CallSummary]:
        """Newest first. If most have yet to end, the last that did end follow them."""
        latest = await self._read(WindowFilter(namespace, name), None, RECENT_CALLS)
        lacking = sum(call.finished_at is None for call in latest)
        if lacking <= RECENT_CALLS // 2:
            return latest
        # A queue can be far longer than a read, so this one begins at its head.
        before = min(latest[-1].id, first_queued or latest[-1].id)
        ended = await self._read(WindowFilter(namespace, name, "succeeded"), before, lacking)
        ended += await self._read(WindowFilter(namespace, name, "failed"), before, lacking)
        return latest + sorted(ended, key=lambda call: -call.id)[:lacking]

    async def _read(self, which: WindowFilter, before: int | None, limit: int) -> list[CallSummary]:
        return (await self._store.call_window(which, before, RECENT_ROWS, limit)).calls

    async def read(self, keys: Sequence[Key], *, is_thorough: bool = False) -> dict[Key, Kept]:
        """Those that have been read by now. A thorough read leaves none out, and none stale."""
        async with self._turn:
            began_s, stamps = time.monotonic(), self._stamps(keys)
            kept = {key: self._recall(key, stamps[key], began_s) for key in keys}
            due = [key for key in keys if is_thorough or _is_due(kept[key], stamps[key], began_s)]
            if began_s < self._rest_until_s and not is_thorough:
                due = [key for key in due if kept[key] is None]
            for key in sorted(due, key=lambda key: _turn(kept[key], stamps[key])):
                calls = await self.current_calls(*key)
                findings = of_ended_calls(self._controller, key[0], calls)
                fresh = Kept(began_s, began_s, stamps[key], summarize(calls), findings)
                kept[key] = self._kept.keep(key, fresh)
                if not is_thorough and time.monotonic() > began_s + READ_FOR_S:
                    break
            if due and not is_thorough:
                self._rest_until_s = began_s + REST * min(
                    time.monotonic() - began_s, 2 * READ_FOR_S
                )
        return {key: each for key, each in kept.items() if each}

    def _recall(self, key: Key, stamp: Stamp, now_s: float) -> Kept | None:
        """What has changed while no page was open is forgotten, since it may be of any age."""
        if (kept := self._kept.get(key)) is None:
            return None
        if kept.stamp != stamp and now_s - kept.asked_s > STALE_S:
            del self._kept[key]
            return None
        kept.asked_s = now_s
        return kept

    def _stamps(self, keys: Sequence[Key]) -> dict[Key, Stamp]:
        controller, stamps = self._controller, dict[Key, Stamp]()
        counts = controller.metrics.functions
        live = {lane.kind.function for lane in controller.view.lanes if lane.calls or lane.running}
        for key in keys:
            deployed = controller.catalog.current_function(*key)
            profile = controller.view.profiles.get(key)
            ended = counts[key].calls if key in counts else {}
            activity = (profile and profile.calls, sum(ended.values()), key[1] in live)
            stamps[key] = Stamp(deployed and deployed[0].id, ended.get("failed", 0), activity)
        return stamps


def _turn(kept: Kept | None, stamp: Stamp) -> tuple[int, float]:
    """The unread go first, then those whose findings are likely to change, then the oldest."""
    if kept is None:
        return 0, 0.0
    is_known_to_fail = any(each.kind == "failure" for each in kept.findings)
    begins_to_fail = stamp.failed > kept.stamp.failed and not is_known_to_fail
    return 1 if begins_to_fail or stamp.version != kept.stamp.version else 2, kept.read_s


def _is_due(kept: Kept | None, stamp: Stamp, now_s: float) -> bool:
    if kept is None:
        return True
    settled = kept.stamp == stamp and not kept.summary["unfinished"]
    return now_s - kept.read_s > (STALE_S if settled else FRESH_S)


def summarize(calls: Sequence[CallSummary]) -> Json:
    """Of calls that are given newest first."""
    ended = [call for call in calls if call.status in ("succeeded", "failed")]
    failed = [call for call in ended if call.status == "failed"]
    by_latency = sorted(ended, key=latency_s)
    cold = [call for call in ended if call.start == "cold"]
    return {
        "calls": len(ended),
        "unfinished": sum(call.finished_at is None for call in calls),
        "failed": len(failed),
        "cold": len(cold),
        "since": instant(min((call.created_at for call in ended), default=None)),
        **{f"p{p}_s": _percentile_s(by_latency, p) for p in (50, 95, 99)},
        "phases": _mean_phases(ended),
        "tail_phases": _mean_phases(by_latency[len(ended) * 9 // 10 :]),
        "trend_s": _trend(ended),
        "slowest": call_row_view(by_latency[-1]) if ended else None,
        "last_failure": call_row_view(failed[0]) if failed else None,
        "callers": _callers(calls),
        "moves": _moves(calls),
    }


def _percentile_s(ordered: Sequence[CallSummary], percent: int) -> float | None:
    return latency_s(ordered[math.ceil(len(ordered) * percent / 100) - 1]) if ordered else None


def _mean_phases(calls: Sequence[CallSummary]) -> dict[str, float]:
    means: dict[str, float] = {}
    for call in calls:
        for name, value_s in phases(call).items():
            means[name] = means.get(name, 0.0) + value_s / len(calls)
    return means


def _trend(calls: Sequence[CallSummary]) -> list[float]:
    """The slowest of each few, oldest first."""
    step = math.ceil(len(calls) / TREND_POINTS) or 1
    return [max(map(latency_s, calls[n : n + step])) for n in range(0, len(calls), step)][::-1]


def _callers(calls: Sequence[CallSummary]) -> list[Json]:
    counts = Counter(call.called_by for call in calls if call.called_by)
    fused = Counter(call.called_by for call in calls if call.fused_into)
    return [
        {"function": name, "share": count / len(calls), "fused_share": fused[name] / count}
        for name, count in sorted(counts.items())
    ]


def _moves(calls: Sequence[CallSummary]) -> list[Json]:
    moves = sorted(((move, call) for call in calls for move in call.moves), key=lambda m: -m[0].at)
    return [{**move_view(move), "call": format_id(call.id)} for move, call in moves[:MAX_MOVES]]
