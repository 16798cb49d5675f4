"""What a sender remembers of a route: its round trip without a queue, and the rate it gave.

Now and then senders pause, by the time of day, so that those whose clocks agree let the queue drain
together. That shows the base to one that arrived when there was a queue, and took it for the base.
A queue that does not drain is that of other programs' TCP, which yields only to loss. Senders then
measure their delay from somewhat above it, or they would be left with nothing.
"""

import math

from roost.model.limits import KB
from roost.policy.shares.flows.rates import FREE_DELAY_S

# A route that has never shown a queue is not paced. Its window starts here and doubles.
FIRST_WINDOW_BYTES = 64 * KB
# The least round trip is forgotten after one to two of these, as the route may have changed.
BASE_PERIOD_S = 30.0
PAUSE_EVERY_S, LONGEST_PAUSE_S = 2.0, 0.08
# A newcomer also pauses alone. The more than its share it has taken, the more of the queue goes.
EARLY_PAUSES_S = (0.2, 0.5, 1.0)
# Senders add to a foreign queue until it is this much longer, for up to a third of the link.
CONTEST = 1.5
_LEAST_FOREIGN_S = 2 * FREE_DELAY_S
# A pause that would begin later than this after the others' is left out.
_LATE_S = 0.025
# A base this short hides no queue that matters.
_SURE_BASE_S = 0.0005


class Route:
    def __init__(self, epoch_s: float = 0.0) -> None:
        """`epoch_s` added to a `now_s` gives the time of day."""
        # The rate for each unit of weight. None until the route has shown a queue.
        self.level: float | None = None
        # Until then, the window that transfers have reached.
        self.free_window_bytes = FIRST_WINDOW_BYTES
        self.paused_until_s = -math.inf
        self._least_s = [math.inf, math.inf]
        self._period_ends_s = self._turn = -math.inf
        self._epoch_s = epoch_s
        self._early_s: list[float] | None = None
        # The queue that each of the last two common pauses left. One could be chance.
        self._foreign_s = [0.0, 0.0]
        # The common pause that is being judged: the queue before it, the least since, and its end.
        self._trial: tuple[float, float, float] | None = None

    @property
    def base_s(self) -> float:
        """The route's round-trip time without a queue."""
        return min(self._least_s)

    @property
    def floor_s(self) -> float:
        """The round trip from which delay is measured."""
        return self.base_s + CONTEST * min(self._foreign_s)

    def note(self, round_trip_s: float, now_s: float) -> None:
        if now_s >= self._period_ends_s:
            self._least_s = [self._least_s[1], math.inf]
            self._period_ends_s = now_s + BASE_PERIOD_S
        self._least_s[1] = min(self._least_s[1], round_trip_s)

    def pauses(self, round_trip_s: float, now_s: float) -> bool:
        queue_s = round_trip_s - self.base_s
        self._judge(queue_s, now_s)
        if self._early_s is None:
            self._early_s = [now_s + after_s for after_s in EARLY_PAUSES_S]
        is_early = bool(self._early_s) and now_s >= self._early_s[0]
        self._early_s = [at_s for at_s in self._early_s if at_s > now_s]
        turn, late_s = divmod(now_s + self._epoch_s, PAUSE_EVERY_S)
        is_common, self._turn = turn != self._turn and late_s < _LATE_S, turn
        if queue_s > FREE_DELAY_S and (is_common or (is_early and self.base_s > _SURE_BASE_S)):
            self.paused_until_s = now_s + min(2.5 * round_trip_s, 6 * queue_s, LONGEST_PAUSE_S)
            if is_common:
                self._trial = queue_s, queue_s, self.paused_until_s + round_trip_s
        return now_s < self.paused_until_s

    def _judge(self, queue_s: float, now_s: float) -> None:
        if queue_s < min(self._foreign_s) / 4:
            self._foreign_s = [0.0, 0.0]
        if self._trial is None:
            return
        before_s, least_s, ends_s = self._trial
        if now_s < ends_s:
            self._trial = before_s, min(least_s, queue_s), ends_s
            return
        # If the transfer ended first, nothing was learned.
        if now_s < ends_s + LONGEST_PAUSE_S:
            stood = least_s > max(before_s / 3, _LEAST_FOREIGN_S)
            self._foreign_s = [self._foreign_s[1], least_s if stood else 0.0]
        self._trial = None
