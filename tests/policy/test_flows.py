"""Senders that never talk to each other, on a modelled link with a queue and a round trip."""

import math
from collections import deque

import pytest
from hypothesis import given
from hypothesis import strategies as st

from roost.model.shares import Claim
from roost.policy.shares.flows.rates import best_of, node_weights, resting_delay_s
from roost.policy.shares.flows.routes import Route
from roost.policy.shares.flows.sending import PACKET_BYTES, Signal, Transfer

TICK_S = 0.002


class Link:
    def __init__(self, bytes_per_s, base_s):
        self.bytes_per_s, self.base_s, self.free_at_s = bytes_per_s, base_s, 0.0

    def round_trip_s(self, now_s):
        return self.base_s + max(self.free_at_s - now_s, 0.0)


class Sender:
    """With TCP's average of the round trips, and its slow start."""

    def __init__(self, link, claim, now_s):
        self.link, self.transfer, self.flying = link, Transfer(claim), deque()
        self.average_s = self.least_s = link.round_trip_s(now_s)
        self.acked, self.waiting, self.history = 0, 0, deque([(now_s - TICK_S, 0)], 20)
        self.subflow = self.transfer.open(0, Route(), self.signal(now_s), now_s)

    def signal(self, now_s):
        while self.flying and self.flying[0][0] <= now_s:
            _, size_bytes, trip_s = self.flying.popleft()
            self.acked, self.waiting = self.acked + size_bytes, self.waiting - size_bytes
            kept = (7 / 8) ** math.ceil(size_bytes / (2 * PACKET_BYTES))
            self.average_s = trip_s + (self.average_s - trip_s) * kept
            self.least_s = min(self.least_s, trip_s)
        delivery = (self.acked - self.history[0][1]) / (now_s - self.history[0][0])
        self.history.append((now_s, self.acked))
        return Signal(self.average_s, self.least_s, self.waiting, self.acked, 0, 0, delivery)

    def send(self, now_s):
        size_bytes = self.transfer.allowance(self.subflow, self.signal(now_s), now_s)
        burst_bytes = self.transfer.burst_bytes_per_s(self.subflow) * TICK_S
        size_bytes = int(min(size_bytes, max(burst_bytes, 4 * PACKET_BYTES)))
        if size_bytes:
            link = self.link
            self.transfer.wrote(self.subflow, size_bytes)
            # What is written in a tick leaves in the course of it.
            link.free_at_s = max(link.free_at_s, now_s - TICK_S) + size_bytes / link.bytes_per_s
            trip_s = link.round_trip_s(now_s)
            self.flying.append((now_s + trip_s, size_bytes, trip_s))
            self.waiting += size_bytes


def share(link, claims, settle_s=4.0, measure_s=2.0):
    """Rates as parts of the link, and the mean queueing delay. Senders arrive 0.2 s apart."""
    senders, before, queues_s = [], None, []
    for tick in range(round((settle_s + measure_s) / TICK_S)):
        now_s = tick * TICK_S
        if len(senders) < len(claims) and now_s >= 0.2 * len(senders):
            senders.append(Sender(link, claims[len(senders)], now_s))
        for sender in senders[tick % len(senders) :] + senders[: tick % len(senders)]:
            sender.send(now_s)
        if now_s >= settle_s:
            before = before or [sender.acked for sender in senders]
            queues_s.append(link.round_trip_s(now_s) - link.base_s)
    moved = [sender.acked - start for sender, start in zip(senders, before, strict=True)]
    return [each / measure_s / link.bytes_per_s for each in moved], sum(queues_s) / len(queues_s)


@pytest.mark.parametrize(
    ("bytes_per_s", "base_s"), [(1.25e6, 0.0002), (12.5e6, 0.0002), (125e6, 0.0002), (5e6, 0.03)]
)
def test_rates_follow_weights_on_a_link_of_unknown_speed(bytes_per_s, base_s):
    parts, queue_s = share(Link(bytes_per_s, base_s), [Claim(weight=w) for w in (1, 2, 3)])
    assert parts == pytest.approx([1 / 6, 2 / 6, 3 / 6], rel=0.2 if bytes_per_s > 1e8 else 0.15)
    assert sum(parts) > 0.9
    assert queue_s < 0.03


@pytest.mark.parametrize(("bytes_per_s", "base_s"), [(1.25e5, 0.001), (1e9, 0.0002), (5e7, 0.05)])
def test_a_lone_sender_fills_its_link(bytes_per_s, base_s):
    (part,), _ = share(Link(bytes_per_s, base_s), [Claim()], settle_s=2.0)
    assert part > 0.9


def test_a_minimum_holds_and_the_rest_is_shared_by_weight():
    claims = [Claim(weight=2), Claim(weight=3), Claim(min_bytes_per_s=2.5e6)]
    parts, _ = share(Link(5e6, 0.0002), claims)
    assert parts == pytest.approx([0.2, 0.3, 0.5], rel=0.1)
    assert parts[2] >= 0.5


def test_minimums_that_do_not_fit_neither_starve_the_others_nor_fill_the_queue():
    claims = [Claim(), Claim(min_bytes_per_s=4e6), Claim(min_bytes_per_s=4e6)]
    parts, queue_s = share(Link(5e6, 0.0002), claims, settle_s=2.0)
    assert parts[0] > 0.002
    assert min(parts[1:]) > 0.4
    assert queue_s < 0.2


@given(st.floats(1e2, 1e11))
def test_each_level_has_a_delay_of_its_own(level):
    assert resting_delay_s(2 * level) < resting_delay_s(level)


def test_more_flows_gain_a_tenant_nothing_and_a_lone_flow_keeps_its_class():
    assert node_weights([]) == []
    assert node_weights([Claim(weight=3)]) == [3]
    assert node_weights([Claim("a"), Claim("a"), Claim("b", 2)]) == [0.5, 0.5, 2]
    assert node_weights([Claim("a", weight=3), Claim("b")]) == [2, 2]


def test_a_shared_transfer_has_the_most_weight_and_the_highest_minimum():
    claims = [Claim("a", min_bytes_per_s=5), Claim("b", weight=2)]
    assert best_of(claims) == Claim("b", weight=2, min_bytes_per_s=5)
