"""A plan: each classification's site. Making one, and telling when it has gone stale."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from roost.model.components import CLIENT, MAIN
from roost.model.errors import TooLarge
from roost.model.split.orders import is_named
from roost.policy.split.coign.constraints import Wishes, constrain
from roost.policy.split.coign.correlation import score
from roost.policy.split.coign.cutting import at_the_client, communication_s, cut
from roost.policy.split.coign.graph import Graph, build_graph, classify, load_of
from roost.policy.split.coign.profiles import Run

MAX_CLASSIFICATIONS = 5000
MAX_SITES = 16
# A plan is stale once new runs correlate this much worse than its own runs do with themselves,
MAX_CORRELATION_LOSS = 0.2
# or once another cut would save them this share of their time. Less is not worth a change.
MIN_GAIN = 0.1
# In a refreshed plan, all earlier traffic weighs this much beside the new.
EARLIER_WEIGHT = 0.5


@dataclass(frozen=True)
class Placement:
    kind: str
    made_in: str
    instances: int
    site: str
    # Why it must stay there. None if Abacus may move it.
    stays: str | None


@dataclass(frozen=True)
class SplitPlan:
    wishes: Wishes
    # Of the runs that it was cut for: their ids with their weights, and their latest source.
    runs: dict[str, float]
    source: str
    adopted: list[str]
    placements: dict[str, Placement]
    # For instances of a classification that was not profiled, whose class is tied to a site.
    class_sites: dict[str, str]
    # Those runs' predicted communication, with all that can move at the client and as planned.
    baseline_s: float
    planned_s: float

    @property
    def sites(self) -> dict[str, str]:
        return {MAIN: CLIENT} | {key: each.site for key, each in self.placements.items()}

    @property
    def saving(self) -> float | None:
        return 1 - self.planned_s / self.baseline_s if self.baseline_s else None


class Review(NamedTuple):
    # Why the plan is stale, by cause: "source", "unseen", "traffic", "cut" or "constraints".
    stale: dict[str, str]
    # What takes its place: the same plan unless it is stale and there are new runs.
    plan: SplitPlan


def graph_of(runs: Sequence[Run], weights: Mapping[str, float], wishes: Wishes) -> Graph:
    graph = build_graph(((r, weights[r.id]) for r in runs), wishes.classifier, wishes.depth)
    if len(graph.vertices) > MAX_CLASSIFICATIONS:
        raise TooLarge(
            f"there are {len(graph.vertices):,} classifications, and the limit is "
            f"{MAX_CLASSIFICATIONS:,}; use less --depth or a coarser --classifier"
        )
    return graph


def make_plan(
    runs: Sequence[Run], wishes: Wishes, weights: Mapping[str, float] | None = None
) -> SplitPlan:
    """Raises Conflict."""
    weights = weights or {run.id: 1.0 for run in runs}
    graph = graph_of(runs, weights, wishes)
    groups, reasons = constrain(graph, wishes)
    if len({group.site for group in groups} - {None}) > MAX_SITES:
        raise TooLarge(f"a plan can have at most {MAX_SITES} sites")
    sites = cut(graph, groups, wishes.network)
    placements = {
        key: Placement(each.kind, each.made_in, each.instances, sites[key], reasons.get(key))
        for key, each in graph.vertices.items()
        if key != MAIN
    }
    return SplitPlan(
        wishes,
        dict(weights),
        runs[-1].source,
        runs[-1].adopted,
        placements,
        _class_sites(graph, sites, wishes),
        communication_s(graph, at_the_client(groups), wishes.network),
        communication_s(graph, sites, wishes.network),
    )


def predict_s(plan: SplitPlan, runs: Sequence[Run]) -> float:
    """The communication time of any runs, with instances placed as `roost run --plan` would."""
    total_s, wishes, planned = 0.0, plan.wishes, plan.sites
    for run in runs:
        found, sites = classify(run, wishes.classifier, wishes.depth), [CLIENT]
        for key, (kind, stack, anchor, _) in zip(found[1:], run.instances, strict=True):
            creator = next(iter(run.stacks[stack]), (0, ""))[0]
            sites.append(anchor or planned.get(key) or plan.class_sites.get(kind, sites[creator]))
        for traffic in run.traffic:
            if (one := sites[traffic.caller]) != (other := sites[traffic.callee]):
                total_s += wishes.network.between(one, other).time_s(load_of(traffic))
    return total_s


def review(plan: SplitPlan, runs: Sequence[Run], source: str) -> Review:
    """Compare a plan with the runs that it has not seen, and with the app's source as it is now."""
    stale = {}
    if source != plan.source:
        stale["source"] = "the source has changed since it was profiled"
    earlier = [run for run in runs if run.id in plan.runs]
    new = [run for run in runs if run.id not in plan.runs]
    if not new:
        return Review(stale, plan)
    wishes, link = plan.wishes, plan.wishes.network.default
    fresh = make_plan([*earlier, *new], wishes, _weights(plan, earlier, new))
    if unseen := fresh.placements.keys() - plan.placements.keys():
        stale["unseen"] = f"it lacks {len(unseen):,} of the classifications of the new runs"
    then, now = (
        score(earlier, each, wishes.classifier, wishes.depth, link) for each in (earlier, new)
    )
    before, after = then.correlation or 0.0, now.correlation
    if after is not None and after < before - MAX_CORRELATION_LOSS:
        stale["traffic"] = f"the traffic's correlation has fallen from {before:.2f} to {after:.2f}"
    kept_s, fresh_s = predict_s(plan, new), predict_s(fresh, new)
    if fresh_s < (1 - MIN_GAIN) * kept_s:
        stale["cut"] = f"another cut saves the new runs {1 - fresh_s / kept_s:.0%} of their time"
    known = {key: each for key, each in fresh.placements.items() if key in plan.placements}
    if tied := [
        each for key, each in known.items() if each.stays and not plan.placements[key].stays
    ]:
        stale["constraints"] = f"an instance made in {tied[0].made_in} is not free: {tied[0].stays}"
    return Review(stale, fresh if stale else plan)


def _weights(plan: SplitPlan, earlier: list[Run], new: list[Run]) -> dict[str, float]:
    link = plan.wishes.network.default
    time_s = {r.id: sum(link.time_s(load_of(t)) for t in r.traffic) for r in (*earlier, *new)}
    earlier_s = sum(plan.runs[run.id] * time_s[run.id] for run in earlier)
    new_s = sum(time_s[run.id] for run in new)
    scale = EARLIER_WEIGHT * new_s / earlier_s if earlier_s and new_s else 1.0
    return {run.id: plan.runs[run.id] * scale for run in earlier} | {run.id: 1.0 for run in new}


def _class_sites(graph: Graph, sites: Mapping[str, str], wishes: Wishes) -> dict[str, str]:
    names = [*wishes.at, *(name for names in wishes.together for name in names)]
    found: dict[str, set[str]] = {}
    for key, vertex in graph.vertices.items():
        if vertex.anchor is None and (vertex.ties or any(is_named(vertex.kind, n) for n in names)):
            found.setdefault(vertex.kind, set()).add(sites[key])
    return {kind: min(each) for kind, each in found.items() if len(each) == 1}
