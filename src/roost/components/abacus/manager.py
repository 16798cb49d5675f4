"""The client's resource manager: it gathers the sites' samples, reports, and moves as it is told.

It has a thread of its own, and nothing that goes wrong on it reaches the program.
"""

from __future__ import annotations

import os
import sys
import threading
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from time import monotonic, thread_time
from typing import Any

from roost.components import moving
from roost.components.abacus import sampling
from roost.components.abacus.graph import Graph, History, Round
from roost.components.abacus.links import Links, ping_s
from roost.components.abacus.moves import Mover
from roost.components.errors import Unsent
from roost.components.objects.site import site
from roost.components.sites import sites
from roost.components.sites.exchange import start_future
from roost.model.components import CLIENT
from roost.model.errors import RoostError
from roost.model.split.abacus import (
    MAX_KEPT_MOVES,
    MAX_SITES,
    MAX_STAYING,
    MAX_TEXT_CHARS,
    MovePlan,
    Report,
    Step,
)
from roost.model.text import one_line
from roost.sdk.context import context
from roost.sdk.transport import request_json

TICK_S = 0.27
# While nothing that could move is at work.
IDLE_TICK_S = 2.0
# With many components or nodes it slows down, so as to stay near this share of a core.
CPU_SHARE = 0.02
MAX_REST_S = 30.0
END_WITHIN_S = 2.0


class Manager:
    def __init__(self) -> None:
        # The calls of the program's hosts, by node.
        self._hosts: dict[str, str] = {}
        self._stopping = threading.Event()
        self._moving = threading.Lock()
        # By class: the state that holds it. And whether the hosts' records lack some of that.
        self._staying: dict[str, str] = {}
        self._has_untold = False
        self._history = History()
        self._links = Links()
        self._mover = Mover(self._stopping)
        # It spans the host's start.
        site.monitor.take()
        self._sampled_s = monotonic()
        self._is_idle = False
        threading.Thread(target=self._run, name="roost-resources", daemon=True).start()

    def add_host(self, node: str, call_id: str) -> None:
        if node in self._hosts or len(self._hosts) < MAX_SITES - 1:
            # Now, while the link is empty and the program waits.
            with suppress(RoostError, Unsent):
                self._links.bound_latency((CLIENT, node), ping_s(node))
            self._hosts[node] = call_id
            self._has_untold |= bool(self._staying)

    def stop(self) -> None:
        self._stopping.set()
        # A move that is under way gets the time to end, and to be told of.
        if self._moving.acquire(timeout=END_WITHIN_S):
            self._moving.release()
        if moved := self._mover.moved:
            count, (first, *others) = sum(moved.values()), (self._hosts[node] for node in moved)
            what = "1 component" if count == 1 else f"components {count:,} times"
            also = f" (also {', '.join(others)})" if others else ""
            print(
                f"roost: moved {what}; for why, see `roost explain {first}`{also}", file=sys.stderr
            )

    def _run(self) -> None:
        rest_s, has_complained = TICK_S, False
        while not self._stopping.wait(rest_s):
            began_s = thread_time()
            try:
                self._tick()
                rest_s = min(IDLE_TICK_S, max(TICK_S, (thread_time() - began_s) / CPU_SHARE))
            except Exception as error:
                self._history.clear()
                rest_s = min(MAX_REST_S, 2 * rest_s)
                # A node or controller that has gone shows in the program's own calls.
                if not (isinstance(error, RoostError | Unsent) or has_complained):
                    has_complained = True
                    cause = one_line(repr(error), 200)
                    print(
                        f"roost: components stay where they are for now: {cause}", file=sys.stderr
                    )

    def _tick(self) -> None:
        is_due = not self._is_idle or monotonic() >= self._sampled_s + IDLE_TICK_S
        if not (is_due or site.monitor.has_seen_mobile):
            return
        since_s, samples = self._sampled_s, self._sample()
        self._tell_staying(samples)
        if max(list(moving.by_hand_s.values()), default=0.0) >= since_s:
            self._history.clear()
            return
        if (graph := self._history.add(samples)) is None:
            return
        self._mover.judge(graph)
        working = {end for ends in graph.edges for end in ends} & graph.residents.keys()
        self._is_idle = all(graph.residents[part_id].sizes is None for part_id in working)
        plans = self._tell(self._report(graph))
        if plans:
            with self._moving:
                for plan in plans if not self._stopping.is_set() else ():
                    self._mover.carry_out(plan, graph)
                # These windows span the moves.
                self._history.clear()
                self._sample()
                self._tell(None)

    def _sample(self) -> Round:
        self._sampled_s = monotonic()
        nodes = [node for node in list(self._hosts) if node in sites.peers]
        asked = {node: start_future(partial(sites.run_at, node, sampling.sample)) for node in nodes}
        return {CLIENT: sampling.sample()} | {n: f.result() for n, f in asked.items()}

    def _tell_staying(self, samples: Round) -> None:
        found = [pair for sample in samples.values() for pair in sample.staying]
        for name, reason in (*found, *list(moving.held.values())):
            if name not in self._staying and len(self._staying) < MAX_STAYING:
                self._staying[name], self._has_untold = reason, True
        if self._has_untold:
            # Cleared first, since a host may be added meanwhile.
            self._has_untold = False
            staying = [[text[:MAX_TEXT_CHARS] for text in each] for each in self._staying.items()]
            try:
                body = {"hosts": list(self._hosts.values()), "staying": staying}
                request_json("POST", "/v1/sdk/components", body)
            except RoostError:
                self._has_untold = True
                raise

    def _report(self, graph: Graph) -> Report | None:
        """The report for the nodes, or None if no node has anything to decide."""
        if not self._links.observe(graph.traffic(), monotonic()):
            # This window spans the change.
            self._history.clear()
            return None
        mobile = self._mover.mobile(graph)
        wanted = graph.links_for(mobile)
        if not wanted:
            return None
        if not self._is_idle:
            self._links.probe(wanted)
        return Report(
            graph.window_s,
            tuple(graph.parts(mobile)),
            tuple(graph.flows()),
            tuple(graph.loads()),
            tuple(self._links.speeds(wanted)),
        )

    def _tell(self, report: Report | None) -> list[MovePlan]:
        moves = list(self._mover.unsent.values())[-MAX_KEPT_MOVES:]
        if report is None and not moves:
            return []
        body = {
            "hosts": list(self._hosts.values()),
            "report": report and asdict(report),
            "moves": [asdict(move) for move in moves],
        }
        plans = request_json("POST", "/v1/sdk/components", body)["plans"]
        self._mover.unsent.clear()
        return list(map(_read_plan, plans))


_managers: list[Manager] = []
_starting = threading.Lock()
os.register_at_fork(after_in_child=_managers.clear)


def on_host(node: str, call_id: str) -> None:
    if context.adapts:
        with _starting:
            if not _managers:
                _managers.append(Manager())
        _managers[0].add_host(node, call_id)


def stop() -> None:
    while _managers:
        _managers.pop().stop()


def _read_plan(fields: dict[str, Any]) -> MovePlan:
    steps = tuple(Step(**step) for step in fields.pop("steps"))
    return MovePlan(steps=steps, **fields)
