"""How early a load begins, how long a release waits for a call, and how long peaks count."""

from roost.policy.warmth.choice import Choice, Fixed

LEAST_LEAD_MIN = 3 / 60
MAX_LEAD_MIN = 10
RELEASE_STAY_MIN = 10
# Workers follow the peaks of this many of a function's latest active minutes.
REMEMBERED_PEAKS = 8


def lead_s(cold_s: float, minute_s: float = 60.0) -> float:
    """Twice the measured start, since others may be loading at the same moment."""
    return min(LEAST_LEAD_MIN * minute_s + 2 * cold_s, MAX_LEAD_MIN * minute_s)


def release_stay_min(choice: Choice) -> int:
    return min(choice.minutes, RELEASE_STAY_MIN) if isinstance(choice, Fixed) else RELEASE_STAY_MIN
