"""How many bytes a transfer may hand to each of its connections, and when.

The law's rate is held through a window: no more is unacknowledged than the rate carries in a round
trip at its resting delay. Acknowledgements then slow a sender at once when another arrives, long
before the law has moved, and the queue can never be longer than the windows. Bytes that a minimum
rate is owed go out beside the window.
"""

import math
from collections.abc import Hashable
from typing import NamedTuple

from roost.model.limits import MB
from roost.model.shares import Claim
from roost.policy.shares.flows.rates import (
    FREE_DELAY_S,
    LEAST_BYTES_PER_S,
    LOSS_DELAY_S,
    next_rates,
    resting_delay_s,
)
from roost.policy.shares.flows.routes import FIRST_WINDOW_BYTES, Route

PACKET_BYTES = 1448
SHORTEST_WAIT_S, LONGEST_WAIT_S = 0.002, 0.02
MOST_FREE_WINDOW_BYTES = 16 * MB
# Pacing begins when a queue this long has stood for a while. A busy receiver causes brief ones.
FIRST_QUEUE_S, FIRST_QUEUE_FOR_S = 0.003, 0.02
# The window sets the rate, and this bound on it only keeps bursts apart.
HEADROOM = 1.3
# A minimum is also owed for the round trips of connecting and of the last bytes.
HEAD_START_TRIPS = 3
MINIMUM_MARGIN = 1.02
# What it is owed goes out at up to this many times its rate.
CATCH_UP = 2.0
# Minimums that do not fit give way at this queueing delay, and are owed for no longer than that.
MOST_DELAY_S = 0.1
MOST_OWED_S = 0.25
# What is written at a time during a pause, to have round trips to measure.
PROBE_BYTES = 64
# A connection that has had nothing acknowledged for this long is left out of its flow's rate.
STALLED_S = 1.0
# Loss is of recent packets and these, so that one among the first few does not stop a flow.
_LOSS_MEMORY_S, _FEW_PACKETS = 0.25, 200
_POLL_MEMORY_S = 0.2


class Signal(NamedTuple):
    """What the kernel knows of one connection. The counts are cumulative."""

    round_trip_s: float
    least_round_trip_s: float
    # Written and not yet acknowledged.
    waiting_bytes: int
    acked_bytes: int
    sent_packets: int
    resent_packets: int
    delivery_bytes_per_s: float


class Subflow:
    """A transfer's part on one path."""

    def __init__(self, route: Route, signal: Signal, now_s: float) -> None:
        self.route = route
        # None while it is not paced.
        self.rate: float | None = None
        self.delay_s = self.round_trip_s = 0.0
        self.signal = signal
        self.heard_s = self.polled_s = self.congested_s = self.unqueued_s = now_s
        self.wrote_s = -math.inf
        self.poll_every_s = SHORTEST_WAIT_S
        self.tokens_bytes = math.inf
        self.sending = True
        self._first_acked_bytes = signal.acked_bytes
        self._sent = self._resent = 0.0

    @property
    def acked_bytes(self) -> int:
        return self.signal.acked_bytes - self._first_acked_bytes

    @property
    def wait_s(self) -> float:
        """How long to wait before asking for an allowance again."""
        if self.rate is None:
            return SHORTEST_WAIT_S / 2 if self.polled_s - self.heard_s < 0.1 else LONGEST_WAIT_S
        if self.polled_s < self.route.paused_until_s:
            return SHORTEST_WAIT_S
        return min(max(2 * PACKET_BYTES / self.rate, SHORTEST_WAIT_S), LONGEST_WAIT_S)

    def free_room(self) -> int:
        if self.delay_s >= FIRST_QUEUE_S:
            carried_bytes = self.signal.delivery_bytes_per_s * (
                self.route.base_s + FIRST_QUEUE_FOR_S
            )
            return max(int(carried_bytes) + 2 * PACKET_BYTES - self.signal.waiting_bytes, 0)
        reached_bytes = min(FIRST_WINDOW_BYTES + self.acked_bytes, MOST_FREE_WINDOW_BYTES)
        self.route.free_window_bytes = max(self.route.free_window_bytes, reached_bytes)
        return max(self.route.free_window_bytes - self.signal.waiting_bytes, 0)

    def observe(self, signal: Signal, now_s: float) -> float:
        """Take in the kernel's latest figures, and return the time since the last ones."""
        before, self.signal = self.signal, signal
        dt_s, self.polled_s = now_s - self.polled_s, now_s
        # Weighted by time, so that the window covers the stalls of a sender on a busy machine.
        stall_s = min(dt_s, MOST_DELAY_S)
        self.poll_every_s += (stall_s - self.poll_every_s) * stall_s / _POLL_MEMORY_S
        if signal.acked_bytes > before.acked_bytes or not before.waiting_bytes:
            self.heard_s = now_s
        # The kernel's own least is of minutes, so it counts only when it is news.
        is_news = signal is before or signal.least_round_trip_s < before.least_round_trip_s
        self.route.note(signal.least_round_trip_s if is_news else signal.round_trip_s, now_s)
        kept = math.exp(-dt_s / _LOSS_MEMORY_S)
        self._sent = self._sent * kept + max(signal.sent_packets - before.sent_packets, 0)
        self._resent = self._resent * kept + max(signal.resent_packets - before.resent_packets, 0)
        self.round_trip_s = signal.round_trip_s
        if not signal.waiting_bytes:
            # The kernel's average is slow to forget, and the last write took no longer than this.
            self.round_trip_s = min(self.round_trip_s, now_s - self.wrote_s)
        loss = self._resent / (self._sent + _FEW_PACKETS)
        self.delay_s = max(self.round_trip_s - self.route.floor_s, 0.0) + loss * LOSS_DELAY_S
        if self.delay_s > FREE_DELAY_S:
            self.congested_s = now_s
        if self.delay_s < FIRST_QUEUE_S:
            self.unqueued_s = now_s
        return dt_s


class Transfer:
    """Controls one transfer's rate on all its paths. Its owner keeps `weight` up to date."""

    def __init__(self, claim: Claim) -> None:
        self.claim = claim
        self.weight = claim.tenant_weight * claim.weight
        self.subflows: dict[Hashable, Subflow] = {}
        self._owed_bytes = 0.0
        self._owed_at_s: float | None = None
        self._stepped_s = -math.inf
        self._acked_bytes = 0

    def open(self, key: Hashable, route: Route, signal: Signal, now_s: float) -> Subflow:
        """Begin or go on sending on the connection `key`. Clear `sending` when that ends."""
        if self._owed_at_s is None:
            self._owed_at_s = self._stepped_s = now_s
            self._owed_bytes = self.claim.min_bytes_per_s * HEAD_START_TRIPS * signal.round_trip_s
        if (subflow := self.subflows.get(key)) is None:
            subflow = self.subflows[key] = Subflow(route, signal, now_s)
            if route.level is not None:
                subflow.rate = self._first_rate(route.level * self.weight)
        subflow.sending, subflow.polled_s = True, now_s
        subflow.observe(signal, now_s)
        return subflow

    def allowance(self, subflow: Subflow, signal: Signal, now_s: float) -> int:
        """The bytes that may be written now. Tell `wrote` how many were."""
        dt_s = subflow.observe(signal, now_s)
        self._accrue(now_s)
        if subflow.rate is None:
            if now_s - subflow.unqueued_s < FIRST_QUEUE_FOR_S:
                return subflow.free_room()
            subflow.rate = self._first_rate(signal.delivery_bytes_per_s)
        paced = {
            each: each.rate
            for each in self.subflows.values()
            if each.rate
            and (each is subflow or (each.sending and now_s - each.heard_s < STALLED_S))
        }
        rate, total = paced[subflow], sum(paced.values())
        owed_bytes = self._minimum_room(subflow, rate / total)
        if subflow.route.pauses(subflow.round_trip_s, now_s):
            return int(max(owed_bytes, PROBE_BYTES))
        room_bytes = max(self._window_room(subflow, rate, total, dt_s), owed_bytes)
        if now_s - self._stepped_s >= 2 * SHORTEST_WAIT_S:
            self._step(paced, now_s)
        return int(room_bytes) if room_bytes >= PACKET_BYTES else 0

    def wrote(self, subflow: Subflow, size_bytes: int) -> None:
        subflow.wrote_s = subflow.polled_s
        subflow.tokens_bytes = max(subflow.tokens_bytes - size_bytes, 0.0)
        self._owed_bytes = max(self._owed_bytes - size_bytes, 0.0)

    def burst_bytes_per_s(self, subflow: Subflow) -> float:
        """How fast the kernel should send what has been written."""
        return (subflow.rate or math.inf) * (CATCH_UP if self.claim.min_bytes_per_s else HEADROOM)

    def _first_rate(self, learned: float) -> float:
        return max(learned, self.claim.min_bytes_per_s / len(self.subflows), LEAST_BYTES_PER_S)

    def _accrue(self, now_s: float) -> None:
        assert self._owed_at_s is not None
        minimum = self.claim.min_bytes_per_s * MINIMUM_MARGIN
        owed_bytes = self._owed_bytes + minimum * (now_s - self._owed_at_s)
        most_bytes = max(minimum * MOST_OWED_S, 2 * PACKET_BYTES)
        self._owed_bytes, self._owed_at_s = min(owed_bytes, most_bytes), now_s

    def _window_room(self, subflow: Subflow, rate: float, total: float, dt_s: float) -> float:
        # On average, acknowledged bytes are replaced half a poll late and half a packet short.
        trip_s = subflow.route.floor_s + subflow.poll_every_s / 2
        window_bytes = rate * (trip_s + resting_delay_s(total / self.weight))
        window_bytes = max(window_bytes + PACKET_BYTES / 2, 2 * PACKET_BYTES)
        # Little is saved up, since a shallow buffer would drop the burst.
        most_bytes = HEADROOM * rate * max(dt_s, subflow.poll_every_s) + 2 * PACKET_BYTES
        subflow.tokens_bytes = min(subflow.tokens_bytes + HEADROOM * rate * dt_s, most_bytes)
        return min(window_bytes - subflow.signal.waiting_bytes, subflow.tokens_bytes)

    def _minimum_room(self, subflow: Subflow, part: float) -> float:
        most_bytes = self.claim.min_bytes_per_s * part * (subflow.route.floor_s + MOST_DELAY_S)
        return min(self._owed_bytes * part, most_bytes - subflow.signal.waiting_bytes)

    def _step(self, paced: dict[Subflow, float], now_s: float) -> None:
        dt_s, self._stepped_s = now_s - self._stepped_s, now_s
        acked_bytes = sum(each.acked_bytes for each in self.subflows.values())
        achieved, self._acked_bytes = (acked_bytes - self._acked_bytes) / dt_s, acked_bytes
        minimum = self.claim.min_bytes_per_s
        rates = next_rates(
            list(paced.values()),
            [each.delay_s for each in paced],
            weight=self.weight,
            minimum=minimum,
            # A rate that the ends cannot use says nothing about the path.
            maximum=max(sum(paced.values()), 3 * achieved, minimum),
            round_trip_s=max(each.signal.round_trip_s + each.poll_every_s for each in paced),
            clear_s=now_s - min(each.congested_s for each in paced),
            dt_s=dt_s,
        )
        for each, rate in zip(paced, rates, strict=True):
            each.rate = rate
            # What a minimum holds up is not what a weight would get.
            if sum(rates) > HEADROOM * minimum:
                each.route.level = rate / self.weight
