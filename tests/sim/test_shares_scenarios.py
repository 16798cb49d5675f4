"""The fork-join and leaf-spine scenarios."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest
from typer.testing import CliRunner

from roost.cli.main import build_app
from roost.model.errors import InvalidInput
from roost.model.settings.slo import Slo
from roost.policy.shares.forktail import tail
from roost.sim.shares.forkjoin import Jobs, Order, Scenario, default_fanouts, default_slos, serve

FIFO, ROOST = Order("fifo"), Order("roost", 1)
ONE_SLO = [Slo(99, 0.0137)]


def simulate(*arguments):
    return (
        CliRunner()
        .invoke(build_app(), ["simulate", *map(str, arguments)], catch_exceptions=False)
        .stdout
    )


def plots(path):
    parts = path.read_text().split("<svg viewBox")[1:]
    return [
        ElementTree.fromstring(f"<svg viewBox{part.split('</svg>')[0]}</svg>") for part in parts
    ]


@pytest.mark.parametrize("tasks", [0, 1, 300])
def test_a_node_serves_the_lowest_rank_that_is_waiting(tasks):
    rng = np.random.default_rng(1)
    arrived, service = rng.exponential(1.3, tasks).cumsum(), rng.exponential(1, tasks)
    ranks = rng.permutation(tasks)
    now, left, expected = 0.0, set(range(tasks)), np.zeros(tasks)
    while left:
        now = max(now, arrived[min(left)])
        task = min((each for each in left if arrived[each] <= now), key=ranks.__getitem__)
        expected[task] = now = now + service[task]
        left.remove(task)
    assert serve(arrived, service, ranks) == pytest.approx(expected)


@pytest.mark.long
def test_forktail_predicts_queued_exponential_tasks():
    jobs = Jobs(Scenario(10, 60_000, {10: 1}, ONE_SLO, "exponential", 0))
    # An M/M/1 node at half load has E = 2 and V = 4.
    assert jobs.tails_ms(FIFO, 0.5)[ONE_SLO[0], 10] == pytest.approx(tail(2, 4, 10, 0.99), rel=0.07)


def test_with_one_slo_and_one_fanout_deadlines_are_fifo():
    jobs = Jobs(Scenario(10, 5000, {5: 1}, ONE_SLO, "exponential", 0))
    # But for a few jobs just as the scheduler's estimate changes.
    assert np.isclose(jobs.latencies_ms(FIFO, 0.5), jobs.latencies_ms(ROOST, 0.5)).mean() > 0.98


@pytest.mark.long
def test_deadlines_move_the_wait_from_large_fanouts_to_small():
    jobs = Jobs(Scenario(100, 300_000, default_fanouts(100), ONE_SLO, "exponential", 0))
    fifo, roost = (list(jobs.tails_ms(order, 0.4).values()) for order in (FIFO, ROOST))
    assert fifo == pytest.approx([7.67, 11.40, 14.11], rel=0.08)
    assert roost == pytest.approx([9.35, 11.42, 12.41], rel=0.08)
    assert roost[0] > fifo[0] and roost[2] < fifo[2]


def test_a_scheduler_learns_only_from_its_own_earlier_tasks():
    plain, slowed = (Jobs(Scenario(10, 4000, {2: 1}, ONE_SLO, "exponential", 0)) for _ in "ab")
    slowed.service_ms.reshape(-1, 2)[2000::4] *= 10
    changed = np.flatnonzero(np.subtract(plain.learned_tails_s(4), slowed.learned_tails_s(4)))
    assert changed.min() > 2000 and set(changed % 4) == {0}


def test_the_default_slos():
    assert list(map(str, default_slos("exponential", 100))) == ["p99<13.7ms", "p99<20.6ms"]


@pytest.mark.long
def test_the_highest_loads_at_100_nodes():
    found = json.loads(
        simulate("fork-join", "--service", "exponential", "--jobs", 500_000, "--json")
    )
    loads = [policy["highest_load"] for policy in found["services"][0]["policies"]]
    assert loads == pytest.approx([0.31, 0.36, 0.43, 0.52, 0.52], abs=0.03)
    assert loads[4] > 0.95 * loads[3]


def test_fork_join_prints_and_plots(tmp_path):
    page = tmp_path / "page.html"
    said = simulate("fork-join", "--nodes", 2, "--jobs", 3100, "--schedulers", 2, "--report", page)
    assert said.startswith("Simulated, not measured") and said.count("roost, 2 schedulers") == 2
    live = [line for line in said.splitlines() if "p99<" in line and "(baseline)" not in line]
    assert said.count("(baseline)") == 8 and [" roost  " in line for line in live] == [True] * 2
    assert [len(plot.findall("polyline")) for plot in plots(page)] == [6, 6]


def test_an_slo_that_no_load_meets_has_no_highest_load():
    said = simulate(
        "fork-join",
        "--jobs",
        1000,
        "--fanout",
        2,
        "--slo",
        "p99<1ms",
        "--service",
        "lognormal",
        "--json",
    )
    policies = json.loads(said)["services"][0]["policies"]
    assert {(each["highest_load"], each["over_fifo"]) for each in policies} == {(None, None)}
    assert [each["baseline"] for each in policies] == [True, True, True, False, True]


def test_leaf_spine_reaches_the_optimum_unless_weights_are_equal(tmp_path):
    page = tmp_path / "page.html"
    said = simulate(
        "leaf-spine", "--leaves", 2, "--spines", 2, "--flows", 6, "--json", "--report", page
    )
    equal, *others = policies = json.loads(said)["policies"]
    assert equal["of_optimum"] < 0.7 and all(each["worst_error"] < 0.05 for each in others)
    assert all(each["least_of_minimum"] > 0.99 for each in policies)
    assert len(plots(page)) == 5


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("fork-join --cores 4", "--cores does not apply to fork-join"),
        ("leaf-spine --nodes 4", "--nodes does not apply to leaf-spine"),
        ("trace.csv --flows 4", "--flows does not apply to a trace"),
        ("fork-join trace.csv", "takes no trace"),
        ("fork-join --jobs 1000", "give --jobs 111"),
        ("fork-join --fanout 101", "as many nodes"),
        ("fork-join --fanout 100", "give --jobs 200000 or fewer"),
        ("fork-join --service pareto", "exponential or lognormal"),
        ("fork-join --slo p99<5", "no unit"),
        ("leaf-spine --spines 1", "from 2 to 8"),
        ("leaf-spine --report /no/such/folder.html", "cannot write"),
    ],
)
def test_bad_input(line, cause):
    with pytest.raises(InvalidInput, match=cause):
        simulate(*line.split())
