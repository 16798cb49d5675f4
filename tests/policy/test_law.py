"""The distributed law and the hop weights, beside the central solver."""

import math
from random import Random
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from roost.model.errors import InvalidInput
from roost.policy.shares.hops import FLOOR, rebalance
from roost.policy.shares.law import Flow, Marker, path_mark, scale_for
from roost.policy.shares.solver import Demand, solve
from roost.sim.shares.network import Network

A, B, BOTH, EITHER = [["a"]], [["b"]], [["a", "b"]], [["a"], ["b"]]
SERIES = [Demand(BOTH), Demand(A), Demand(B)]
VECTORS = {
    "weights": ({"a": 12}, [Demand(A, 1), Demand(A, 2), Demand(A, 3)], [2, 4, 6]),
    "minimum": ({"a": 12}, [Demand(A, 1, 5), Demand(A, 2), Demand(A, 3)], [5, 2.8, 4.2]),
    "multipath": ({"a": 10, "b": 6}, [Demand(EITHER), Demand(A), Demand(B)], [16 / 3] * 3),
    "series": ({"a": 10, "b": 10}, SERIES, [10 / 3, 20 / 3, 20 / 3]),
    "unequal series": ({"a": 10, "b": 7}, SERIES, [2.704, 7.296, 4.296]),
    "minimum over two paths": (
        {"a": 10, "b": 6}, [Demand(EITHER, 1, 12), Demand(A), Demand(B)], [12, 2, 2],
    ),
    "maximum": ({"a": 12}, [Demand(A, maximum=2), Demand(A)], [2, 10]),
    "large minimum": ({"a": 10}, [Demand(A, 1, 9), *[Demand(A)] * 8], [9, *[0.125] * 8]),
    "cores and bytes": (
        {"a": 4, "b": 1.25e9},
        [Demand(A, 1, 3), Demand(B), Demand(A, 2), Demand(B, 4)],
        [3, 2.5e8, 1, 1e9],
    ),
}  # fmt: skip


def averages(step, steps):
    history = [step() for _ in range(steps)]
    return [fmean(rates) for rates in zip(*history[steps // 2 :], strict=True)]


def law(capacities, demands, steps=600):
    network = Network(capacities, demands)
    return averages(lambda: network.step(0.05), steps)


def optimum(capacities, demands):
    return [sum(rates) for rates in solve(capacities, demands)]


@pytest.mark.parametrize("name", VECTORS)
def test_the_solver_and_the_law_reach_the_known_optimum(name):
    capacities, demands, rates = VECTORS[name]
    assert optimum(capacities, demands) == pytest.approx(rates, rel=1e-3)
    assert law(capacities, demands) == pytest.approx(rates, rel=0.01)


def in_series(capacities, signal_of):
    flows = [Flow(1.0, gain_per_s=0.2) for _ in SERIES]

    def step():
        loads = [flows[0].rate + flow.rate for flow in flows[1:]]
        first, second = map(signal_of, range(2), loads, capacities)
        for flow, bit in zip(flows, (first or second, first, second), strict=True):
            flow.step([bit], 0.01)
        return [flow.rate for flow in flows]

    return averages(step, 8000)


def test_the_series_link_trap_is_sprung_by_overload_bits_and_not_by_independent_marks():
    trapped = in_series([10, 10], lambda _, load, capacity: load > capacity)
    assert trapped == pytest.approx([5, 5, 5], rel=0.02)
    assert in_series([10, 7], lambda _, load, capacity: load > capacity)[0] > 2.704 * 1.03

    rng = Random(0)
    for capacities, long_rate in (([10, 10], 3.333), ([10, 7], 2.704)):
        markers = [Marker(0.2), Marker(0.2)]

        def drawn(link, load, capacity, markers=markers):
            return rng.random() < markers[link].step(load, capacity, 0.01)

        assert in_series(capacities, drawn)[0] == pytest.approx(long_rate, rel=0.05)


def one_link(flows, capacity, dt_s):
    marker = Marker()

    def step():
        mark = marker.step(sum(flow.rate for flow in flows), capacity, dt_s)
        return [flow.step([mark], dt_s)[0] for flow in flows]

    return step


def test_minimums_that_do_not_fit_give_way():
    def flows(**options):
        return [Flow(1.0, weight, least, **options) for weight, least in ((1, 8), (2, 8), (3, 0))]

    published = averages(one_link(flows(max_boost=3), 12, 0.02), 3000)
    assert published == pytest.approx([3.29, 6.59, 2.14], rel=0.03)
    own = averages(one_link(flows(), 12, 0.02), 3000)
    assert sum(own) == pytest.approx(12, rel=0.05) and min(own) > 0.05
    with pytest.raises(InvalidInput, match="do not fit"):
        solve({"a": 12}, [Demand(A, 1, 8), Demand(A, 2, 8), Demand(A, 3)])


@pytest.mark.parametrize("capacity", [0.5, 1.25e9])
@pytest.mark.parametrize(("dt_s", "within_s"), [(0.02, 2), (0.05, 2), (0.2, 5)])
def test_it_settles_within_seconds_in_any_unit(capacity, dt_s, within_s):
    step = one_link([Flow(scale_for(capacity), weight) for weight in (1, 2, 3)], capacity, dt_s)
    history = [step() for _ in range(round(2 * within_s / dt_s))]
    for rates in history[len(history) // 2 :]:
        assert rates == pytest.approx([capacity * n / 6 for n in (1, 2, 3)], rel=0.05)


def test_a_short_run_of_marks_does_not_break_a_minimum():
    flow = Flow(1.0, minimum=5)
    assert [flow.step([1], 0.05)[0] for _ in range(20)] == pytest.approx([5] * 20)


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(n, marks=pytest.mark.long) for n in range(6, 30))]
)
def test_on_random_networks_the_law_is_within_five_percent_of_the_solver(seed):
    rng = Random(seed)
    capacities = {link: rng.uniform(4, 20) for link in range(rng.randint(3, 8))}
    demands = [
        Demand(
            [rng.sample(list(capacities), rng.randint(1, 3)) for _ in range(rng.randint(1, 3))],
            rng.choice([1, 2, 4]),
            # Three of these fit on any link.
            rng.uniform(0.5, 1.2) if n < 3 else 0,
        )
        for n in range(rng.randint(4, 10))
    ]
    assert law(capacities, demands) == pytest.approx(optimum(capacities, demands), rel=0.05)


MARKS = st.lists(st.tuples(st.floats(0, 1), st.floats(0, 1)), min_size=1, max_size=40)


@given(MARKS, st.floats(0, 100), st.floats(1e-3, 1e10), st.floats(0, 20))
def test_rates_stay_positive_and_under_the_maximum(marks, dt_s, scale, minimum):
    flow = Flow(scale, minimum=minimum * scale, paths=2, maximum=10 * scale)
    for each in marks:
        assert min(flow.step(each, dt_s)) > 0
        assert flow.rate <= 10 * scale * (1 + 1e-9)


def test_a_flow_comes_back_after_being_marked_for_long():
    flow = Flow(1.0, paths=2)
    for marks, steps in (([1, 1], 5000), ([0, 1], 100)):
        for _ in range(steps):
            flow.step(marks, 0.1)
    assert flow.rates[0] > 5 > 0.1 * flow.rate > flow.rates[1]


def test_marks_along_a_path_add_their_prices():
    assert path_mark([1 - math.exp(-1), 1 - math.exp(-2)]) == pytest.approx(1 - math.exp(-3))


@given(MARKS, st.floats(0, 100))
def test_hop_weights_add_up_to_one_above_a_floor(marks, dt_s):
    weights = [0.5, 0.5]
    for each in marks:
        before, weights = weights, rebalance(weights, each, dt_s)
        assert sum(weights) == pytest.approx(1) and min(weights) >= FLOOR / 2
        assert (weights[0] - before[0]) * (each[0] - each[1]) <= 1e-12


def test_a_router_finds_the_split_of_unequal_paths():
    capacities, demands = {"a": 2, "b": 8}, [Demand(EITHER), Demand(EITHER, 3)]
    for balancing, rates in ((False, [1, 3]), (True, [2.5, 7.5])):
        network = Network(capacities, demands, ["router"] * 2, balancing=balancing)
        found = averages(lambda network=network: network.step(0.05), 600)
        assert found == pytest.approx(rates, rel=0.02)
    assert network.hop_weights["router"] == pytest.approx([0.2, 0.8], abs=0.01)


def test_the_solver_takes_minimums_that_fit_exactly_and_links_that_are_down():
    assert optimum({"a": 12}, [Demand(A, 1, 8), Demand(A, 9, 4)]) == pytest.approx([8, 4])
    assert solve({"a": 5, "b": 0}, [Demand(EITHER)]) == [pytest.approx([5, 0], abs=1e-6)]
