"""How early a load begins, and how long a release waits for its first call."""

from roost.policy.warmth.choice import Choice, Fixed

LEAST_LEAD_S = 3.0
MAX_LEAD_S = 600.0
RELEASE_STAY_MIN = 10


def lead_s(cold_s: float) -> float:
    """Twice the measured start, since others may be loading at the same moment."""
    return min(LEAST_LEAD_S + 2 * cold_s, MAX_LEAD_S)


def release_stay_min(choice: Choice) -> int:
    return min(choice.minutes, RELEASE_STAY_MIN) if isinstance(choice, Fixed) else RELEASE_STAY_MIN
