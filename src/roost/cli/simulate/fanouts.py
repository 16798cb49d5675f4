"""The `--fanout` of `roost budget` and `roost simulate`."""

import re

from roost.model.errors import InvalidInput

MAX_FANOUT = 10_000_000
MAX_FANOUTS = 1000
FANOUT_HELP = "Tasks in a job, or a mix of FANOUT:WEIGHT such as 1:100,10:10,100:1."

_ENTRY = re.compile(r"([0-9]{1,12})(?:[:=]([0-9]{1,12}\.?[0-9]*|\.[0-9]+)%?)?")


def parse_fanouts(text: str) -> dict[int, float]:
    """Parse a mix of fanouts into the weight of each."""
    entries = [_ENTRY.fullmatch(re.sub(r"\s*([:=])\s*", ":", e.strip())) for e in text.split(",")]
    # Without weights, 1,000 could be one fanout or two.
    if not all(entry and (entry[2] or len(entries) == 1) for entry in entries):
        raise InvalidInput(
            f"--fanout is a whole number or a mix such as 1:100,10:10,100:1, not {text[:60]!r}"
        )
    weights: dict[int, float] = {}
    for entry in filter(None, entries):
        fanout, weight = int(entry[1]), float(entry[2] or 1)
        if not 1 <= fanout <= MAX_FANOUT:
            raise InvalidInput(f"a fanout must be from 1 to {MAX_FANOUT:,}, not {fanout:,}")
        if weight > 1e-12:
            weights[fanout] = weights.get(fanout, 0.0) + weight
    if not 1 <= len(weights) <= MAX_FANOUTS:
        raise InvalidInput(f"--fanout needs 1 to {MAX_FANOUTS:,} fanouts with a weight above 0")
    return dict(sorted(weights.items()))
