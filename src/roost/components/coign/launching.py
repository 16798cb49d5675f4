"""Carrying out a run's orders: from the app's import to the end of its `main`."""

from __future__ import annotations

import json
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

from roost.components.calls import spawning
from roost.components.coign import adopting
from roost.components.coign.placing import Placer, findings_here
from roost.components.coign.recording import Record
from roost.components.coign.uses import ties_of
from roost.components.errors import Unsent
from roost.components.objects.site import site
from roost.components.sites import sites
from roost.model.components import CLIENT, MAIN
from roost.model.errors import InvalidInput, RoostError
from roost.model.split.orders import Orders, kind_of, short_name
from roost.model.text import one_line
from roost.sdk.context import context
from roost.sdk.run import calling, program


def prepare(fields: Sequence[Any]) -> AbstractContextManager[None]:
    """Once the app is imported. `main` is to run within what it returns."""
    orders = Orders(*fields)
    context.adapts = orders.adapts
    if orders.classifier is None and orders.record_to is None:
        return nullcontext()
    classes, left_out = adopting.choose(orders)
    for kind, reason in left_out.items():
        _say(f"{short_name(kind)} is left out: {reason}")
    if orders.classifier is None:
        if not classes and not context.components:
            raise InvalidInput("the app has no component, and no class that can be made one")
        for caution in adopting.cautions(orders.modules) if classes else ():
            _say(caution)
    site.observer = placer = Placer(orders, sorted(map(kind_of, classes)))
    placer.install()
    return _observed(placer, left_out)


def main() -> None:
    """What `roost run` starts for a run that has orders."""
    program.main(prepare)


def run_detached(module: str, argv: list[str], orders: Sequence[Any] | None = None) -> object:
    return calling.run_detached(module, argv, prepare(orders) if orders else None)


@contextmanager
def _observed(placer: Placer, left_out: dict[str, str]) -> Iterator[None]:
    try:
        yield
    except SystemExit as exit:
        if not exit.code:
            _conclude(placer, left_out)
        raise
    _conclude(placer, left_out)


def _conclude(placer: Placer, left_out: dict[str, str]) -> None:
    spawning.wait_for_all()
    records, unseen = [], Counter[str]()
    for where in (CLIENT, *sites.peers):
        # The program has outlived that host, so it need not fail for it now.
        with suppress(Unsent, RoostError):
            record, unseen_there = sites.run_at(where, findings_here)
            records.append(record)
            unseen += unseen_there
    if unseen:
        some = ", ".join(f"{n:,} {short_name(kind)}" for kind, n in unseen.most_common(5))
        _say(f"the plan has no classification for some instances ({some}); profile this scenario")
    if placer.orders.record_to is not None:
        with open(placer.orders.record_to, "w") as file:
            json.dump(_document(placer, records) | {"left_out": left_out}, file)


def _document(placer: Placer, records: list[Record]) -> dict[str, Any]:
    """A run, as the profile file has it. Instances are numbered in their order, and `main` is 0."""
    births = sorted((b, key) for record in records for key, b in record.births.items())
    numbers = {MAIN: 0} | {key: number for number, (_, key) in enumerate(births, 1)}
    opened = {key: path for record in records for key, path in record.opened.items()}
    changed = {variable for record in records for variable in record.changed}
    stacks: dict[tuple[tuple[int, str], ...], int] = {}
    instances = []
    for birth, key in births:
        stack = tuple((numbers.get(owner, 0), function) for owner, function in birth.stack)
        index = stacks.setdefault(stack, len(stacks))
        instances.append([birth.kind, index, birth.anchor, opened.get(key)])
    made = sum((record.made for record in records), Counter[str]())
    ties = {}
    for kind in made:
        # A class that is defined within a function cannot be found, here or at another site.
        with suppress(AttributeError):
            ties[kind] = ties_of(adopting.class_of(kind), placer.modules, changed)
    return {
        "adopted": placer.adopted,
        "made": made,
        "ties": ties,
        "stacks": list(stacks),
        "instances": instances,
        "traffic": [
            [numbers[caller], numbers[callee], buckets]
            for record in records
            for (caller, callee), buckets in record.traffic.items()
            if caller in numbers and callee in numbers
        ],
        "bonds": [
            [numbers[one], numbers[other], why]
            for record in records
            for (one, other), why in record.bonds.items()
            if one in numbers and other in numbers
        ],
    }


def _say(text: str) -> None:
    print(f"roost: {one_line(text)}", file=sys.stderr)
