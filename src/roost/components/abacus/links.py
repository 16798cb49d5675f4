"""Each link's latency and bandwidth: from the calls that cross it, or else from small probes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from time import monotonic

from roost.components.objects.monitor import Edge
from roost.components.sites import sites
from roost.model.components import CLIENT
from roost.model.limits import KB
from roost.model.split.abacus import LinkSpeed

Ends = tuple[str, str]

# Calls of this size tell the bandwidth, and smaller ones the latency.
BULK_BYTES = 8 * KB
# Fewer would mostly show how long a sleeping thread takes to wake.
LEAST_SMALL_CALLS = 5
LATENCY_HOLDS_S = 10.0
# A bandwidth that differs by this factor is no longer noise.
CHANGE = 3.0
# Every probe starts small, since the link may have become slow, and grows until it takes this long.
PROBE_S = 0.015
PROBE_BYTES = (2 * KB, 8 * KB, 32 * KB, 128 * KB, 512 * KB)
PROBE_EVERY_S = 2.0
PROBE_SHARE = 0.02
MAX_PROBES_AT_ONCE = 3


@dataclass(slots=True)
class _Estimate:
    latency_s: float = math.inf
    bytes_per_s: float | None = None
    probe_at_s: float = -math.inf
    # Real calls take longer than a ping, and so overrule it until then.
    latency_holds_until_s: float = -math.inf


class Links:
    def __init__(self) -> None:
        self._estimates: dict[Ends, _Estimate] = {}

    def bound_latency(self, ends: Ends, latency_s: float) -> None:
        """Lower a link's latency to a ping's.

        A slow ping may only have waited behind other work.
        """
        estimate = self._of(ends)
        if monotonic() > estimate.latency_holds_until_s:
            estimate.latency_s = min(estimate.latency_s, latency_s)

    def observe(self, traffic: Mapping[Ends, Edge], now_s: float) -> bool:
        """Update the links' speeds, and return False if one has changed.

        All estimates are then forgotten, since the links may share a wire.
        """
        for ends, edge in traffic.items():
            before = self._of(ends).bytes_per_s
            self._fit(ends, edge, now_s)
            after = self._of(ends).bytes_per_s
            if before and after and not 1 / CHANGE < after / before < CHANGE:
                for estimate in self._estimates.values():
                    estimate.bytes_per_s, estimate.probe_at_s = None, -math.inf
                return False
        return True

    def _fit(self, ends: Ends, traffic: Edge, now_s: float) -> None:
        """Fit stall = calls · latency + bytes / bandwidth, in the term that these calls show."""
        estimate, stall_s = self._of(ends), traffic.stall_s
        if traffic.size_bytes >= BULK_BYTES * traffic.calls:
            estimate.latency_s = min(estimate.latency_s, stall_s / 2 / traffic.calls)
            sending_s = stall_s - traffic.calls * estimate.latency_s
            estimate.bytes_per_s = traffic.size_bytes / sending_s
            estimate.probe_at_s = now_s + PROBE_EVERY_S
        elif traffic.calls >= LEAST_SMALL_CALLS and estimate.bytes_per_s is not None:
            estimate.bytes_per_s = max(estimate.bytes_per_s, traffic.size_bytes / stall_s)
            waiting_s = stall_s - traffic.size_bytes / estimate.bytes_per_s
            estimate.latency_s = max(0.0, waiting_s) / traffic.calls
            estimate.latency_holds_until_s = now_s + LATENCY_HOLDS_S

    def probe(self, wanted: Iterable[Ends]) -> None:
        due = [ends for ends in wanted if self._of(ends).probe_at_s <= monotonic()]
        for ends in sorted(due, key=lambda each: self._of(each).probe_at_s)[:MAX_PROBES_AT_ONCE]:
            estimate, began_s = self._of(ends), monotonic()
            # Also if it fails.
            estimate.probe_at_s = began_s + PROBE_EVERY_S
            near, far = sorted(ends, key=lambda end: end != CLIENT)
            latency_s, estimate.bytes_per_s = sites.run_at(near, _probe, far)
            self.bound_latency(ends, latency_s)
            estimate.probe_at_s = began_s + max(
                PROBE_EVERY_S, (monotonic() - began_s) / PROBE_SHARE
            )

    def speeds(self, wanted: Iterable[Ends]) -> list[LinkSpeed]:
        known = ((ends, self._of(ends)) for ends in wanted)
        return [LinkSpeed(ends, e.latency_s, e.bytes_per_s) for ends, e in known if e.bytes_per_s]

    def _of(self, ends: Ends) -> _Estimate:
        return self._estimates.setdefault(ends_of(*ends), _Estimate())


def ends_of(one: str, other: str) -> Ends:
    return min(one, other), max(one, other)


def ping_s(where: str) -> float:
    return min(_echo_s(where, 0) for _ in range(3))


def _probe(where: str) -> tuple[float, float]:
    latency_s = ping_s(where)
    enough_s = latency_s + max(PROBE_S, latency_s)
    for size_bytes in PROBE_BYTES:
        # One slow echo can be chance.
        if (took_s := _echo_s(where, size_bytes)) > enough_s and (
            took_s := min(took_s, _echo_s(where, size_bytes))
        ) > enough_s:
            break
    return latency_s, 2 * size_bytes / max(took_s - latency_s, took_s / 2)


def _echo_s(where: str, size_bytes: int) -> float:
    began_s = monotonic()
    sites.run_at(where, bytes, bytes(size_bytes))
    return monotonic() - began_s
