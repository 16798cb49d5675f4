"""What each function's latest calls say. It is read from the store when a page asks, and kept."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from roost.api.dashboard.briefs import brief_view, latency_s, phases
from roost.api.routes.components import move_view
from roost.api.views.records import Json, instant
from roost.model.calls import format_id
from roost.model.latest import Latest
from roost.store.interface import StoreReader
from roost.store.windows import Brief, Sieve

RECENT_CALLS = 200
# Other namespaces' functions of the same name share the index.
RECENT_ROWS = 5000
TREND_POINTS = 25
MAX_MOVES = 20
MAX_KEPT = 2000
# However many pages are open, a function is read no more often than this.
FRESH_S = 1.5
# Nor less often, since its counts miss calls that were cancelled or lost.
STALE_S = 15.0
# The functions that one request has no time for are left to the next.
READ_FOR_S = 0.1


class _Kept(NamedTuple):
    read_s: float
    stamp: object
    summary: Json


class Recent:
    def __init__(self, store: StoreReader) -> None:
        self._store = store
        # By namespace and function.
        self._kept: Latest[tuple[str, str], _Kept] = Latest(MAX_KEPT)
        self._turn = asyncio.Lock()

    async def calls(self, namespace: str, name: str, first_queued: int | None) -> list[Brief]:
        """Newest first. If most have yet to end, the last that did end follow them."""
        latest = await self._read(Sieve(namespace, name), None, RECENT_CALLS)
        lacking = sum(call.finished_at is None for call in latest)
        if lacking <= RECENT_CALLS // 2:
            return latest
        # A queue can be far longer than a read, so this one begins at its head.
        before = min(latest[-1].id, first_queued or latest[-1].id)
        ended = await self._read(Sieve(namespace, name, "succeeded"), before, lacking)
        ended += await self._read(Sieve(namespace, name, "failed"), before, lacking)
        return latest + sorted(ended, key=lambda call: -call.id)[:lacking]

    async def _read(self, sieve: Sieve, before: int | None, limit: int) -> list[Brief]:
        return (await self._store.call_window(sieve, before, RECENT_ROWS, limit)).calls

    async def summaries(
        self, namespace: str, stamps: Mapping[str, object], first_queued: Mapping[str, int]
    ) -> dict[str, Json]:
        """Of those that have been read by now. A function's stamp changes when its calls do."""
        async with self._turn:
            began_s = time.monotonic()
            kept = {name: self._kept.get((namespace, name)) for name in stamps}
            due = [name for name in stamps if _is_due(kept[name], stamps[name], began_s)]
            for name in sorted(due, key=lambda name: k.read_s if (k := kept[name]) else -1):
                summary = summarize(await self.calls(namespace, name, first_queued.get(name)))
                fresh = _Kept(began_s, stamps[name], summary)
                kept[name] = self._kept.keep((namespace, name), fresh)
                if time.monotonic() > began_s + READ_FOR_S:
                    break
        return {name: each.summary for name, each in kept.items() if each}


def _is_due(kept: _Kept | None, stamp: object, now_s: float) -> bool:
    if kept is None:
        return True
    settled = kept.stamp == stamp and not kept.summary["unfinished"]
    return now_s - kept.read_s > (STALE_S if settled else FRESH_S)


def summarize(calls: Sequence[Brief]) -> Json:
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
        "cold_reason": next((call.warmth_reason for call in cold), None),
        "last_at": instant(max((call.finished_at or 0.0 for call in ended), default=None)),
        **{f"p{p}_s": _percentile_s(by_latency, p) for p in (50, 95, 99)},
        "phases": _mean_phases(ended),
        "tail_phases": _mean_phases(by_latency[len(ended) * 9 // 10 :]),
        "trend_s": _trend(ended),
        "slowest": brief_view(by_latency[-1]) if ended else None,
        "last_failure": brief_view(failed[0]) if failed else None,
        "callers": _callers(calls),
        "moves": _moves(calls),
    }


def _percentile_s(ordered: Sequence[Brief], percent: int) -> float | None:
    return latency_s(ordered[math.ceil(len(ordered) * percent / 100) - 1]) if ordered else None


def _mean_phases(calls: Sequence[Brief]) -> dict[str, float]:
    means: dict[str, float] = {}
    for call in calls:
        for name, value_s in phases(call).items():
            means[name] = means.get(name, 0.0) + value_s / len(calls)
    return means


def _trend(calls: Sequence[Brief]) -> list[float]:
    """The slowest of each few, oldest first."""
    step = math.ceil(len(calls) / TREND_POINTS) or 1
    return [max(map(latency_s, calls[n : n + step])) for n in range(0, len(calls), step)][::-1]


def _callers(calls: Sequence[Brief]) -> list[Json]:
    counts = Counter(call.called_by for call in calls if call.called_by)
    fused = Counter(call.called_by for call in calls if call.fused_into)
    return [
        {"function": name, "share": count / len(calls), "fused_share": fused[name] / count}
        for name, count in sorted(counts.items())
    ]


def _moves(calls: Sequence[Brief]) -> list[Json]:
    moves = sorted(((move, call) for call in calls for move in call.moves), key=lambda m: -m[0].at)
    return [move_view(move) | {"call": format_id(call.id)} for move, call in moves[:MAX_MOVES]]
