"""The observer of a run that follows a plan, or is profiled, or both."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

from roost.components.classes import adopt
from roost.components.coign.adopting import class_of
from roost.components.coign.recording import Birth, Record, Recorder
from roost.components.coign.stacks import current_stack
from roost.components.coign.twins import Twins, shares_state
from roost.components.coign.uses import fingerprints
from roost.components.objects.cell import Cell
from roost.components.objects.site import site
from roost.components.outside.variables import remember_import
from roost.components.rules import rules_of
from roost.components.sites import sites
from roost.model.components import CLIENT, Node
from roost.model.split.classifiers import Frame, classification_of, describe, needed_of
from roost.model.split.orders import Orders, is_named, kind_of, short_name
from roost.sdk.context import context

# That a call through the runtime takes, at most, where the program had one.
FRAMES_PER_CALL = 10

_births = count(1)


class Placer:
    def __init__(self, orders: Orders, adopted: Sequence[str]) -> None:
        self.orders, self.adopted = orders, adopted
        self.modules = {*orders.modules, *(kind.partition(":")[0] for kind in adopted)}
        self.watches_calls = orders.record_to is not None
        self._recorder = Recorder(set(adopted))
        self._twins = Twins()
        # By class, the instances that the plan has no classification for.
        self._unseen: Counter[str] = Counter()

    def __reduce__(self) -> tuple[Any, ...]:
        return Placer, (self.orders, self.adopted)

    def install(self) -> None:
        for kind in self.adopted:
            adopt(class_of(kind))
        if self.adopted and site.name == CLIENT:
            remember_import()
        if self.adopted:
            sys.setrecursionlimit(FRAMES_PER_CALL * sys.getrecursionlimit())
        context.adapts = self.orders.adapts
        if self.watches_calls:
            self._at_first = fingerprints(self.modules)
            sys.addaudithook(self._recorder.audit)

    def place(self, cell: Cell, caller: Cell | None, anchor: str | Node | None) -> str | None:
        orders, kind, named = self.orders, kind_of(cell.cls), _name_of(anchor)
        stack = current_stack(self.modules)
        order = 0
        if self.watches_calls or orders.classifier == "incremental":
            order = sites.run_at(CLIENT, _next_birth)
        if self.watches_calls:
            frames = tuple((frame.instance, frame.function) for frame in stack)
            self._recorder.born(cell, Birth(order, kind, named, frames))
        cell.tag = kind
        if orders.classifier is not None:
            descriptor = describe(orders.classifier, orders.depth, kind, order, stack)
            cell.tag = classification_of(descriptor, named)
            if cell.tag in orders.placements:
                where, cell.stuck = orders.placements[cell.tag]
                return where
            self._unseen[kind] += 1
        return self._place_unseen(cell, caller, kind)

    def _place_unseen(self, cell: Cell, caller: Cell | None, kind: str) -> str | None:
        for name, where in self.orders.class_sites.items():
            if is_named(kind, name):
                cell.stuck = f"its class is pinned at {where}"
                return where
        rules = rules_of(cell.cls)
        if rules is not None and rules.is_adopted:
            # Nothing is known of what the two share.
            cell.stuck = "it was not profiled, so it stays with its creator"
            if caller is not None and caller.stuck is None:
                caller.stuck = f"it made a {short_name(kind)} that was not profiled"
        return None

    def trail(self) -> object:
        stack: Sequence[Frame] = current_stack(self.modules)
        if not self.watches_calls and self.orders.classifier is not None:
            stack = needed_of(self.orders.classifier, self.orders.depth, stack)
        return [tuple(frame) for frame in stack]

    def call(
        self,
        caller: Cell | None,
        cell: Cell,
        name: str,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        run: Callable[[], Any],
    ) -> Any:
        return self._recorder.call(caller, cell, name, args, kwargs, run)

    def serve(
        self,
        where: str,
        cell: Cell,
        name: str,
        given: list[Any],
        sent: list[Any],
        run: Callable[[], Any],
    ) -> tuple[Any, object]:
        return self._twins.serve(where, _method(cell, name), given, sent, run)

    def note_kept(self, where: str, cell: Cell, name: str, sent: list[Any], kept: Any) -> None:
        self._twins.note(where, _method(cell, name), sent, kept)

    def changes_for(self, where: str) -> object:
        return self._twins.news_for(where)

    def take_changes(self, where: str, changes: Any) -> None:
        self._twins.take(where, changes)

    def shares_state(self, cell: Cell) -> bool:
        return kind_of(cell.cls) in self.adopted and shares_state(cell.obj)

    def findings(self) -> tuple[Record, Counter[str]]:
        record = self._recorder.finish()
        if self.watches_calls:
            at_last = fingerprints({variable.module for variable in self._at_first})
            record.changed = {key for key in at_last if at_last[key] != self._at_first.get(key)}
        return record, self._unseen


def findings_here() -> tuple[Record, Counter[str]]:
    assert isinstance(site.observer, Placer)
    return site.observer.findings()


def _method(cell: Cell, name: str) -> str:
    return cell.cls.__name__ + ("" if name.startswith(".") else f".{name}")


def _next_birth() -> int:
    return next(_births)


def _name_of(anchor: str | Node | None) -> str | None:
    if not isinstance(anchor, Node):
        return anchor
    # With no cluster, `roost.nodes(label)` gives this process, under that label.
    return anchor.labels[0] if anchor.name == CLIENT and anchor.labels else anchor.name
