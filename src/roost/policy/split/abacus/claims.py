"""One program between several storage nodes: what each is shown, and whose plans stand."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from roost.model.split.abacus import MovePlan, Report


def part_for(report: Report, node: str) -> Report:
    """A node may move what is on it, and what reaches it through other mobile parts."""
    neighbours = _neighbours(report)
    mobile = {part.id for part in report.parts if part.is_mobile}
    frontier = [part.id for part in report.parts if part.site == node]
    reached = set(frontier)
    while frontier:
        found = (neighbours[frontier.pop()] & mobile) - reached
        reached |= found
        frontier += found
    mobile &= reached
    return replace(
        report,
        parts=tuple(replace(part, is_mobile=part.id in mobile) for part in report.parts),
        flows=tuple(f for f in report.flows if f.caller in mobile or f.callee in mobile),
    )


def settle(report: Report, plans: Iterable[MovePlan]) -> list[MovePlan]:
    """The best first, and then those that move neither its parts nor their neighbours.

    Each node took all else to stay, so of two plans that touch, one prediction would be wrong.
    """
    neighbours, standing = _neighbours(report), []
    taken: set[str] = set()
    for plan in sorted(plans, key=lambda p: p.cost_s - (p.gain + p.others_gain) * p.horizon_s):
        ids = {step.id for step in plan.steps}
        if taken.isdisjoint(ids):
            standing.append(plan)
            taken.update(ids, *(neighbours[part_id] for part_id in ids))
    return standing


def _neighbours(report: Report) -> dict[str, set[str]]:
    neighbours: dict[str, set[str]] = defaultdict(set)
    for flow in report.flows:
        neighbours[flow.caller].add(flow.callee)
        neighbours[flow.callee].add(flow.caller)
    return neighbours
