"""The re-pinning policy with the real planner, on a clock of the test's own."""

import random
from itertools import chain, pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from roost.policy.cores import repin
from roost.policy.cores.graph import Traffic
from roost.policy.cores.repin import Load, Repinner, propose
from roost.policy.cores.slices import slice_cpus
from roost.policy.cores.topology import Place, Topology, name_cpus

GB = 2**30
BEAT_S = 0.5
PAIRS = {("a", "b"): 100, ("c", "d"): 100}
LIGHT = dict.fromkeys("abcdz", Load(0.5))


def machine(*cores, threads=2):
    """One domain and NUMA node for each count of cores. Siblings are numbered far apart."""
    owners = [node for node, count in enumerate(cores) for _ in range(count)]
    places = {
        thread * len(owners) + core: Place(core, node, node, node)
        for core, node in enumerate(owners)
        for thread in range(threads)
    }
    return Topology(name_cpus(places), dict.fromkeys(range(len(cores)), 8 * GB))


class Node:
    def __init__(self, domains=2):
        self.topology = machine(*[2] * domains)
        self.policy = Repinner(self.topology, 0.0)
        self.beats = 0
        self.history = [{}]

    @property
    def pins(self):
        return self.policy.pins

    def run(self, seconds, rates=PAIRS, loads=LIGHT, idle=1.0, fused=()):
        for _ in range(round(seconds / BEAT_S)):
            self.beats += 1
            calls = {edge: Traffic(0, rate * BEAT_S) for edge, rate in rates.items()}
            idle_cores = {cpu.id: idle for cpu in self.topology.cpus}
            self.policy.observe(self.beats * BEAT_S, calls, loads, idle_cores)
            if self.beats * BEAT_S % repin.PLAN_EVERY_S == 0 and self.policy.graph().edges:
                self.policy.consider(propose(self.policy.graph(), self.topology, self.pins, fused))
            if self.pins != self.history[-1]:
                self.history.append(dict(self.pins))
        return self


def test_pairs_are_pinned_apart_by_the_second_plan_and_the_rest_float():
    node = Node().run(2)
    assert not node.pins
    pins = node.run(2).pins
    assert pins.keys() == set("abcd")
    assert pins["a"] == pins["b"] != pins["c"] == pins["d"]
    assert {pins["a"], pins["c"]} == {((0, 1, 4, 5), (0,)), ((2, 3, 6, 7), (1,))}


def test_fused_functions_share_a_domain():
    pins = Node().run(4, fused=[("b", "c"), ("a", "a"), ("a", "gone")]).pins
    assert len(pins) == 4
    assert len(set(pins.values())) == 1


@pytest.mark.parametrize(
    "rates", [{("a", "b"): 2}, {("a", "a"): 1000}, {("on another node", "b"): 1000}]
)
def test_what_is_not_talk(rates):
    assert Node().run(30, rates).history == [{}]


def test_one_short_burst_pins_nothing():
    assert Node().run(1, {("a", "b"): 5000}).run(30, {}).history == [{}]


def test_a_pair_that_slows_stays_and_one_that_stops_is_released():
    node = Node().run(4).run(60, {("a", "b"): 2, ("c", "d"): 2})
    assert node.pins.keys() == set("abcd")
    assert node.run(repin.SILENT_S, {("a", "b"): 2}).pins.keys() == set("ab")


@pytest.mark.parametrize(
    ("burst", "idle", "is_released"),
    [
        (Load(3, 1), 1.0, True),
        (Load(2, 1), 0.0, False),
        (Load(3.5, 4), 0.0, True),
        (Load(3, 0.1), 1.0, False),
    ],
    ids=["idle elsewhere", "nothing to gain", "more than its CPUs", "wake-ups"],
)
def test_a_pin_that_costs_cpu_goes_at_the_second_heartbeat(burst, idle, is_released):
    node = Node().run(4)
    assert len(node.run(BEAT_S, loads=LIGHT | {"b": burst}, idle=idle).pins) == 4
    node.run(BEAT_S, loads=LIGHT | {"b": burst}, idle=idle)
    assert node.pins.keys() == set("cd" if is_released else "abcd")


def test_each_release_holds_off_twice_as_long():
    node = Node().run(4)
    for hold_s in (30, 60, 120):
        node.run(1, loads=LIGHT | {"b": Load(3, 2)})
        assert "a" not in node.run(hold_s).pins
        assert "a" in node.run(5).pins


def test_a_plan_from_before_a_release_is_not_taken():
    node = Node().run(2)
    stale = propose(node.policy.graph(), node.topology, {}, ())
    node.run(2).run(1, loads=LIGHT | {"b": Load(3, 2)})
    for _ in range(3):
        node.policy.consider(stale)
    assert node.pins.keys() == set("cd")


def test_functions_are_released_before_their_memory_node_fills():
    node = Node().run(4).run(BEAT_S, loads=LIGHT | {"b": Load(0.5, 0, 7 * GB)})
    assert node.pins.keys() == set("cd")


def test_one_quiet_heartbeat_does_not_hide_a_newcomers_demand():
    node = Node().run(BEAT_S, loads=dict.fromkeys("abcd", Load()))
    assert node.run(2).policy.graph().services["a"].cpu_cores == pytest.approx(0.41, abs=0.01)


def test_a_full_node_is_not_pinned():
    assert Node().run(10, loads=dict.fromkeys("abcd", Load(2, 1))).history == [{}]


def test_pins_follow_a_change_of_partners_but_not_at_once():
    loads = dict.fromkeys("abcd", Load(1.2))
    node = Node().run(4, loads=loads)
    swapped = {("a", "c"): 1000, ("b", "d"): 1000}
    assert len(node.run(repin.DWELL_S - 2, swapped, loads).history) == 2
    pins = node.run(10, swapped, loads).pins
    assert pins["a"] == pins["c"] != pins["b"] == pins["d"]


@pytest.mark.long
@settings(max_examples=5)
@given(st.integers(0, 2**32), st.integers(2, 3))
def test_noise_does_not_make_pins_flap(seed, domains):
    rng = random.Random(seed)
    names = [f"f{n}" for n in range(3 * domains)]
    rates = {tuple(rng.sample(names, 2)): rng.uniform(20, 500) for _ in names}
    cores = {name: rng.uniform(0.1, 1.3) for name in names}
    node = Node(domains)
    for _ in range(round(100 / BEAT_S)):
        loads = {name: Load(use * rng.uniform(0.5, 1.5)) for name, use in cores.items()}
        node.run(BEAT_S, {edge: r * rng.uniform(0.2, 1.8) for edge, r in rates.items()}, loads)
    moves = [
        name
        for old, new in pairwise(node.history)
        for name in old.keys() & new.keys()
        if old[name] != new[name]
    ]
    assert all(moves.count(name) <= 1 for name in names)
    assert 2 <= len(node.history) <= 5


@given(st.lists(st.integers(1, 5), min_size=1, max_size=5), st.integers(1, 4), st.data())
def test_slices_part_a_domain_or_a_core_only_when_they_must(cores, threads, data):
    topology = machine(*cores, threads=threads)
    count = data.draw(st.integers(1, len(topology.cpus)))
    slices = slice_cpus(topology, count)
    assert len(slices) == count
    assert all(slices)
    assert sorted(chain(*slices)) == [cpu.id for cpu in topology.cpus]
    owner = {cpu: at for at, cpus in enumerate(slices) for cpu in cpus}
    for parts in (
        [d.cpus for d in topology.domains],
        [c for d in topology.domains for c in d.cores],
    ):
        if count <= len(parts):
            assert all(len({owner[cpu] for cpu in part}) == 1 for part in parts)
        else:
            assert all(any(set(cpus) <= set(part) for part in parts) for cpus in slices)
