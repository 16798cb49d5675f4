"""How well a classifier foretells a scenario that was not profiled.

An instance's communication vector has its time with each classification of peer, were that peer
remote. A classifier is good if new instances have the vectors of their profiled classifications.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from math import hypot
from statistics import fmean
from typing import NamedTuple

from roost.model.split.classifiers import Classifier
from roost.policy.split.coign.graph import classify, load_of
from roost.policy.split.coign.network import Link
from roost.policy.split.coign.profiles import Run

Vector = Mapping[str, float]


class Score(NamedTuple):
    classifier: Classifier
    # In the profiled runs, and only in the others.
    classifications: int
    new: int
    instances_each: float | None
    # The mean over the other runs' instances. One of a new classification counts 0.
    correlation: float | None


def correlation(one: Vector, other: Vector) -> float:
    """The cosine. Two that are silent behave alike, and a silent one is like no other."""
    lengths = hypot(*one.values()), hypot(*other.values())
    if not all(lengths):
        return float(not any(lengths))
    product = sum(value * other.get(peer, 0.0) for peer, value in one.items())
    return min(1.0, product / (lengths[0] * lengths[1]))


def score(
    profiled: Sequence[Run], trials: Sequence[Run], classifier: Classifier, depth: int, link: Link
) -> Score:
    known: defaultdict[str, defaultdict[str, float]] = defaultdict(lambda: defaultdict(float))
    counts: Counter[str] = Counter()
    for classification, vector in _vectors(profiled, classifier, depth, link):
        counts[classification] += 1
        for peer, time_s in vector.items():
            known[classification][peer] += time_s
    tried = list(_vectors(trials, classifier, depth, link))
    scores = [correlation(v, known[each]) if each in counts else 0.0 for each, v in tried]
    return Score(
        classifier,
        len(counts),
        len({each for each, _ in tried} - counts.keys()),
        counts.total() / len(counts) if counts else None,
        fmean(scores) if scores else None,
    )


def _vectors(
    runs: Sequence[Run], classifier: Classifier, depth: int, link: Link
) -> Iterator[tuple[str, Vector]]:
    for run in runs:
        found = classify(run, classifier, depth)
        vectors: list[defaultdict[str, float]] = [defaultdict(float) for _ in found]
        for traffic in run.traffic:
            time_s = link.time_s(load_of(traffic))
            vectors[traffic.caller][found[traffic.callee]] += time_s
            vectors[traffic.callee][found[traffic.caller]] += time_s
        yield from zip(found[1:], vectors[1:], strict=True)
