"""A plan beside its baselines, and the document that describes it."""

import ctypes
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from roost.model.cpusets import format_cpuset
from roost.pin.files import PLAN_FORMAT, PLAN_VERSION, history_at
from roost.policy.cores.graph import Graph
from roost.policy.cores.planner import Planner, score
from roost.policy.cores.plans import Method, PinOptions, PinPlan, Score
from roost.policy.cores.topology import Topology

METHODS: tuple[Method, ...] = ("hierarchical", "flat", "round-robin")


@dataclass(frozen=True)
class Proposal:
    graph: Graph
    topology: Topology
    options: PinOptions
    plan: PinPlan
    # By method, and "previous" where services are pinned already.
    scores: dict[str, Score]
    notes: tuple[str, ...]


def propose(
    graph: Graph, topology: Topology, options: PinOptions, notes: Sequence[str] = ()
) -> Proposal:
    with _metis_silenced():
        planner = Planner(graph, topology, options)
        plans = {method: planner.plan(method) for method in METHODS}
    scores: dict[str, Score] = {method: each.score for method, each in plans.items()}
    if not options.previous.keys().isdisjoint(graph.services):
        scores["previous"] = score(graph, topology, options.previous, options.distances)
    plan = plans[options.method]
    said = (*topology.notes, *graph.notes, *plan.notes, *notes)
    return Proposal(graph, topology, options, plan, scores, tuple(dict.fromkeys(said)))


@contextmanager
def _metis_silenced() -> Iterator[None]:
    """Hide C's standard output, where METIS complains of small graphs and would spoil --json."""
    kept = os.dup(1)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 1)
        yield
    finally:
        ctypes.CDLL(None).fflush(None)
        os.dup2(kept, 1)
        os.close(kept)


def project_of(paths: Sequence[Path]) -> str | None:
    """The Compose project that these files are the history of, if it is just one."""
    projects = {each.project for each in map(history_at, paths) if each is not None}
    return projects.pop() if len(projects) == 1 else None


def graph_counts(graph: Graph) -> dict[str, int | None]:
    def total(amounts: list[float | None]) -> int | None:
        known = sorted(amount for amount in amounts if amount is not None)
        return round(sum(known)) if known else None

    return {
        "services": len(graph.services),
        "edges": len(graph.edges),
        "calls": total([traffic.messages for traffic in graph.edges.values()]),
        "bytes": total([traffic.bytes for traffic in graph.edges.values()]),
    }


def plan_document(proposal: Proposal, project: str | None) -> dict[str, Any]:
    plan = proposal.plan
    written = {
        pin: (format_cpuset(pin.cpus), format_cpuset(pin.mems))
        for pin in set(plan.services.values())
    }
    return {
        "format": PLAN_FORMAT,
        "version": PLAN_VERSION,
        **({} if project is None else {"project": project}),
        "services": {
            name: {"cpus": written[pin][0], "mems": written[pin][1]}
            for name, pin in plan.services.items()
        },
        "graph": graph_counts(proposal.graph),
        "method": proposal.options.method,
        "comparison": {name: each._asdict() for name, each in proposal.scores.items()},
        "groups": [
            {"services": list(group.services), "traffic": group.traffic} for group in plan.groups
        ],
        "coalesced": proposal.options.coalesce,
        "moved": list(plan.moved),
        "notes": list(proposal.notes),
    }
