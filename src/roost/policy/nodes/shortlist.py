"""Which lanes are worth a try, when so many wait that trying each would cost more than a call.

Room that has come free goes to those that have waited longest, so only they are tried, with those
that have news of their own. Now and then all are, so one that was passed over is not kept long.
"""

from collections import OrderedDict
from collections.abc import Collection
from itertools import islice
from typing import Generic

from roost.policy.nodes.turns import Lane, T

ALWAYS_ALL_UP_TO = 8
TRIED_AT_FRONT = 4
# A try takes some 25 µs, so trying all of them takes a twentieth of the time.
ALL_EVERY_S_PER_LANE = 0.0005

# The reasons for waiting that the end of another function's call can remove.
_FOR_ROOM = ("cpu", "memory", "workers", "starts", "turn", "input")


class Shortlist(Generic[T]):
    def __init__(self) -> None:
        # The lanes that have a new call, or of which a call has ended.
        self.dirty: dict[Lane[T], None] = {}
        # The lanes that lack only room, in the order of their turns.
        self._front: OrderedDict[Lane[T], None] = OrderedDict()
        # Until this time, only some lanes are tried.
        self.all_due_s = 0.0

    def to_try(self, lanes: Collection[Lane[T]], now_s: float) -> Collection[Lane[T]]:
        dirty, self.dirty = self.dirty, {}
        if len(lanes) <= ALWAYS_ALL_UP_TO:
            self.all_due_s = 0.0
            return lanes
        if now_s < self.all_due_s:
            return dict.fromkeys(islice(self._front, TRIED_AT_FRONT)) | dirty
        self.all_due_s = now_s + len(lanes) * ALL_EVERY_S_PER_LANE
        self._front.clear()
        return lanes

    def note(self, tried: Collection[Lane[T]], now_s: float) -> bool:
        """Note the outcome of trying these lanes. Returns whether others may have room too."""
        if not self.all_due_s:
            return False
        refused = False
        for lane in sorted(tried, key=lambda each: each.turn):
            held = lane.held if lane.calls and lane.held_at_s == now_s else None
            if held is None or not any(each.limit in _FOR_ROOM for each in held.candidates):
                self._front.pop(lane, None)
            elif lane.depth or lane.urgency:
                # These go before all others, whatever their turns.
                self.dirty[lane] = None
            else:
                refused = True
                self._front[lane] = None
                if lane.served_s == now_s:
                    self._front.move_to_end(lane)
        return bool(self._front) and not refused
