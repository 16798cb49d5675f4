"""A function's `rate_limit`, such as "10/s"."""

import re
from typing import NamedTuple

from roost.model.errors import InvalidInput

MAX_CALLS = 1_000_000
LONGEST_PERIOD_S = 86_400.0

_UNITS_S = {"s": 1.0, "m": 60.0, "h": 3600.0, "d": LONGEST_PERIOD_S}
_FORM = re.compile(r"\s*([0-9]{1,7}(?:\.[0-9]{1,6})?)\s*/\s*([smhd])\s*")


class RateLimit(NamedTuple):
    """At most so many attempts begin in any period of this length."""

    calls: int
    period_s: float


def parse_rate_limit(text: object) -> RateLimit:
    """Parse a rate, or raise InvalidInput. One that is no whole number spaces calls evenly."""
    if isinstance(text, str) and (match := _FORM.fullmatch(text)):
        count, unit_s = float(match[1]), _UNITS_S[match[2]]
        if unit_s / LONGEST_PERIOD_S <= count <= MAX_CALLS:
            is_whole = count.is_integer()
            return RateLimit(int(count), unit_s) if is_whole else RateLimit(1, unit_s / count)
    raise InvalidInput(
        'rate_limit must be like "10/s", "30/m", "500/h" or "1000/d", from one a day to '
        f"{MAX_CALLS:,} a period, not {text!r:.60}"
    )
