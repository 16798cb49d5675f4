"""Predicts a call's memory or time from one feature of its input, where one explains them.

    prediction = intercept + slope × feature ^ power,  with a power of 1 or 2

The slope is the median of those between the lower and the upper half of the samples (Theil's
incomplete method), so a few odd calls do not move it. A fit counts only if it halves the mean
error, in logarithms, of predicting the median for every call.
"""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from statistics import median
from typing import NamedTuple

from roost.model.limits import MB

Features = Mapping[str, float]

# Memory and times below these are too small to tell calls apart by.
LEAST_BYTES, LEAST_S = 8 * MB, 0.005
MIN_SAMPLES, MAX_SAMPLES = 5, 48
# Only this many samples of a similar size are kept, so that common calls do not push out the rare
# large ones.
ALIKE_SAMPLES = 4
# A sample is forgotten after so many further calls, since the function's code may have changed.
SAMPLE_LIFE_CALLS = 5000
POWERS = (1, 2)
MEMORY_QUANTILE = 0.9
MAX_MARGIN = 4.0
# A prediction is at most this many times the largest figure that has been seen.
MAX_EXTRAPOLATION = 100
# An input is in the tail from this many times the median. Counters and seeds reach only twice.
TAIL_FACTOR, MIN_TAIL_INPUTS = 3, 8


class Sample(NamedTuple):
    """The features and measurements of one call that succeeded. It is stored by position."""

    features: dict[str, float]
    peak_bytes: int
    run_s: float
    # Its place among its function's calls.
    number: int

    @property
    def size_class(self) -> tuple[int, int]:
        parts = (self.peak_bytes / LEAST_BYTES, self.run_s / LEAST_S)
        return int(parts[0]).bit_length(), int(parts[1]).bit_length()


@dataclass(frozen=True, slots=True)
class Fit:
    feature: str
    power: int
    slope: float
    intercept: float
    # The range of its predictions.
    least: float
    most: float
    # The prediction times this covers nine tenths of the samples, weighted by their predictions.
    margin: float

    def predict(self, features: Features) -> float | None:
        if (value := features.get(self.feature)) is None:
            return None
        return min(self.most, max(self.least, self.intercept + self.slope * value**self.power))


class Tail(NamedTuple):
    """The inputs whose feature has at least this value."""

    feature: str
    least: float


def find_tail(inputs: Sequence[Features]) -> Tail | None:
    """Find the unusually large inputs, by the feature that strays farthest from its median."""
    tail, widest = None, float(TAIL_FACTOR)
    for name in inputs[0] if len(inputs) >= MIN_TAIL_INPUTS else ():
        values = [each.get(name, 0.0) for each in inputs]
        if (usual := median(values)) > 0 and max(values) / usual > widest:
            tail, widest = Tail(name, TAIL_FACTOR * usual), max(values) / usual
    return tail


def keep(samples: list[Sample], new: Sample) -> bool:
    """Add a sample, and drop what it replaces. Returns True if it is of a new size."""
    if samples and samples[0].number < new.number - SAMPLE_LIFE_CALLS:
        del samples[0]
    size_class = new.size_class
    alike = [place for place, each in enumerate(samples) if each.size_class == size_class]
    if len(alike) >= ALIKE_SAMPLES or len(samples) >= MAX_SAMPLES:
        del samples[alike[0] if alike else 0]
    samples.append(new)
    return not alike


def fit_memory(samples: Sequence[Sample]) -> Fit | None:
    return _best_fit(samples, [max(LEAST_BYTES, each.peak_bytes) for each in samples])


def fit_time(samples: Sequence[Sample]) -> Fit | None:
    return _best_fit(samples, [max(LEAST_S, each.run_s) for each in samples])


def quantile(values: Sequence[float], fraction: float) -> float:
    """The smallest value that at least `fraction` of the values do not exceed."""
    return sorted(values)[math.ceil(fraction * len(values)) - 1]


def _best_fit(samples: Sequence[Sample], figures: Sequence[float]) -> Fit | None:
    if len(samples) < MIN_SAMPLES or max(figures) < 2 * min(figures):
        return None
    usual, best = median(figures), None
    least_error = sum(abs(math.log(each / usual)) for each in figures) / 2
    for name in samples[-1].features:
        points = sorted(
            (sample.features[name], figure)
            for sample, figure in zip(samples, figures, strict=True)
            if name in sample.features
        )
        # One without the feature is predicted no better than before.
        rest = (y for each, y in zip(samples, figures, strict=True) if name not in each.features)
        rest_error = sum(abs(math.log(each / usual)) for each in rest)
        for power in POWERS if len(points) >= MIN_SAMPLES else ():
            if (found := _fit(name, power, points)) and found[1] + rest_error < least_error:
                # The first, and so the simplest, wins a near tie.
                best, least_error = found[0], 0.8 * (found[1] + rest_error)
    return best


def _fit(name: str, power: int, points: list[tuple[float, float]]) -> tuple[Fit, float] | None:
    """A fit to points that are sorted by their feature, and the sum of its errors."""
    raised, half = [(x**power, y) for x, y in points], len(points) // 2
    pairs = zip(raised[:half], raised[-half:], strict=True)
    slopes = [(y2 - y1) / (x2 - x1) for (x1, y1), (x2, y2) in pairs if x2 > x1]
    if not slopes or (slope := median(slopes)) <= 0:
        return None
    # From the small calls, which the large ones' noise would swamp.
    intercept = median(y - slope * x for x, y in raised[:half])
    least, most = min(y for _, y in points), MAX_EXTRAPOLATION * max(y for _, y in points)
    predictions = [max(least, intercept + slope * x) for x, _ in raised]
    ratios = [y / predicted for (_, y), predicted in zip(raised, predictions, strict=True)]
    # A few MB are a large part of a small call, and must not widen a large call's margin.
    margin = _weighted_quantile(ratios, predictions, MEMORY_QUANTILE)
    fit = Fit(name, power, slope, intercept, least, most, min(MAX_MARGIN, max(1.0, margin)))
    return fit, sum(abs(math.log(each)) for each in ratios)


def _weighted_quantile(values: Sequence[float], weights: Sequence[float], fraction: float) -> float:
    ranked = sorted(zip(values, weights, strict=True))
    sums = list(accumulate(weight for _, weight in ranked))
    return ranked[bisect_left(sums, fraction * sums[-1])][0]
