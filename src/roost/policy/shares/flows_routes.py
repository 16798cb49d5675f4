"""What a sender remembers of a route: its round trip without a queue, and the rate it gave."""

import math

from roost.model.limits import KB
from roost.policy.shares.flows import FREE_DELAY_S

# A route that has never shown a queue is not paced. Its window starts here and doubles.
FIRST_WINDOW_BYTES = 64 * KB
# The least round trip is forgotten after one to two of these, as the route may have changed.
BASE_PERIOD_S = 30.0
EARLY_PAUSES_S, PAUSE_EVERY_S, LONGEST_PAUSE_S = (0.2, 0.5, 1.0), 2.0, 0.08
# A pause that would begin later than this after the others' is left out.
_LATE_S = 0.02
# A base this short hides no queue that matters.
_SURE_BASE_S = 0.0005


class Route:
    """What a sender has learned of the way to one peer. New transfers start from it."""

    def __init__(self, epoch_s: float = 0.0) -> None:
        """`epoch_s` added to a `now_s` gives the time of day."""
        # The rate for each unit of weight. None until the route has shown a queue.
        self.level: float | None = None
        # Until then, the window that transfers have reached.
        self.free_window_bytes = FIRST_WINDOW_BYTES
        self._least_s = [math.inf, math.inf]
        self._period_ends_s = -math.inf
        self._epoch_s = epoch_s
        self._first_pause_s: float | None = None
        self._early_s: tuple[float, ...] = EARLY_PAUSES_S
        self._turn = self._paused_until_s = -math.inf

    @property
    def base_s(self) -> float:
        """The round trip without a queue."""
        return min(self._least_s)

    def note(self, round_trip_s: float, now_s: float) -> None:
        if now_s >= self._period_ends_s:
            self._least_s = [self._least_s[1], math.inf]
            self._period_ends_s = now_s + BASE_PERIOD_S
        self._least_s[1] = min(self._least_s[1], round_trip_s)

    def pauses(self, round_trip_s: float, now_s: float) -> bool:
        """Now and then its senders let the queue drain, to see the base.

        One that arrived when there was a queue takes that for the base, and so takes more than its
        share. The more it has taken, the more of the queue goes in its first pauses. The later ones
        go by the time of day, so that senders whose clocks agree drain the queue together.
        """
        if self._first_pause_s is None:
            self._first_pause_s = now_s
        turn = (now_s + self._epoch_s) // PAUSE_EVERY_S
        is_early = bool(self._early_s) and now_s >= self._first_pause_s + self._early_s[0]
        if is_early or turn != self._turn:
            is_on_time = (now_s + self._epoch_s) % PAUSE_EVERY_S < _LATE_S
            is_in_doubt = self.base_s > _SURE_BASE_S
            queue_s = round_trip_s - self.base_s
            if queue_s > FREE_DELAY_S and (is_on_time or (is_early and is_in_doubt)):
                self._paused_until_s = now_s + min(2.5 * round_trip_s, 6 * queue_s, LONGEST_PAUSE_S)
            self._turn, self._early_s = turn, self._early_s[is_early:]
        return now_s < self._paused_until_s
