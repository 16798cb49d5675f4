"""Which calls a node pauses, or kills, when they take more memory than they were charged.

A call within its charge has been promised that memory, and is left alone. Of the others the oldest
that is still growing goes first, since several that grew together could each lack the room to end.
"""

from collections.abc import Sequence
from typing import NamedTuple

from roost.model.limits import MB

# Calls grow side by side until they have taken this part of the room that was not expected to go.
THREAT_FRACTION = 0.25
# A call can grow in steps. Until one has ended, the calls of a function leave the oldest this much.
FIRST_CALL_FRACTION = 2 / 3
# Calls that would be paused go on while together they are less than this part over their charges.
SMALL_OVERRUNS_FRACTION = 1 / 32
# Waiting for less than this part of the budget, or killing for it, would not help.
NOTABLE_FRACTION = 1 / 16
# A call is killed only this far past the budget: a kill loses work, and pausing takes a moment.
KILL_FRACTION, LEAST_KILL_MARGIN_BYTES = 1.15, 128 * MB
# A call that has done nothing for this long may be waiting for a paused one, as for its lock.
# Then no more room is kept for it; and after the second time nobody waits for its end.
STALLED_S, DEADLOCKED_S = 5.0, 300.0


class Use(NamedTuple):
    """The memory of one busy worker and its descendants."""

    worker: int
    used_bytes: int
    charged_bytes: int
    # What the call is expected to take: its charge or, once it is past that, its `memory_mb` or
    # what a call like it has just taken.
    expected_bytes: int
    is_growing: bool
    began_s: float = 0.0
    # How long it has run without using a CPU, a disk or the network.
    stalled_s: float = 0.0
    # When its present growth was first paused. It waits for no call that began later.
    paused_at_s: float = float("inf")
    function: str = ""
    may_pause: bool = True
    may_kill: bool = True
    # False for one that waits for calls of its own, or stays for as long as a program runs.
    will_end: bool = True

    @property
    def is_outgrowing(self) -> bool:
        return self.is_growing and self.used_bytes > self.charged_bytes

    @property
    def wanted_bytes(self) -> int:
        """What to keep from new calls for a call that is outgrowing its charge."""
        beyond_bytes = self.used_bytes - self.charged_bytes
        return max(self.expected_bytes, self.used_bytes + beyond_bytes // 2)


class Relief(NamedTuple):
    paused: frozenset[int] = frozenset()
    # This much of the idle workers' memory must be freed at once.
    short_bytes: int = 0
    victim: int | None = None


def relieve(budget_bytes: int, fixed_bytes: int, idle_bytes: int, uses: Sequence[Use]) -> Relief:
    """Choose what to pause, evict or kill. `uses` are oldest first.

    `fixed_bytes` cannot be freed, and `idle_bytes` soon can.
    """
    growing = [use for use in uses if use.is_outgrowing]
    if not growing:
        return Relief()
    total_bytes = fixed_bytes + idle_bytes + sum(use.used_bytes for use in uses)
    if total_bytes > budget_bytes and idle_bytes:
        paused = frozenset(use.worker for use in growing if use.may_pause)
        return Relief(paused, total_bytes - budget_bytes)
    paused = _to_pause(budget_bytes, fixed_bytes, uses)
    if total_bytes <= max(KILL_FRACTION * budget_bytes, budget_bytes + LEAST_KILL_MARGIN_BYTES):
        return Relief(paused)
    culprits = [
        use
        for use in growing
        if use.may_kill and use.worker not in paused
        if use.used_bytes >= NOTABLE_FRACTION * budget_bytes
    ]
    victim = max(culprits, key=lambda use: use.used_bytes, default=None)
    return Relief(paused, victim=victim and victim.worker)


def _to_pause(budget_bytes: int, fixed_bytes: int, uses: Sequence[Use]) -> frozenset[int]:
    """Hand out the free room by age. A call for which none is left waits, if that can help."""
    left_bytes = budget_bytes - fixed_bytes
    for use in uses:
        left_bytes -= max(use.used_bytes, use.charged_bytes if use.is_growing else 0)
    surprise_bytes = sum(max(0, use.used_bytes - use.expected_bytes) for use in uses)
    is_threatened = surprise_bytes > THREAT_FRACTION * (left_bytes + surprise_bytes)
    # A pause holds up its function's queue too, which small overruns are not worth.
    allowance_bytes = min(left_bytes, SMALL_OVERRUNS_FRACTION * budget_bytes)
    paused: set[int] = set()
    # The calls that are sure to keep running.
    running = [use for use in uses if not (use.is_outgrowing and use.may_pause)]
    # By function: what its younger calls leave for the next step of its oldest.
    kept_bytes: dict[str, float] = {}
    for use in uses:
        beyond_bytes = use.used_bytes - use.expected_bytes
        if not use.is_outgrowing:
            if use.used_bytes > use.charged_bytes and use.stalled_s < STALLED_S:
                # It may grow again.
                left_bytes -= (reserved_bytes := max(-beyond_bytes, beyond_bytes // 2))
                if is_threatened and beyond_bytes > 0:
                    step_bytes = FIRST_CALL_FRACTION * budget_bytes - use.used_bytes
                    kept_bytes.setdefault(use.function, step_bytes - reserved_bytes)
            continue
        lacks_room = left_bytes <= max(0, -beyond_bytes, kept_bytes.get(use.function, 0))
        if lacks_room and use.may_pause:
            allowance_bytes -= use.used_bytes - use.charged_bytes
        must_wait = lacks_room and use.may_pause and allowance_bytes < 0
        if must_wait and _has_reason_to_wait(use, running, budget_bytes):
            paused.add(use.worker)
            left_bytes = min(0, left_bytes)
            continue
        if use.may_pause:
            running.append(use)
        if beyond_bytes < 0:
            left_bytes += beyond_bytes
        elif is_threatened:
            # Nothing says where it will stop.
            left_bytes = min(0, left_bytes)
    return frozenset(paused)


def _has_reason_to_wait(use: Use, running: Sequence[Use], budget_bytes: int) -> bool:
    """Whether calls that do not wait for this one will free enough by ending, or need the room."""
    awaited = [
        other
        for other in running
        if other.will_end and other.began_s < use.paused_at_s and other.stalled_s < DEADLOCKED_S
    ]
    held_bytes = sum(other.used_bytes for other in awaited)
    return held_bytes >= NOTABLE_FRACTION * budget_bytes or any(
        other.is_outgrowing for other in awaited
    )
