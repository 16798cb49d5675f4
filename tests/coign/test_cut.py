"""Lift-to-front, against SciPy; and the placement of several sites, against brute force."""

import random
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import coo_array
from scipy.sparse.csgraph import maximum_flow

from roost.policy.split.coign.constraints import Group
from roost.policy.split.coign.cutting import at_the_client, communication_s, cut
from roost.policy.split.coign.graph import Graph
from roost.policy.split.coign.mincut import minimum_cut
from roost.policy.split.coign.network import Link, Load, Network, fit_link, parse_link

quick = settings(max_examples=100, derandomize=True, deadline=None, database=None)


def check_against_scipy(count, edges):
    found = minimum_cut(count, edges, 0, 1)
    arcs = [(a, b, c) for x, y, c in edges if x != y for a, b in ((x, y), (y, x))] or [(0, 1, 0)]
    rows, columns, capacities = np.array(arcs, dtype=np.int32).T
    matrix = coo_array((capacities, (rows, columns)), shape=(count, count)).tocsr()
    assert found.capacity == maximum_flow(matrix, 0, 1).flow_value
    side = found.source_side
    assert 0 in side and 1 not in side
    assert found.capacity == sum(c for a, b, c in edges if (a in side) != (b in side))


def test_the_worked_example_has_a_cut_of_four_with_a_on_the_client():
    client, server, a, b = range(4)
    edges = [(client, a, 5), (a, b, 2), (b, server, 9), (client, b, 1), (a, server, 1)]
    assert minimum_cut(4, edges, client, server) == (4, {client, a})


@quick
@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9), st.integers(0, 20)), max_size=40))
def test_small_cuts_equal_scipys_maximum_flow(edges):
    check_against_scipy(10, edges)


@pytest.mark.parametrize(("count", "degree"), [(30, 2), (30, 10), (120, 3), (120, 20), (600, 4)])
def test_random_cuts_equal_scipys_maximum_flow(count, degree):
    for seed in range(1200 // count):
        rng = random.Random(seed)
        ends = [rng.sample(range(count), 2) for _ in range(count * degree // 2)]
        # Else the least cut is nearly always round a terminal.
        ends += [(rng.randrange(2), rng.randrange(count)) for _ in range(count // 2)]
        check_against_scipy(count, [(a, b, int(10 ** rng.uniform(0, 5))) for a, b in ends])


def random_problem(seed, sites, free):
    rng = random.Random(seed)
    groups = [Group([site], site) for site in sites] + [Group([f"v{n}"], None) for n in range(free)]
    keys = [group.members[0] for group in groups]
    edges = {
        tuple(rng.sample(keys, 2)): Load(rng.randrange(50), rng.randrange(10**6)) for _ in keys * 2
    }
    network = Network(Link(0.001, 1e6), [(sites[0], sites[-1], Link(0.002, 6e5))])
    graph, pinned = Graph({}, edges), {site: site for site in sites}
    best_s = min(
        communication_s(graph, pinned | dict(zip(keys[len(sites) :], each, strict=True)), network)
        for each in product(sites, repeat=free)
    )
    placed = cut(graph, groups, network)
    assert placed.items() >= pinned.items()
    baseline_s = communication_s(graph, at_the_client(groups), network)
    return communication_s(graph, placed, network), best_s, baseline_s


def test_two_sites_are_cut_exactly():
    for seed in range(20):
        found_s, best_s, _ = random_problem(seed, ["client", "a"], 6)
        assert found_s == pytest.approx(best_s)


def test_more_sites_come_near_the_best_and_never_lose_to_the_baseline():
    for seed in range(20):
        found_s, best_s, baseline_s = random_problem(seed, ["client", "a", "b"], 5)
        assert found_s <= min(1.1 * best_s, baseline_s) + 1e-6


def test_what_gains_nothing_by_moving_stays_at_the_client():
    groups = [Group(["main"], "client"), Group(["disk"], "a"), Group(["tie"], None)]
    groups += [Group(["idle"], None), Group(["near"], None)]
    edges = {(a, b): Load(1, 10) for a, b in [("main", "tie"), ("disk", "tie"), ("disk", "near")]}
    placed = cut(Graph({}, edges), groups, Network(Link(0.001, 1e6)))
    assert [placed[key] for key in ("tie", "idle", "near")] == ["client", "client", "a"]


def test_a_link_is_given_in_words_or_fitted_to_samples():
    assert parse_link("100Mbit,2ms") == parse_link(" 12.5 MB/s, 2000 us") == Link(0.002, 12.5e6)
    assert parse_link("100mbps,2MS") == Link(0.002, 12.5e6) and parse_link("fast") is None
    fitted = fit_link([(size, 0.003 + size / 2e6) for size in (0, 1000, 64_000, 10**6)])
    assert (fitted.latency_s, fitted.bytes_per_s) == pytest.approx((0.003, 2e6))
