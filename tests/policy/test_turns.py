"""The order of placement: under any flood, every function gets its turn."""

import heapq
from itertools import pairwise
from random import Random

import pytest

from roost.policy.nodes import shortlist as line
from roost.policy.nodes.scoring import parse_policy
from roost.policy.nodes.shortlist import Shortlist
from roost.policy.nodes.turns import BATCH_S, MAX_BATCH_CALLS, Turns, waits_for_batch

TICK_S = 0.05


class Simulation:
    """Drives `Turns` as the dispatcher does, with calls that take their expected time."""

    def __init__(self, make, nodes, functions, policy="happiness", seed=0):
        self.make, self.nodes, self.functions = make, nodes, functions
        self.turns = Turns(parse_policy(policy), Random(seed))
        self.shortlist, self.tries = Shortlist(), 0
        self.now_s = 0.0
        self.ends = []
        # (when, function, how many calls)
        self.starts = []

    def request(self, name):
        return self.make.request(name, **self.functions[name])

    def top_up(self, name, backlog, depth=0):
        lane = self.turns.lane(self.request(name).kind, depth, self.now_s)
        if len(lane.calls) < backlog:
            self.shortlist.dirty[lane] = None
        lane.calls.extend(range(backlog - len(lane.calls)))

    def tick(self):
        self.now_s += TICK_S
        while self.ends and self.ends[0][0] <= self.now_s:
            _, worker, node, lane, calls = heapq.heappop(self.ends)
            node.release(worker, calls)
            self.turns.settle(lane, calls, self.now_s)
            self.shortlist.dirty[lane] = None
        for node in self.nodes:
            node.heard_at_s = self.now_s
        more = True
        while more:
            lanes = self.shortlist.to_try(self.turns.lanes.values(), self.now_s)
            self.start(lanes)
            more = self.shortlist.note(lanes, self.now_s)

    def predict(self, lane):
        self.tries += 1
        return self.request(lane.kind.function)

    def start(self, lanes):
        grants = self.turns.grants(self.nodes, self.predict, self.now_s, lanes)
        for lane, request, node, room, _, calls in grants:
            for _ in range(calls):
                lane.calls.popleft()
            lane.running += calls
            for victim in room.evict:
                node.forget(victim.id)
            worker = room.worker.id if room.worker else next(self.make.ids)
            node.occupy(worker, request, calls, self.now_s)
            node.started(worker)
            assert node.free_bytes >= 0 and len(node.workers) <= node.info.max_workers
            heapq.heappush(self.ends, (self.now_s + request.run_s, worker, node, lane, calls))
            self.starts.append((self.now_s, lane.kind.function, calls))

    def flood(self, names, duration_s):
        for _ in range(round(duration_s / TICK_S)):
            for name in names:
                self.top_up(name, 3)
            self.tick()

    def longest_gap_s(self, name):
        times = [0.0, *(at for at, function, _ in self.starts if function == name), self.now_s]
        return max(later - earlier for earlier, later in pairwise(times))


@pytest.mark.parametrize("policy", ["happiness", "round-robin"])
@pytest.mark.parametrize("seed", range(10))
def test_no_function_starves_while_all_flood(make, policy, seed):
    rng = Random(seed)
    nodes = [
        make.node(name, rng.randint(1, 2), 1000, rng.choice([1, 3, 16]))
        for name in "ab"[: rng.randint(1, 2)]
    ]
    functions = {
        f"app.f{number}": {
            "cores": rng.choice([0.01, 0.4, 1.0, 2.0]),
            "run_s": rng.choice([0.02, 0.13, 0.37, 1.0]),
            "memory_mb": rng.choice([10, 100, 400, 1000]),
        }
        for number in range(rng.randint(2, 5))
    }
    simulation = Simulation(make, nodes, functions, policy, seed)
    simulation.flood(functions, 30)
    # At worst each of the others becomes overdue, waits for a node to empty, and runs.
    gaps_s = {name: simulation.longest_gap_s(name) for name in functions}
    assert max(gaps_s.values()) < 2 + 2 * len(functions), (gaps_s, functions)


def test_small_calls_cannot_overtake_a_large_one_for_ever(make):
    functions = {
        "app.small": {"cores": 0.01, "run_s": 0.3, "memory_mb": 100},
        "app.other": {"cores": 0.01, "run_s": 0.47, "memory_mb": 100},
        "app.large": {"memory_mb": 1000},
    }
    simulation = Simulation(make, [make.node(memory_mb=1000)], functions)
    simulation.flood(["app.small", "app.other"], 1)
    simulation.top_up("app.large", 1)
    simulation.flood(["app.small", "app.other"], 2)
    assert "app.large" in [function for _, function, _ in simulation.starts]


def test_functions_take_turns_after_nested_calls_and_leave_no_lane_behind(make):
    functions = {name: {"run_s": 0.01} for name in ("app.a", "app.b", "app.child")}
    simulation = Simulation(make, [make.node(max_workers=1)], functions)
    simulation.top_up("app.a", 4)
    simulation.top_up("app.b", 2)
    simulation.top_up("app.child", 2, depth=1)
    simulation.flood([], 1)
    order = [function.removeprefix("app.") for _, function, _ in simulation.starts]
    assert order == ["child", "child", "a", "b", "a", "b", "a", "a"]
    assert simulation.turns.lanes == {}


@pytest.mark.parametrize(
    ("run_s", "backlog", "size"),
    [(1e-5, 1000, MAX_BATCH_CALLS), (1e-3, 8, 4), (1e-5, 10, 10), (0.1, 1000, 1)],
)
def test_short_calls_go_in_batches_that_leave_work_for_every_core(make, run_s, backlog, size):
    simulation = Simulation(make, [make.node(cores=2)], {"app.f": {"run_s": run_s}})
    simulation.top_up("app.f", backlog)
    simulation.tick()
    assert simulation.starts[0][2] == size


def test_among_hundreds_of_waiting_functions_few_are_tried_and_all_get_turns(make, monkeypatch):
    # The ticks are far apart, as a live server's dispatches are not.
    monkeypatch.setattr(line, "ALL_EVERY_S_PER_LANE", 0.05)
    functions = {f"app.f{n}": {"cores": 0.01, "run_s": 0.04, "memory_mb": 1} for n in range(200)}
    simulation = Simulation(make, [make.node("a", 2, 1000, 2)], functions)
    simulation.flood(functions, 15)
    turns = [name for _, name, _ in simulation.starts]
    # Two workers were busy at every tick, and the functions took them in turn.
    assert len(turns) == 2 * 15 / TICK_S
    assert {turns.count(name) for name in functions} == {3}
    assert simulation.tries < 10 * len(turns)


def test_tiny_calls_follow_the_batch_that_is_out_unless_it_is_late_or_they_are_many(make):
    simulation = Simulation(make, [make.node("a", 2, 1000, 8)], {"app.f": {"run_s": 1e-4}})
    simulation.top_up("app.f", 1)
    simulation.tick()
    (lane,), now_s = simulation.turns.lanes.values(), simulation.now_s
    simulation.top_up("app.f", 5)
    assert waits_for_batch(lane, 1e-4, now_s)
    assert not waits_for_batch(lane, 1e-4, now_s + 2 * BATCH_S)
    assert not waits_for_batch(lane, None, now_s)
    simulation.top_up("app.f", 50)
    assert not waits_for_batch(lane, 1e-4, now_s)
