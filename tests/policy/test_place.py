"""The choice of node, by the default policy and by each baseline."""

import copy
import math
from collections import Counter
from dataclasses import replace
from random import Random

import pytest
from pytest import approx

from roost.model.errors import InvalidInput
from roost.model.nodes import NodeReport
from roost.policy.nodes.place import MAX_KEPT_CANDIDATES, limit_of, place
from roost.policy.nodes.scoring import Happiness, Hashed, Literal, parse_policy

POLICIES = ["happiness", "literal", "round-robin", "fewest-in-flight", "hashed"]


def decide(nodes, request, policy="happiness", now_s=0.0, last=-1, seed=0):
    return place(parse_policy(policy), nodes, request, now_s, Random(seed), last)


def winner(nodes, request, *args, **options):
    chosen = decide(nodes, request, *args, **options).chosen
    return chosen and nodes[chosen[0]].info.name


def burst(make, nodes, calls, policy, **figures):
    """Where calls go when no heartbeat comes between them."""
    last, names = -1, ""
    for _ in range(calls):
        request = make.request(**figures)
        last, _ = decide(nodes, request, policy, last=last).chosen
        make.running(nodes[last], request)
        names += nodes[last].info.name
    return names


@pytest.fixture
def pair(make):
    return [make.node("a"), make.node("b")]


def test_the_default_ranks_by_harm_done_and_the_literal_score_by_crowd(make):
    loads = [[], [0.5], [0.1] * 6, [1.0], [0.1] * 8, [1.0] * 4]
    nodes = [make.node(str(number)) for number in range(len(loads))]
    for node, load in zip(nodes, loads, strict=True):
        make.running(node, *(make.request("app.other", cores, run_s=100) for cores in load))
    before = copy.deepcopy(nodes)
    scores = [each.score for each in decide(nodes, make.request()).placement.candidates]
    assert scores == approx([0, -0.693, -0.916, -1.386, -1.609, -2.502], abs=1e-3)
    scores = [each.score for each in decide(nodes, make.request(), "literal").placement.candidates]
    assert scores == approx([1, 1.25, 6.16, 0.5, 8.04, 0.2], abs=1e-3)
    assert [winner(nodes, make.request(), policy) for policy in POLICIES[:2]] == ["0", "4"]
    assert nodes == before


def test_calls_placed_since_the_last_heartbeat_count(make):
    nodes = [make.node(name) for name in "abcd"]
    assert Counter(burst(make, nodes, 8, "happiness")) == dict.fromkeys("abcd", 2)
    for node in nodes:
        node.observe(NodeReport(), 0.01)
        assert node.demands() == [1, 1]
    placement, chosen = decide(nodes, make.request(), now_s=0.01)
    assert chosen is None
    assert {each.limit for each in placement.candidates} == {"cpu"}


@pytest.mark.parametrize("policy", POLICIES)
def test_a_silent_node_gets_nothing_until_it_is_heard_again(make, pair, policy):
    assert winner(pair, make.request(), policy, now_s=60) is None
    for heard, now_s in ((pair[0], 60), (pair[1], 120)):
        heard.observe(NodeReport(), now_s)
        assert winner(pair, make.request(), policy, now_s=now_s) == heard.info.name


def test_other_processes_and_roosts_own_overhead_count(make, pair):
    pair[0].observe(NodeReport(foreign_cores=0.99), 0)
    pair[1].observe(NodeReport(overhead_cores=0.2), 0)
    scores = [each.score for each in decide(pair, make.request()).placement.candidates]
    assert scores == approx([2 * math.log(0.5), math.log(0.8)], abs=1e-3)


def test_a_warm_worker_is_worth_a_crowd_only_for_a_short_call(make, pair):
    make.idle(pair[0], make.request())
    make.running(pair[0], make.request("app.other", run_s=1000))
    assert winner(pair, make.request(run_s=0.01, cold_s=1)) == "a"
    assert winner(pair, make.request(run_s=10, cold_s=1)) == "b"


@pytest.mark.parametrize("device", ["io_bytes_per_s", "net_bytes_per_s"])
def test_only_a_call_that_uses_a_busy_device_avoids_it(make, pair, device):
    make.running(pair[0], make.request("app.other", cores=0, **{device: 100e6}))
    make.running(pair[1], make.request("app.other", cores=0.4))
    assert winner(pair, make.request(cores=0.1, **{device: 50e6})) == "b"
    assert winner(pair, make.request(cores=0.1)) == "a"


def test_ties_are_drawn_at_random(make, pair):
    assert {winner(pair, make.request(), seed=seed) for seed in range(20)} == {"a", "b"}


@pytest.mark.parametrize("wish", [{"labels": ("rare",)}, {"node": "last"}])
def test_a_large_cluster_names_the_limit_of_the_one_node_that_fits(make, wish):
    nodes = [make.node(str(number)) for number in range(30)]
    request = make.request()
    request.kind = request.kind._replace(**wish)
    assert limit_of(decide(nodes, request).placement) == ("anchor" if "node" in wish else "labels")
    nodes.append(last := make.node("last", max_workers=1))
    last.info = replace(last.info, labels=("rare",))
    make.running(last, make.request("app.other"))
    assert limit_of(decide(nodes, request).placement) == "workers"


def test_a_large_cluster_keeps_its_best_candidates_with_terms_that_add_up(make):
    nodes = [make.node(str(number)) for number in range(30)]
    request = make.request(io_bytes_per_s=1e8, net_bytes_per_s=1e7, cold_s=0.1)
    candidates = decide(nodes, request).placement.candidates
    assert len(candidates) == MAX_KEPT_CANDIDATES
    best = candidates[0]
    assert best.node == winner(nodes, request)
    assert set(best.terms) == {"happiness", "disk", "network", "start"}
    assert best.score == approx(sum(best.terms.values()), abs=1e-3)


def test_the_literal_score_uses_its_three_weights(make):
    request = make.request(io_bytes_per_s=5000, net_bytes_per_s=7000)
    placement, _ = decide([make.node()], request, "literal:alpha=2,beta=3,gamma=10")
    assert placement.candidates[0].terms == {"happiness": 2, "disk": -15, "network": -70}


def test_round_robin_takes_turns_and_skips_a_silent_node(make):
    nodes = [make.node(name) for name in "abc"]
    assert burst(make, nodes, 7, "round-robin") == "abcabca"
    nodes[1].heard_at_s = -60
    assert burst(make, nodes, 4, "round-robin") == "acac"


def test_fewest_in_flight_counts_calls_whatever_they_use(make, pair):
    make.running(pair[0], *(make.request(cores=0) for _ in range(3)))
    assert burst(make, pair, 3, "fewest-in-flight") == "bbb"


@pytest.mark.parametrize("size", [1, 2, 4, 5])
def test_hashed_fills_the_home_then_every_other_node_then_returns(make, size):
    nodes = [make.node(name) for name in "abcde"[:size]]
    homes = {winner(nodes, make.request(f"app.f{n}"), "hashed") for n in range(50)}
    assert len(homes) == size
    names = burst(make, nodes, 4 * size, "hashed:busy=2")
    tour = names[: 2 * size : 2]
    assert len(set(tour)) == size
    assert names == 2 * "".join(name * 2 for name in tour)


def test_policies_are_read_by_name_with_their_settings():
    assert [parse_policy(name).name for name in POLICIES] == POLICIES
    assert parse_policy(" Literal : alpha = 2, beta=0,") == Literal(alpha=2, beta=0)
    assert parse_policy("hashed:busy=4") == Hashed(4)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "choose from happiness"),
        ("best", "no node policy 'best'"),
        ("happiness:alpha=1", "takes no settings"),
        ("literal:delta=1", "takes alpha, beta, gamma, not 'delta'"),
        *[(f"literal:alpha={bad}", "alpha must be") for bad in ("", "x", "nan", "inf", "-1")],
    ],
)
def test_a_bad_policy_is_refused_with_its_cause(text, complaint):
    with pytest.raises(InvalidInput, match=complaint):
        parse_policy(text)


def test_a_large_cluster_is_shortlisted_yet_finds_the_warm_worker_and_the_only_fit(make):
    nodes = [make.node(f"n{number}") for number in range(500)]
    make.idle(nodes[321], make.request())
    for seed in range(5):
        assert place(Happiness(), nodes, make.request(), 0.0, Random(seed)).chosen[0] == 321
    for node in nodes[1:]:
        node.draining = True
    assert place(Happiness(), nodes, make.request(), 0.0, Random(0)).chosen[0] == 0
