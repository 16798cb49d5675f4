"""The sites' records as one run of a profile."""

from __future__ import annotations

from collections import Counter
from typing import Any

from roost.components.coign.profiling.recording import Record
from roost.components.coign.remote.view import common_folders
from roost.model.components import MAIN
from roost.model.split.orders import is_function
from roost.model.split.paths import STREAMS, site_of


def document(records: list[Record]) -> dict[str, Any]:
    """Join the sites' records. Instances are numbered in their order, and `main` is 0."""
    common = [*common_folders(), *(path for record in records for path in record.temporary)]
    folders = dict.fromkeys(common)
    loads = [(key, load) for record in records for key, load in record.loads.items()]
    # Each part's first file that is not every machine's.
    opened = {
        part: path
        for (part, path), (requests, _) in reversed(loads)
        if requests >= 1 and path != STREAMS and site_of(path, folders)
    }
    needs = [(key, need) for record in records for key, need in record.needs.items()]
    helpers = _helpers(records, {*opened, *(part for (part, _), _ in needs)})
    births = sorted(
        (birth, key)
        for record in records
        for key, birth in record.births.items()
        if key not in helpers
    )
    numbers = {MAIN: 0} | {key: number for number, (_, key) in enumerate(births, 1)}
    stacks: dict[tuple[tuple[int, str], ...], int] = {}
    instances = []
    for birth, key in births:
        stack = tuple((numbers.get(owner, 0), function) for owner, function in birth.stack)
        index = stacks.setdefault(stack, len(stacks))
        instances.append([birth.kind, index, birth.anchor, opened.get(key)])

    def number(part: str) -> int:
        while part in helpers:
            part = helpers[part]
        return numbers.get(part, 0)

    return {
        "made": sum((record.made for record in records), Counter[str]()),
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
        "files": [[number(part), path, *load] for (part, path), load in loads],
        "common": common,
        "needs": [[number(part), why, *need] for (part, why), need in needs],
    }


def _helpers(records: list[Record], busy: set[str]) -> dict[str, str]:
    """The functions that use no file and call no part, each with a caller.

    Such a function is no part: it runs wherever it is called.
    """
    kinds = {key: birth.kind for record in records for key, birth in record.births.items()}
    pairs = [pair for record in records for pair, buckets in record.traffic.items() if buckets]
    helpers: dict[str, str] = {}
    while True:
        callers = busy | {caller for caller, callee in pairs if callee not in helpers}
        new = {
            callee: caller
            for caller, callee in pairs
            if is_function(kinds.get(callee, ""))
            and callee not in callers
            and callee not in helpers
        }
        if not new:
            return helpers
        helpers |= new
