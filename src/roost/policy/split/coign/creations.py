"""What a run needs of a cut: which classes get proxies, and where each new instance goes.

Only the parts that are on a node, or that deal with another site, become components, so that
all others keep their speed and identity. A planned run sees no others on its stack, so its
classifications are those of a profile without the others.
"""

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace

from roost.model.components import CLIENT, MAIN
from roost.model.split.orders import is_function
from roost.policy.split.coign.constraints import SplitOptions
from roost.policy.split.coign.graph import Graph, classify
from roost.policy.split.coign.profiles import Run


def parted_kinds(graph: Graph, sites: Mapping[str, str]) -> set[str]:
    keys = {key for key in graph.vertices if sites[key] != CLIENT}
    for pair in graph.edges:
        if sites[pair[0]] != sites[pair[1]] and graph.places.keys().isdisjoint(pair):
            keys.update(pair)
    return {graph.vertices[key].kind for key in keys} - {MAIN}


def classifications_at_run_time(
    runs: Sequence[Run], options: SplitOptions, kinds: Container[str]
) -> dict[str, str]:
    """For each classification of a run in which only those kinds are seen, the profile's."""
    found: dict[str, str] = {}
    for run in runs:
        kept, folded = _with_only(run, kinds)
        full, own = (classify(each, options.classifier, options.depth) for each in (run, folded))
        for number, key in zip(kept, own[1:], strict=True):
            found.setdefault(key, full[number])
    return found


def _with_only(run: Run, kinds: Container[str]) -> tuple[list[int], Run]:
    """The numbers of the objects that are kept, and the run as it looks with only those."""
    seen = {n: each for n, each in enumerate(run.instances, 1) if each.kind in kinds}
    kept = [number for number, each in seen.items() if not is_function(each.kind)]
    # A placed function's frames count as those of `main`.
    numbers = dict.fromkeys([0, *seen], 0) | {old: new for new, old in enumerate(kept, 1)}
    stacks = []
    for stack in run.stacks:
        owner, frames = 0, []
        for number, function in reversed(stack):
            owner = numbers.get(number, owner)
            frames.append((owner, function))
        stacks.append(frames[::-1])
    return kept, replace(run, instances=[seen[number] for number in kept], stacks=stacks)
