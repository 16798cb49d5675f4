"""Divides a worker's usage among calls that overlap in it.

The process's counters cannot tell its tasks apart. So time is cut wherever a call begins or ends,
and each stretch's usage is divided equally among the calls that were running. A call's part is the
growth of a running total, so a cut costs the same however many there are.
"""

from __future__ import annotations

from bisect import bisect_right
from time import monotonic

from roost.wire.workers.reading import UNKNOWN, USAGE_FIELDS, Reading
from roost.worker.measuring.meter import Meter

# The fields of a reading that add up.
_COUNTERS = 4


class Overlap:
    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        # By running call: when it began, how many stretches had ended, and the totals by then.
        self.running: dict[int, tuple[float, int, list[float]]] = {}
        self._stretches = 0
        self._totals = [0.0] * _COUNTERS
        # The last stretch in which a counter was unknown, a field partial, or the worker shared.
        self._unknown_in = [0] * _COUNTERS
        self._partial_in = [0] * len(USAGE_FIELDS)
        self._shared_in = 0
        # The stretches whose peak no later one has reached, and those peaks.
        self._peak_in: list[int] = []
        self._peaks_bytes: list[int] = []

    def begin(self, call_id: int) -> None:
        self._meter.is_mid_overlap = bool(self.running)
        if self.running:
            self._cut()
        self.running[call_id] = (monotonic(), self._stretches, self._totals)
        self._meter.begin(call_id)

    def end(self, call_id: int) -> tuple[Reading, bool]:
        """The call's part, and whether another ran beside it."""
        if len(self.running) == 1 and self.running[call_id][1] == self._stretches:
            del self.running[call_id]
            return self._meter.end(), False
        self._meter.is_mid_overlap = len(self.running) > 1
        self._cut()
        started_s, before, totals = self.running.pop(call_id)
        cpu_s, wait_s, io_bytes, net_bytes = [
            UNKNOWN if unknown_in > before else now - then
            for now, then, unknown_in in zip(self._totals, totals, self._unknown_in, strict=True)
        ]
        peak_bytes = self._peaks_bytes[bisect_right(self._peak_in, before)]
        partial = sum([1 << bit for bit, last in enumerate(self._partial_in) if last > before])
        if self.running:
            self._meter.begin(next(iter(self.running)))
        reading = Reading(
            started_s, monotonic() - started_s, cpu_s, wait_s, round(io_bytes), round(net_bytes),
            peak_bytes, partial,
        )  # fmt: skip
        return reading, self._shared_in > before

    def _cut(self) -> None:
        stretch, calls = self._meter.end(), len(self.running)
        number = self._stretches = self._stretches + 1
        totals = self._totals = self._totals.copy()
        for place, used in enumerate(stretch[2 : 2 + _COUNTERS]):
            if used < 0:
                self._unknown_in[place] = number
            else:
                totals[place] += used / calls
        if stretch.partial:
            for bit in range(len(USAGE_FIELDS)):
                if stretch.partial >> bit & 1:
                    self._partial_in[bit] = number
        if calls > 1:
            self._shared_in = number
        peaks = self._peaks_bytes
        while peaks and peaks[-1] <= stretch.peak_memory_bytes:
            del peaks[-1], self._peak_in[-1]
        peaks.append(stretch.peak_memory_bytes)
        self._peak_in.append(number)
