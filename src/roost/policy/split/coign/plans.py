"""A plan: each classification's site. Making one, and telling when it has gone stale."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from roost.model.components import CLIENT, MAIN
from roost.model.errors import TooLarge
from roost.model.split.orders import is_function, is_named
from roost.policy.split.coign.choosing import MIN_GAIN, advise, choose
from roost.policy.split.coign.constraints import SplitOptions
from roost.policy.split.coign.correlation import score
from roost.policy.split.coign.creations import classifications_at_run_time, parted_kinds
from roost.policy.split.coign.graph import Graph, build_graph, classify, file_loads, load_of
from roost.policy.split.coign.profiles import Run
from roost.policy.split.coign.setup import setup_of

MAX_CLASSIFICATIONS = 5000
MAX_SITES = 16
# A plan is stale once new runs correlate this much worse than its own runs do with themselves.
MAX_CORRELATION_LOSS = 0.2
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
    # Plan files store the options under this name.
    wishes: SplitOptions
    # Of the runs that it was cut for: their ids with their weights, and their latest source.
    runs: dict[str, float]
    source: str
    # The plain classes that become components.
    adopted: list[str]
    placements: dict[str, Placement]
    # For instances of a classification that was not profiled, whose class is tied to a site.
    class_sites: dict[str, str]
    # Those runs' predicted communication, with all that can move at the client and as planned.
    baseline_s: float
    planned_s: float
    # The site of `main`. If that is a node, all of the program is there.
    main_site: str = CLIENT
    # The sites of the functions that become components.
    functions: dict[str, str] = field(default_factory=dict)
    # For each classification that a planned run sees, its key in `placements`. None: the same.
    creations: dict[str, str] | None = None
    # Sentences on what could not be done.
    notes: list[str] = field(default_factory=list)

    @property
    def sites(self) -> dict[str, str]:
        return {MAIN: self.main_site} | {key: each.site for key, each in self.placements.items()}

    @property
    def saving(self) -> float | None:
        return 1 - self.planned_s / self.baseline_s if self.baseline_s else None


class Review(NamedTuple):
    # Why the plan is stale, by cause: "source", "unseen", "traffic", "cut" or "constraints".
    stale: dict[str, str]
    # What takes its place: the same plan unless it is stale and there are new runs.
    plan: SplitPlan


def graph_of(runs: Sequence[Run], weights: Mapping[str, float], options: SplitOptions) -> Graph:
    weighted = ((run, weights[run.id]) for run in runs)
    return build_graph(weighted, options.classifier, options.depth, options.paths)


def make_plan(
    runs: Sequence[Run], options: SplitOptions, weights: Mapping[str, float] | None = None
) -> SplitPlan:
    """Raises Conflict."""
    weights = weights or {run.id: 1.0 for run in runs}
    graph, notes = graph_of(runs, weights, options), []
    if len(graph.vertices) > MAX_CLASSIFICATIONS and options.classifier != "st":
        notes = [f"{options.classifier} gives too many classifications, so st is used."]
        graph = graph_of(runs, weights, options := replace(options, classifier="st"))
    anchors = {vertex.anchor for vertex in graph.vertices.values()} - {None}
    if len({*anchors, *options.at.values(), *options.paths.values()}) > MAX_SITES:
        raise TooLarge(f"a plan can have at most {MAX_SITES} sites")
    choice = choose(graph, options)
    sites, is_whole = choice.sites, choice.sites[MAIN] != CLIENT
    reasons = {} if is_whole else choice.constraints.reasons
    placements = {
        key: Placement(each.kind, each.made_in, each.instances, sites[key], reasons.get(key))
        for key, each in graph.vertices.items()
        if key != MAIN
    }
    plain = {kind for run in runs for kind in (run.adopted if run.plain is None else run.plain)}
    parted = set() if is_whole else parted_kinds(graph, sites) & plain
    seen = parted | ({each.kind for each in placements.values()} - plain)
    unborn = {kind for run in runs for kind in run.unborn}
    return SplitPlan(
        options,
        dict(weights),
        runs[-1].source,
        sorted(kind for kind in parted if not is_function(kind)),
        placements,
        _class_sites(graph, sites, options, unborn),
        choice.baseline_s,
        choice.planned_s,
        sites[MAIN],
        {p.kind: p.site for p in placements.values() if is_function(p.kind) and p.kind in parted},
        classifications_at_run_time(runs, options, seen),
        [*notes, *advise(graph, options, choice)],
    )


def predict_s(plan: SplitPlan, runs: Sequence[Run]) -> float:
    """The communication time of any runs, with instances placed as `roost run --plan` would."""
    total_s, options, planned = 0.0, plan.wishes, plan.sites
    for run in runs:
        found, sites = classify(run, options.classifier, options.depth), [plan.main_site]
        for key, (kind, stack, anchor, _) in zip(found[1:], run.instances, strict=True):
            creator = next(iter(run.stacks[stack]), (0, ""))[0]
            sites.append(anchor or planned.get(key) or plan.class_sites.get(kind, sites[creator]))
        loads = [(each.caller, sites[each.callee], load_of(each)) for each in run.traffic]
        loads += file_loads(run, options.paths)
        used = [*sites, *(site for _, site, _ in loads)]
        total_s += setup_of(run, options.paths).time_s(options.network, used, set(sites))
        for number, other, load in loads:
            if sites[number] != other:
                total_s += options.network.between(sites[number], other).time_s(load)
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
    options, link = plan.wishes, plan.wishes.network.default
    fresh = make_plan([*earlier, *new], options, _weights(plan, earlier, new))
    if unseen := fresh.placements.keys() - plan.placements.keys():
        stale["unseen"] = f"it lacks {len(unseen):,} of the classifications of the new runs"
    then, now = (
        score(earlier, each, options.classifier, options.depth, link) for each in (earlier, new)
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
    time_s = {
        run.id: sum(link.time_s(load_of(each)) for each in run.traffic)
        + sum(link.time_s(load) for *_, load in file_loads(run, plan.wishes.paths))
        for run in (*earlier, *new)
    }
    earlier_s = sum(plan.runs[run.id] * time_s[run.id] for run in earlier)
    new_s = sum(time_s[run.id] for run in new)
    scale = EARLIER_WEIGHT * new_s / earlier_s if earlier_s and new_s else 1.0
    return {run.id: plan.runs[run.id] * scale for run in earlier} | {run.id: 1.0 for run in new}


def _class_sites(
    graph: Graph, sites: Mapping[str, str], options: SplitOptions, unborn: set[str]
) -> dict[str, str]:
    names = [*options.at, *(name for names in options.together for name in names)]
    found: dict[str, set[str]] = {}
    for key, vertex in graph.vertices.items():
        is_tied = vertex.needs or vertex.file_use or vertex.kind in unborn
        if vertex.anchor is None and (is_tied or any(is_named(vertex.kind, n) for n in names)):
            found.setdefault(vertex.kind, set()).add(sites[key])
    return {kind: min(each) for kind, each in found.items() if len(each) == 1}
