"""The placements of one program that a node weighs.

A node may bring a part to itself from anywhere, and send one of its own to the client. For a few
parts it tries every combination. For more it grows a group around each part, since neighbours that
talk much pay only together, and then joins the groups that pay.
"""

import math
from collections.abc import Collection, Iterator
from itertools import combinations

from roost.model.components import CLIENT
from roost.model.split.abacus import MAX_STEPS
from roost.policy.split.abacus.times import Option, Placement, Program

MAX_EXHAUSTIVE_PARTS = 6
MAX_GROUP_PARTS = 12
# A part is not worth taking along unless it repays its own move by then.
MAX_HORIZON_S = 30.0


def options(program: Program, barred: Collection[str] = ()) -> list[Option]:
    """The first is to move nothing. `barred` parts stay."""
    mobile = [part for part in program.report.parts if part.is_mobile and part.id not in barred]
    mobile.sort(key=lambda part: -program.time_of({part.id}, {}))
    flips = {
        part.id: CLIENT if part.site == program.node else program.node
        for part in mobile[:MAX_STEPS]
    }
    found = map(program.option, ({i: flips[i] for i in group} for group in _groups(program, flips)))
    return [program.current, *(o for o in found if math.isfinite(o.elsewhere_s + o.cost_s))]


def _groups(program: Program, flips: Placement) -> list[Collection[str]]:
    if len(flips) <= MAX_EXHAUSTIVE_PARTS:
        return [group for n in range(len(flips)) for group in combinations(flips, n + 1)]
    grown = dict(_grow(program, flips, seed) for seed in flips)
    groups = [*grown, *(frozenset([part_id]) for part_id in flips)]
    for target in (CLIENT, program.node):
        groups.append(frozenset(part_id for part_id in flips if flips[part_id] == target))

    def gain_per_byte(group: frozenset[str]) -> float:
        return grown[group] / (1 + sum(program.parts[i].memory_bytes or 0 for i in group))

    paying = [group for group, gain in grown.items() if gain > 0]
    for worth in (grown.__getitem__, gain_per_byte):
        groups += _joined(sorted(paying, key=worth, reverse=True))
    return [group for group in dict.fromkeys(groups) if group]


def _grow(program: Program, flips: Placement, seed: str) -> tuple[frozenset[str], float]:
    """Add the best neighbour even at a loss, and keep the best group on the way, with its gain."""
    placement: dict[str, str] = {}

    def gain_of(part_id: str) -> float:
        with_it = placement | {part_id: flips[part_id]}
        gain = program.time_of({part_id}, placement) - program.time_of({part_id}, with_it)
        gain -= program.cost_s(part_id, flips[part_id]) / MAX_HORIZON_S
        return gain if math.isfinite(gain) else -math.inf

    best, total, frontier = (frozenset([seed]), -math.inf), 0.0, {seed: gain_of(seed)}
    while frontier and len(placement) < MAX_GROUP_PARTS:
        part_id = max(frontier, key=frontier.__getitem__)
        total += frontier.pop(part_id)
        placement[part_id] = flips[part_id]
        if total > best[1]:
            best = frozenset(placement), total
        for flow in program.flows_of[part_id]:
            for end in (flow.caller, flow.callee):
                if end not in placement and flips.get(end) == flips[seed]:
                    frontier[end] = gain_of(end)
    return best


def _joined(groups: list[frozenset[str]]) -> Iterator[frozenset[str]]:
    union: frozenset[str] = frozenset()
    for group in groups:
        if union.isdisjoint(group):
            union |= group
            yield union
