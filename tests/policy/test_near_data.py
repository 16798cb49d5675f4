"""Calls go to their large values, wait for them or overtake, as worked out by hand.

Unless a test says otherwise, calls take 1 s of CPU, nodes have one core and so two slots, and links
carry 125 MB/s.
"""

import heapq
import math
from collections import Counter
from dataclasses import dataclass, replace
from random import Random

import pytest

from roost.policy.nodes.near_data import LOOKED_AT_CALLS, OVERTAKEN_S, looked_at
from roost.policy.nodes.place import limit_of, place
from roost.policy.nodes.request import Value
from roost.policy.nodes.scoring import Happiness, parse_policy
from roost.policy.nodes.turns import Turns

LINK_BYTES_PER_S = 125e6


def value(transfer_s, *holders):
    return Value(round(transfer_s * LINK_BYTES_PER_S), dict.fromkeys(holders, -math.inf))


@dataclass(eq=False)
class Call:
    values: list
    node: str | None = None
    moved_s: float = 0.0


class Cluster:
    """One lane, driven as the dispatcher does. A call runs once its values have arrived."""

    def __init__(self, make, names="ab", policy="happiness", **figures):
        self.make, self.request = make, make.request(**{"run_s": 1.0} | figures)
        self.nodes = {name: make.node(name) for name in names}
        self.turns = Turns(parse_policy(policy), Random(0), values_of=lambda call: call.values)
        self.lane = self.turns.lane(self.request.kind, 0, 0.0)
        self.now_s, self.ends = 0.0, []

    def fill(self, name, calls=2):
        """With calls that began at 0 s, and never end."""
        self.lane.running += calls
        return self.make.running(self.nodes[name], *(replace(self.request) for _ in range(calls)))

    def queue(self, *values, count=1):
        self.lane.calls += (calls := [Call(list(values)) for _ in range(count)])
        return calls[0]

    def at(self, now_s):
        """Returns the calls that start then."""
        self.now_s, started = now_s, []
        while self.ends and self.ends[0][0] <= now_s:
            _, worker, name = heapq.heappop(self.ends)
            self.nodes[name].release(worker)
            self.lane.running -= 1
        for node in self.nodes.values():
            node.heard_at_s = now_s
        for grant in self.turns.grants(list(self.nodes.values()), self._predict, now_s):
            started.append(call := self.lane.calls.popleft())
            assert list(grant.request.values) == call.values
            self._start(call, grant)
        return started

    def _predict(self, lane):
        return replace(self.request, values=lane.calls[0].values)

    def _start(self, call, grant):
        name = call.node = grant.node.info.name
        missing = [each for each in call.values if name not in each.holders]
        call.moved_s = sum(each.size_bytes for each in missing) / LINK_BYTES_PER_S
        for each in missing:
            each.holders[name] = self.now_s + call.moved_s
        begins_s = max([self.now_s, *(each.holders[name] for each in call.values)])
        worker = grant.room.worker.id if grant.room.worker else next(self.make.ids)
        grant.node.occupy(worker, grant.request, 1, self.now_s)
        grant.node.started(worker)
        self.lane.running += 1
        heapq.heappush(self.ends, (begins_s + self.request.run_s, worker, name))


def test_the_score_prices_only_the_missing_bytes(make):
    nodes = [make.node(name) for name in "abc"]
    request = make.request(run_s=2.0, values=[value(4, "a", "b"), value(2, "a")])
    placement, chosen = place(Happiness(), nodes, request, 0.0, Random(0))
    assert chosen[0] == 0
    assert [each.terms.get("transfer") for each in placement.candidates] == pytest.approx(
        [None, -math.log(1 + 2 / 2), -math.log(1 + 6 / 2)]
    )


def test_a_value_that_no_node_holds_goes_over_the_fastest_link(make):
    nodes = [make.node(name) for name in "abc"]
    nodes[1].net_bytes_per_s *= 10
    assert place(Happiness(), nodes, make.request(values=[value(1)]), 0.0, Random(0)).chosen[0] == 1


@pytest.mark.parametrize(
    ("transfer_s", "running", "queued", "expected"),
    [
        (0.01, 0, 1, "a"),
        # Sharing a core halves two calls' speed: 2 ln 2 = ln(1 + 3).
        (2.9, 1, 1, "b"),
        (3.1, 1, 1, "a"),
        # The holder is full for another 0.5 s.
        (0.4, 2, 1, "b"),
        (0.6, 2, 1, None),
        # The last call would wait 0.5 s + (queued − 1) × 1 s.
        (10, 2, 10, None),
        (10, 2, 11, "b"),
        (1000, 2, 1000, None),
        (1000, 2, 1001, "b"),
    ],
)
def test_data_moves_only_when_that_is_sooner(make, transfer_s, running, queued, expected):
    cluster = Cluster(make)
    cluster.fill("a", running)
    first = cluster.queue(value(transfer_s, "a"), count=queued)
    cluster.at(0.5)
    assert first.node == expected


@pytest.mark.parametrize(("queued", "expected"), [(19, None), (21, "c")])
def test_two_holders_halve_the_wait(make, queued, expected):
    cluster = Cluster(make, "abc")
    cluster.fill("a"), cluster.fill("b")
    first = cluster.queue(value(10, "a", "b"), count=queued)
    cluster.at(0.5)
    assert first.node == expected


def test_a_wait_gives_both_times(make):
    cluster = Cluster(make)
    cluster.fill("a")
    cluster.queue(value(10, "a"), value(1))
    assert cluster.at(0.5) == []
    assert limit_of(cluster.lane.held) == "data"
    assert [(each.node, each.limit) for each in cluster.lane.held.candidates] == [
        ("b", "data"),
        ("a", "cpu"),
    ]
    reason = cluster.lane.held.candidates[0].reason
    assert reason == "moving its data would take 11 s, and waiting for a 1.5 s"


def test_a_call_waits_for_its_functions_one_worker_on_the_holder(make):
    cluster = Cluster(make)
    cluster.request.kind = cluster.request.kind._replace(max_workers=2)
    cluster.turns.lanes.clear()
    cluster.lane = cluster.turns.lane(cluster.request.kind, 0, 0.0)
    cluster.fill("a", 1)
    make.idle(cluster.nodes["b"], replace(cluster.request))
    cluster.queue(value(10, "a"))
    assert cluster.at(0.5) == []


@pytest.mark.parametrize("why", ["draining", "parents", "baseline"])
def test_no_call_waits_where_room_may_never_come(make, why):
    cluster = Cluster(make, policy="fewest-in-flight" if why == "baseline" else "happiness")
    holder = cluster.nodes["a"]
    holder.info = replace(holder.info, max_workers=2)
    holder.draining = why == "draining"
    for worker in cluster.fill("a"):
        holder.workers[worker].has_children = why == "parents"
    cluster.queue(value(10, "a"))
    assert [call.node for call in cluster.at(0.5)] == ["b"]


def test_a_call_whose_holder_stays_full_moves_after_the_time_that_moving_takes(make):
    cluster = Cluster(make)
    workers = cluster.fill("a")
    call = cluster.queue(value(5, "a"))
    for now_s in range(6):
        assert call.node is None
        # Others keep taking the room, so it always seems about to come.
        for worker in workers:
            cluster.nodes["a"].workers[worker].since_s = now_s
        cluster.at(now_s)
    assert call.node == "b"


def test_a_burst_does_not_send_a_second_copy_while_the_first_is_on_its_way(make):
    cluster = Cluster(make)
    cluster.queue(value(10), count=6)
    started = [call for tenth in range(200) for call in cluster.at(tenth / 10)]
    assert len(started) == 6
    assert sum(call.moved_s for call in started) == 10


@pytest.mark.parametrize("ahead", [1, LOOKED_AT_CALLS, 500])
def test_a_waiting_call_does_not_block_one_whose_data_is_on_an_idle_node(make, ahead):
    cluster = Cluster(make)
    cluster.fill("a")
    cluster.queue(value(1000, "a"), count=ahead)
    waiting = list(cluster.lane.calls)
    last = cluster.queue(value(1000, "b"))
    assert cluster.at(0.5) == [last]
    assert (last.node, list(cluster.lane.calls)) == ("b", waiting)


def test_a_waiting_call_does_not_block_one_without_large_values(make):
    cluster = Cluster(make)
    cluster.fill("a")
    cluster.queue(value(10, "a"))
    plain = cluster.queue()
    assert cluster.at(0.5) == [plain]


def test_a_node_runs_the_calls_of_its_own_data_before_it_takes_anothers(make):
    cluster = Cluster(make)
    cluster.fill("a")
    first = cluster.queue(value(0.1, "a"))
    own = cluster.queue(value(0.1, "b"))
    assert cluster.at(0.5) == [own, first]


def test_a_call_is_not_overtaken_for_ever(make):
    cluster = Cluster(make)
    cluster.fill("a")
    first = cluster.queue(value(4, "a"))
    cluster.queue(value(4, "b"), count=100)
    now_s = 0
    while first not in cluster.at(now_s):
        now_s += 1
    assert now_s == OVERTAKEN_S + 4 + 2 * 1


@pytest.mark.parametrize("seed", range(5))
def test_a_large_cluster_finds_the_one_holder(make, seed):
    nodes = [make.node(f"n{number}") for number in range(400)]
    for node in nodes[:50]:
        make.idle(node, make.request())
    request = make.request(values=[value(10, "n321")])
    assert place(Happiness(), nodes, request, 0.0, Random(seed)).chosen[0] == 321


@pytest.mark.parametrize("backlog", [1, 2, 33, 34, 65, 66, 10_000])
def test_the_calls_that_are_looked_at_stand_for_all_behind_the_first(backlog):
    places = [place for place, _ in looked_at(backlog)]
    assert places == sorted(set(places)) and set(places) <= set(range(1, backlog))
    assert len(places) <= 2 * LOOKED_AT_CALLS
    assert sum(weight for _, weight in looked_at(backlog)) == pytest.approx(backlog - 1)


def drain(cluster, step_s):
    started = []
    while cluster.lane.calls:
        started += cluster.at(cluster.now_s + step_s)
        assert cluster.now_s < 10_000
    return started


@pytest.mark.parametrize("seed", range(20))
def test_a_long_map_over_one_value_spreads_with_one_copy_a_node(make, seed):
    rng = Random(seed)
    names, transfer_s = "abcde"[: rng.randint(2, 5)], rng.choice((0.01, 0.5, 5))
    cluster = Cluster(make, names)
    cluster.queue(value(transfer_s, "a"), count=150)
    started = drain(cluster, 0.25)
    assert sum(call.moved_s > 0 for call in started) == len(names) - 1
    assert min(Counter(call.node for call in started).values()) > 150 / len(names) / 2


@pytest.mark.parametrize("seed", range(20))
def test_a_stage_whose_inputs_are_spread_moves_under_a_tenth_of_round_robins_bytes(make, seed):
    def moved_s(policy):
        rng = Random(seed)
        cluster = Cluster(make, "abc", policy, run_s=0.02)
        holders = list("abc" * 30)
        if seed % 2:
            holders.sort()
        else:
            rng.shuffle(holders)
        for holder in holders:
            cluster.queue(value(0.16, holder))
        return sum(call.moved_s for call in drain(cluster, 0.005))

    assert moved_s("happiness") < moved_s("round-robin") / 10


@pytest.mark.parametrize("seed", range(50))
def test_every_call_starts_once_wherever_its_data_is_said_to_be(make, seed):
    rng = Random(seed)
    names = "abcd"[: rng.randint(2, 4)]
    cluster = Cluster(make, names, run_s=rng.choice((0.1, 1.0)), cores=rng.choice((0.0, 0.6, 1.0)))
    cluster.fill("a", rng.choice((0, 2)))
    values = [
        value(rng.choice((0.0001, 0.1, 3)), *rng.sample([*names, "gone"], rng.randint(0, 2)))
        for _ in range(12)
    ]
    calls = [cluster.queue(*rng.sample(values, rng.randint(0, 3))) for _ in range(80)]
    assert Counter(drain(cluster, 0.1)) == Counter(calls)
