"""A router's signals: how congested a next hop is, from its queue, and weights that Linux takes."""

from collections.abc import Sequence

# The delay that counts as half congested.
HALF_MARK_S = 0.01
WHOLE_WEIGHT = 100


def queue_mark(backlog_bytes: int, sent_bytes_per_s: float, drops: int) -> float:
    """A hop's congestion from 0 to 1. Delay alone never gives 1, so full queues still compare."""
    if drops:
        return 1.0
    return backlog_bytes and backlog_bytes / (backlog_bytes + sent_bytes_per_s * HALF_MARK_S)


def whole_weights(parts: Sequence[float]) -> list[int]:
    """Turn fractions into the whole percentages that Linux takes, of which none may be 0."""
    return [max(round(part * WHOLE_WEIGHT), 1) for part in parts]
