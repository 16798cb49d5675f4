"""How long a failed call waits for its next attempt."""

from random import Random

MAX_BACKOFF_S = 3600.0
# So that calls which failed together do not all come back together.
JITTER = 0.25


def backoff_s(first_s: float, failures: int, rng: Random) -> float:
    """The wait after so many failures: `first_s`, doubling each time, plus up to a quarter."""
    return min(MAX_BACKOFF_S, first_s * 2.0 ** (failures - 1) * (1 + JITTER * rng.random()))


def longest_backoff_s(first_s: float, failures: int) -> float:
    """The most that `backoff_s` can give."""
    return min(MAX_BACKOFF_S, first_s * 2.0 ** (failures - 1) * (1 + JITTER))
