"""The arithmetic of happiness: worked examples, and the properties of water-filling."""

from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from roost.policy.nodes.happiness import (
    desired_cores,
    happiness,
    happiness_change,
    isolated_cores,
    marginal_cost,
    water_fill,
)

TOLERANCE = 1e-9
quick = settings(max_examples=60)
demand = st.one_of(st.sampled_from([0.0, 0.1, 1.0]), st.floats(0, 8))
capacities = st.floats(0.05, 16)
some_demands = st.lists(demand, min_size=1, max_size=12)


def squares(demands, available):
    return sum(h * h for h in happiness(demands, available))


def test_a_saturated_node():
    demands = [*desired_cores([0.1, 0.425, 0.425], 0.95), 0.5]
    assert demands == [0.1, 1, 1, 0.5]
    assert water_fill(demands, 0.95) == approx([0.1, 0.28333, 0.28333, 0.28333], abs=1e-5)
    assert happiness(demands, 0.95) == approx([1, 0.28333, 0.28333, 0.56667], abs=1e-5)
    assert squares(demands, 0.95) == approx(1.48167, abs=1e-5)


def test_a_node_that_satisfies_everyone():
    demands = [*desired_cores([0.2, 0.2, 0.2], 1), 0.3]
    assert water_fill(demands, 1) == [0.2, 0.2, 0.2, 0.3]
    assert (squares(demands, 1), squares([0.3], 1)) == (4, 1)
    assert happiness_change(demands[:3], 0.3, 1) == 0


@pytest.mark.parametrize(
    ("used", "gets", "total", "mean", "change", "log_change"),
    [
        ([], 1, 1, 1, 1, 0),
        ([0.5], 0.5, 1.25, 0.625, 0.25, -0.693),
        ([0.1] * 6, 0.4, 6.16, 0.88, 0.16, -0.916),
        ([1.0], 0.5, 0.5, 0.25, -0.5, -1.386),
        ([0.1] * 8, 0.2, 8.04, 0.893, 0.04, -1.609),
        ([0.25] * 4, 0.2, 0.2, 0.04, -0.05, -2.502),
    ],
)
def test_scores_for_a_newcomer_that_wants_a_core(used, gets, total, mean, change, log_change):
    before = desired_cores(used, 1)
    after = [*before, 1]
    assert [
        water_fill(after, 1)[-1],
        squares(after, 1),
        squares(after, 1) / len(after),
        squares(after, 1) - squares(before, 1),
        happiness_change(before, 1, 1),
    ] == approx([gets, total, mean, change, log_change], abs=5e-4)


def test_four_cores():
    assert water_fill([1, 1, 1, 0.5, 1, 1], 4) == approx([0.7, 0.7, 0.7, 0.5, 0.7, 0.7])


def test_what_a_satisfied_job_gets_is_deducted():
    assert water_fill([0.2, 1, 1], 1) == approx([0.2, 0.4, 0.4])


@pytest.mark.parametrize(("load", "cost"), [(0, 0.05960), (10_000, 0.08345), (100_000, 0.29802)])
def test_marginal_cost(load, cost):
    assert marginal_cost(load, 50_000, 204_800) == approx(cost, abs=1e-5)
    assert marginal_cost(load, 0, 204_800) == 0


def test_a_job_that_wants_nothing_is_happy_and_changes_nothing():
    assert happiness([0, 1, 1], 1) == [1, 0.5, 0.5]
    assert happiness_change([1, 1], 0, 1) == approx(0)


def test_small_shares_are_not_all_taken_for_cpu_bound():
    used = [0.06] * 15 + [0.02] * 5
    assert desired_cores(used, 1) == [1] * 15 + [0.02] * 5
    assert desired_cores(used, 1, relative=False) == [1] * 20


@pytest.mark.parametrize(
    ("cpu_s", "wait_s", "cores"),
    [(0.25, 0.75, 1), (0.1, 0.5, 0.2), (0.3, None, 0.3), (1, 3, 4), (0, 0, 0)],
)
def test_cpu_wait_reveals_what_a_job_wanted(cpu_s, wait_s, cores):
    assert isolated_cores(cpu_s, wait_s, 1.0) == approx(cores)


@quick
@given(some_demands, capacities)
def test_shares_fit_demands_and_leave_nothing_unused(demands, available):
    shares = water_fill(demands, available)
    assert all(0 <= share <= want for share, want in zip(shares, demands, strict=True))
    assert sum(shares) == approx(min(available, sum(demands)), abs=TOLERANCE)


@quick
@given(some_demands, capacities)
def test_nobody_gets_more_than_an_unsatisfied_job(demands, available):
    shares = water_fill(demands, available)
    for share, want in zip(shares, demands, strict=True):
        assert share == approx(min(want, max(shares)), abs=TOLERANCE)


@quick
@given(some_demands, capacities, st.randoms(use_true_random=False))
def test_the_order_of_jobs_does_not_matter(demands, available, rng):
    order = rng.sample(range(len(demands)), len(demands))
    shares = water_fill(demands, available)
    moved = water_fill([demands[i] for i in order], available)
    assert moved == approx([shares[i] for i in order], abs=TOLERANCE)


def by_rounds(demands, available):
    """The published loop: split what is left evenly among the unsatisfied, and repeat.

    In exact fractions, since with floats it may never end.
    """
    wants, left = [Fraction(each) for each in demands], Fraction(available)
    shares = [Fraction(0)] * len(wants)
    while left and (hungry := [i for i, want in enumerate(wants) if shares[i] < want]):
        portion = left / len(hungry)
        for i in hungry:
            grant = min(portion, wants[i] - shares[i])
            shares[i] += grant
            left -= grant
    return [float(share) for share in shares]


@quick
@given(st.lists(demand, max_size=12), capacities)
def test_one_pass_equals_the_published_loop(demands, available):
    assert water_fill(demands, available) == approx(by_rounds(demands, available), abs=TOLERANCE)


@quick
@given(st.lists(demand, max_size=12), st.floats(0.01, 8), capacities)
def test_a_newcomer_costs_something_exactly_when_the_node_overflows(demands, newcomer, available):
    change = happiness_change(demands, newcomer, available)
    excess = sum(demands) + newcomer - available
    assert change <= 0
    if abs(excess) > 1e-6:
        assert (change < 0) == (excess > 0)
