"""Carrying out the nodes' plans at the client, and keeping an account of what came of each."""

from __future__ import annotations

import threading
import time
from dataclasses import replace

from roost.components import moving
from roost.components.abacus.graph import Graph
from roost.components.abacus.sampling import reference_to
from roost.components.errors import Unsent
from roost.components.objects.site import Reference
from roost.components.objects.sizes import Sizes
from roost.components.sites import sites
from roost.model.errors import RoostError
from roost.model.limits import MB
from roost.model.split.abacus import Move, MovePlan, Step
from roost.model.text import one_line

# The program's author knew something.
BY_HAND_S = 30.0
# After a failed move, and twice as long after each further one.
RETRY_S = 2.0
MAX_RETRY_S = 300.0
LEAST_DRAIN_S = 1.0
# What a `checkpoint` returns can be far less than its object holds, and only running it tells.
WEIGH_FROM_BYTES = MB
WEIGH_FROM_STALL = 0.1
MAX_ERROR_CHARS = 200


class Mover:
    def __init__(self, stopping: threading.Event) -> None:
        # Those that the controller has yet to hear of, by number.
        self.unsent: dict[int, Move] = {}
        # How many components each node has had moved.
        self.moved: dict[str, int] = {}
        self._stopping = stopping
        self._count = 0
        self._unjudged: list[Move] = []
        # By component: the wait after its last failure, and when that ends.
        self._retries: dict[str, tuple[float, float]] = {}
        self._weighed: dict[str, Sizes] = {}

    def mobile(self, graph: Graph) -> dict[str, Sizes]:
        """The components that may be moved now, with their sizes."""
        return {
            part_id: self._sizes(graph, part_id, sizes)
            for part_id, sizes in graph.mobile.items()
            if self._is_free(part_id)
        }

    def carry_out(self, plan: MovePlan, graph: Graph) -> None:
        at, made, error = time.time(), [], None
        for step in plan.steps:
            if self._stopping.is_set():
                error = "the program ended"
                break
            try:
                made.append(self._move(step, graph))
            except (RoostError, Unsent) as failure:
                error = one_line(str(failure), MAX_ERROR_CHARS)
                self._rest(step.id)
                break
        self._count += 1
        held_s, state_bytes = sum(m.held_s for m in made), sum(m.state_bytes for m in made)
        before = graph.pace({step.id for step in plan.steps})
        move = Move(self._count, at, plan, len(made), error, held_s, state_bytes, before)
        self.unsent[move.number] = move
        if made:
            self.moved[plan.node] = self.moved.get(plan.node, 0) + len(made)
            self._unjudged.append(move)

    def judge(self, graph: Graph) -> None:
        """Record how the latest moves turned out, from the first window after them."""
        for move in self._unjudged:
            after = graph.pace({step.id for step in move.plan.steps})
            self.unsent[move.number] = replace(move, after=after)
        self._unjudged.clear()

    def _move(self, step: Step, graph: Graph) -> moving.Moved:
        reference = self._reference(step.id, step.source)
        drain_s = max(LEAST_DRAIN_S, graph.window_s)
        moved = moving.relocate(reference, step.target, drain_s, is_automatic=True)
        self._retries.pop(step.id, None)
        self._weighed[step.id] = graph.mobile[step.id]._replace(state_bytes=moved.state_bytes)
        return moved

    def _reference(self, part_id: str, source: str) -> Reference:
        reference = sites.run_at(source, reference_to, part_id)
        if reference is None or not self._is_free(part_id):
            raise RoostError("the program has itself moved or dropped it")
        return reference

    def _sizes(self, graph: Graph, part_id: str, sizes: Sizes) -> Sizes:
        if not graph.residents[part_id].has_own_checkpoint or sizes.memory_bytes < WEIGH_FROM_BYTES:
            return sizes
        known = self._weighed.get(part_id)
        if known is None or sizes.memory_bytes > 2 * known.memory_bytes:
            if graph.pace({part_id}).stall < WEIGH_FROM_STALL:
                return sizes
            try:
                reference = self._reference(part_id, graph.site_of[part_id])
                state_bytes = moving.weigh(reference, max(LEAST_DRAIN_S, graph.window_s))
            except RoostError:
                self._rest(part_id)
                return sizes
            known = self._weighed[part_id] = sizes._replace(state_bytes=state_bytes)
        growth = sizes.memory_bytes / known.memory_bytes
        return sizes._replace(state_bytes=round(known.state_bytes * growth))

    def _is_free(self, part_id: str) -> bool:
        by_hand_s = moving.by_hand_s.get(part_id, -BY_HAND_S)
        retry_at_s = self._retries.get(part_id, (0.0, 0.0))[1]
        is_due = time.monotonic() >= max(by_hand_s + BY_HAND_S, retry_at_s)
        return is_due and part_id not in moving.held

    def _rest(self, part_id: str) -> None:
        wait_s = min(MAX_RETRY_S, max(RETRY_S, 2 * self._retries.get(part_id, (0.0, 0.0))[0]))
        self._retries[part_id] = wait_s, time.monotonic() + wait_s
