"""What one site's components do, measured from outside them.

Timing a call costs many times a quick one. So the first calls of a component in each window are all
measured, and then fewer and fewer, each standing for those that were skipped.
"""

from __future__ import annotations

import threading
from collections import Counter
from dataclasses import dataclass, field
from random import Random
from time import monotonic

from roost.components.objects.cell import Cell
from roost.model.components import MAIN

# After this many samples of a component, they become half as frequent.
SAMPLES_PER_STEP = 16
MAX_INTERVAL = 2048
# Measuring one that takes this long costs nothing to speak of.
SLOW_CALL_S = 0.0005
# If nobody takes the windows.
MAX_WINDOW_S = 10.0
MAX_CELLS = 10_000


@dataclass(slots=True)
class Edge:
    calls: float = 0.0
    # Both ways.
    size_bytes: float = 0.0
    # Spent waiting for the network, and not for the callee.
    stall_s: float = 0.0
    # Those of the calls that asked a prefetching stream for more.
    steps: float = 0.0

    def add(self, other: Edge, times: float) -> None:
        self.calls += other.calls * times
        self.size_bytes += other.size_bytes * times
        self.stall_s += other.stall_s * times
        self.steps += other.steps * times


@dataclass(slots=True)
class Window:
    began_s: float = field(default_factory=monotonic)
    # By id. CPU time is exclusive, and an estimate that can fall a little below zero.
    cells: dict[str, Cell] = field(default_factory=dict)
    cpu_s: dict[str, float] = field(default_factory=dict)
    # By caller and callee, of the calls that were made from this site.
    edges: dict[tuple[str, str], Edge] = field(default_factory=dict)
    samples: Counter[str] = field(default_factory=Counter)


class Monitor:
    def __init__(self) -> None:
        self._window = Window()
        self._lock = threading.RLock()
        # Its own, so as not to disturb a program's seeded stream.
        self._rng = Random(0)

    @property
    def has_seen_mobile(self) -> bool:
        with self._lock:
            return any(c.anchor is None and c.stuck is None for c in self._window.cells.values())

    def take(self) -> Window:
        """Return what was measured since the last time, and start a new window."""
        with self._lock:
            window, self._window = self._window, Window()
        for cell in window.cells.values():
            cell.countdown = cell.interval = 1
        return window

    def ran(self, cell: Cell, cpu_s: float, weight: int) -> None:
        """Record the CPU time of a call and of those that it made. It stands for `weight` calls."""
        with self._lock:
            window = self._current()
            self._charge(window, cell, cpu_s * weight)
            if cell.countdown > 1:
                # It was not quick for some other reason, and the next sample is still to come.
                return
            window.samples[cell.id] += 1
            steps = 0 if cpu_s > SLOW_CALL_S else window.samples[cell.id] // SAMPLES_PER_STEP
            most = min(MAX_INTERVAL, 1 << min(steps, 16))
            # At random, or a program that alternates two kinds of call would show only one.
            cell.countdown = cell.interval = 1 + int(self._rng.random() * (2 * most - 1))

    def called(
        self,
        caller: Cell | None,
        cell: Cell,
        is_nested: bool,
        is_step: bool,
        cpu_s: float,
        size_bytes: int,
        weight: int,
        stall_s: float,
    ) -> None:
        """Record a call on its edge. A nested call's CPU time is taken off its caller's."""
        with self._lock:
            window = self._current()
            window.cells[cell.id] = cell
            if caller is not None and is_nested:
                self._charge(window, caller, -cpu_s * weight)
            elif caller is not None:
                window.cells[caller.id] = caller
            key = (MAIN if caller is None else caller.id, cell.id)
            edge = window.edges.get(key) or window.edges.setdefault(key, Edge())
            edge.calls += weight
            edge.steps += weight * is_step
            edge.size_bytes += size_bytes * weight
            edge.stall_s += stall_s

    def _current(self) -> Window:
        if len(self._window.cells) > MAX_CELLS or monotonic() - self._window.began_s > MAX_WINDOW_S:
            self.take()
        return self._window

    @staticmethod
    def _charge(window: Window, cell: Cell, cpu_s: float) -> None:
        window.cells[cell.id] = cell
        window.cpu_s[cell.id] = window.cpu_s.get(cell.id, 0.0) + cpu_s
