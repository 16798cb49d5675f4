"""What a user asks of `shares`: a tail-latency target, and a class of service."""

import re
from itertools import pairwise
from typing import NamedTuple

from roost.model.errors import InvalidInput
from roost.model.text import one_line

MIN_LATENCY_S = 1e-6
MAX_LATENCY_S = 7 * 86400.0
MIN_PERCENTILE = 1.0
MAX_PERCENTILE = 99.9999
MAX_SLO_CHARS = 100
MAX_CURVE_POINTS = 32

ELASTIC, RATE_ADAPTIVE, REAL_TIME = CLASSES = ("elastic", "rate-adaptive", "real-time")

# Points of (share of a resource from 0 to 1, utility).
Curve = tuple[tuple[float, float], ...]
Utility = str | Curve

SECONDS_BY_UNIT = {
    name: unit_s
    for names, unit_s in (
        ("ns nsec nanos nanosecond nanoseconds", 1e-9),
        # The micro sign and the Greek letter.
        ("us µs μs usec micros microsecond microseconds", 1e-6),
        ("ms msec millis millisecond milliseconds", 1e-3),
        ("s sec secs second seconds", 1.0),
        ("min mins minute minutes", 60.0),
        ("h hr hour hours", 3600.0),
    )
    for name in names.split()
}

_NUMBER = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]+)?"
_SLO = re.compile(rf"p\s*({_NUMBER})\s*(?:<\s*=?|≤)\s*({_NUMBER})\s*([^\W\d]*)")
_EXAMPLE = 'such as "p99<250ms"'


class Slo(NamedTuple):
    """`percentile` percent of jobs finish within `latency_s`: 99, not 0.99."""

    percentile: float
    latency_s: float

    @property
    def probability(self) -> float:
        return self.percentile / 100

    def __str__(self) -> str:
        unit = "s" if self.latency_s >= 1 else "ms" if self.latency_s >= 1e-3 else "us"
        return f"p{self.percentile:.12g}<{self.latency_s / SECONDS_BY_UNIT[unit]:.12g}{unit}"


def parse_slo(text: object) -> Slo:
    if not isinstance(text, str):
        raise InvalidInput(f"an SLO is text {_EXAMPLE}, not {one_line(repr(text), 60)}")
    shown = f'the SLO "{one_line(text, 60)}"'
    found = _SLO.fullmatch(text.strip().lower()) if len(text) <= MAX_SLO_CHARS else None
    if found is None:
        raise InvalidInput(f"cannot read {shown}: write a percentile, < and a time, {_EXAMPLE}")
    percentile, unit = float(found[1]), found[3]
    if not MIN_PERCENTILE <= percentile <= MAX_PERCENTILE:
        hint = "; no system can promise every job" if percentile == 100 else ""
        if re.fullmatch(r"99[0-9]+", found[1]):
            hint = f"; did you mean p99.{found[1][2:]}?"
        raise InvalidInput(
            f"{shown} needs a percentile from p{MIN_PERCENTILE:g} to p{MAX_PERCENTILE:g}{hint}"
        )
    if unit not in SECONDS_BY_UNIT:
        problem = f'the unknown unit "{unit}"' if unit else "no unit"
        raise InvalidInput(f"{shown} has {problem}: use us, ms, s, min or h")
    # Rounded, so that 250ms and 0.25s are equal.
    latency_s = float(f"{float(found[2]) * SECONDS_BY_UNIT[unit]:.12g}")
    if not MIN_LATENCY_S <= latency_s <= MAX_LATENCY_S:
        raise InvalidInput(f"{shown} needs a time from 1us to {MAX_LATENCY_S / 3600:g}h")
    return Slo(float(f"{percentile:.12g}"), latency_s)


def check_utility(value: object) -> Utility:
    """Check a class's name or a curve's points. A curve that starts above 0 rises from (0, 0)."""
    if isinstance(value, str):
        name = re.sub(r"[-_\s]", "", value.lower())
        for known in CLASSES:
            if name == known.replace("-", ""):
                return known
    if not isinstance(value, list | tuple):
        raise InvalidInput(
            f"utility must be {', '.join(CLASSES)} or a list of (share, utility) points, "
            f"not {one_line(repr(value), 60)}"
        )
    points = [_point(each) for each in value[: MAX_CURVE_POINTS + 1]]
    if points and points[0][0] > 0:
        points.insert(0, (0.0, 0.0))
    if not 2 <= len(points) <= MAX_CURVE_POINTS:
        raise InvalidInput(
            f"a utility curve needs 2 to {MAX_CURVE_POINTS} points, counting the one at share 0"
        )
    for before, after in pairwise(points):
        if after[0] <= before[0] or after[1] < before[1]:
            raise InvalidInput(
                "along a utility curve the share must rise and the utility must not fall, "
                f"but {after} follows {before}"
            )
    if points[-1][1] == points[0][1]:
        raise InvalidInput("a utility curve must rise somewhere, but this one is flat")
    return tuple(points)


def _point(value: object) -> tuple[float, float]:
    match value:
        case [int() | float() as share, int() | float() as utility] if (
            0 <= share <= 1 and 0 <= utility <= 1e12
        ):
            return float(share), float(utility)
    raise InvalidInput(
        "a utility curve's point is (share from 0 to 1, utility from 0 to 1e12), "
        f"not {one_line(repr(value), 60)}"
    )
