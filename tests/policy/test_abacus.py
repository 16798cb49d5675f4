"""What storage nodes decide about their clients' components."""

from dataclasses import replace
from itertools import combinations, pairwise, product
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from roost.model.split.abacus import Flow, LinkSpeed, MovePlan, Part, Report, SiteLoad, Step
from roost.policy.split.abacus.choice import Capacity, Client, best_choice
from roost.policy.split.abacus.claims import part_for, settle
from roost.policy.split.abacus.moves import COOLDOWN_S, PATIENCE_S, Decider, is_worthwhile
from roost.policy.split.abacus.options import options
from roost.policy.split.abacus.times import Program

MB = 1e6
ROOMY = Capacity(cores=1)
TICK_S = 0.25


def chain(shares, cpu_s=0.0, *, at="client", speed=1.0, others=0.0, memory=0, state=0, link=1.25):
    """Filters that read 1 MB from a store, each passing a share of what it gets on to `main`."""
    ids = [f"f{n}" for n in range(len(shares))]
    parts = [Part("main", "main", "client"), Part("store", "store", "node")]
    cpu_s /= speed if at == "node" else 1
    parts += [Part(each, each, at, cpu_s, memory, state, True) for each in ids]
    flows, size = [], MB
    for (callee, caller), share in zip(
        pairwise(["store", *ids, "main"]), [*shares, 0], strict=True
    ):
        flows.append(Flow(caller, callee, 0, size))
        size *= share
    sites = SiteLoad("client", 1, 1, 1, 0), SiteLoad("node", speed, 1, 1, others)
    links = (LinkSpeed(("client", "node"), 0, link * MB),)
    return Report(1, tuple(parts), tuple(flows), sites, links)


def paced(report):
    """As a program that is never idle would report it."""
    program = Program(report, "node")
    pace = 1 / program.time_of(set(program.parts), {})
    return replace(
        report,
        parts=tuple(replace(p, cpu_cores=p.cpu_cores * pace) for p in report.parts),
        flows=tuple(replace(f, bytes_per_s=f.bytes_per_s * pace) for f in report.flows),
    )


def choose(*reports, capacity=ROOMY, horizon_s=1.0):
    """The first one asks."""
    programs = [Program(report, "node") for report in reports]
    clients = {n: Client(program, options(program)) for n, program in enumerate(programs)}
    return best_choice(clients, 0, capacity, horizon_s)


def moves(choice):
    return {(n, s.id): s.target for n, option in choice.options.items() for s in option.steps}


def live(makers, seconds, capacity=ROOMY):
    """A maker gives the report for a side and a time. Gives each move's time, client and plan."""
    decider, sides, made = Decider("node"), ["client"] * len(makers), []
    for tick in range(int(seconds / TICK_S)):
        for key, maker in enumerate(makers):
            if (report := maker(sides[key], now_s := tick * TICK_S)) is not None:
                decider.hear(key, report, now_s)
                if plan := decider.decide(key, capacity, now_s):
                    sides[key] = plan.steps[0].target
                    made.append((now_s, key, plan))
    return made


@pytest.mark.parametrize(
    ("share", "benefit_s", "net_s", "migrates"), [(0.1, 0.52, 0.39, True), (0.5, 0.2, 0.07, False)]
)
def test_the_worked_filter(share, benefit_s, net_s, migrates):
    choice = choose(chain([share], 0.2, speed=0.5, state=100_000))
    assert moves(choice) == {(0, "f0"): "node"}
    assert (choice.gains[0], choice.cost_s, choice.net_s) == pytest.approx((benefit_s, 0.13, net_s))
    assert is_worthwhile(choice, 1.0) == migrates


def test_latency_counts_for_each_call():
    report = chain([1.0])
    flows = Flow("f0", "store", 100, 0), Flow("main", "f0", 10, 0)
    report = replace(report, flows=flows, links=(LinkSpeed(("node", "client"), 0.005, MB),))
    assert choose(report).gains[0] == pytest.approx(0.45)


def test_a_heavy_filter_stays_off_a_node_that_is_loaded_slower_or_under_a_quota():
    heavy = {"shares": [0.5], "cpu_s": 0.5, "link": 2}
    assert moves(choose(chain(**heavy)))
    assert not moves(choose(chain(**heavy, others=1)))
    assert not moves(choose(chain(**heavy, speed=0.5)))
    assert not moves(choose(chain(**heavy), capacity=Capacity(cores=0.5)))
    assert not moves(choose(chain(**heavy), capacity=Capacity(cores=1, workers_cores=1)))
    assert not moves(choose(chain(**heavy, others=None), capacity=Capacity(1, foreign_cores=1)))
    assert moves(choose(paced(chain(**heavy, at="node", others=2)))) == {(0, "f0"): "client"}


@pytest.mark.parametrize("length", [2, 9])
def test_parts_that_pay_only_together_move_together(length):
    report = chain([3, *[1] * (length - 2), 0.01])
    assert moves(choose(report, horizon_s=5)) == {(0, f"f{n}"): "node" for n in range(length)}


def test_a_long_chain_is_cut_where_least_passes():
    report = chain([2, 1, 0.05, 20, 1, 1, 1, 1, 1])
    assert moves(choose(report)) == {(0, f"f{n}"): "node" for n in range(3)}


def test_a_move_counts_the_load_that_it_adds_to_another_client():
    heavy = {"shares": [0.5], "cpu_s": 0.5, "link": 2}
    there = paced(chain([0.01], 0.5, at="node"))
    assert not moves(choose(chain(**heavy), there))
    roomy = replace(chain(**heavy), sites=(there.sites[0], SiteLoad("node", 1, 4, 4, 1)))
    there = replace(there, sites=roomy.sites)
    assert moves(choose(roomy, there, capacity=Capacity(cores=4))) == {(0, "f0"): "node"}


def test_parallel_parts_do_not_crowd_into_one_interpreter():
    parts = [Part(name, name, name, 1.0, 0, 0, True) for name in ("node", "other")]
    parts[1] = replace(parts[1], site="client", is_mobile=False)
    report = replace(chain([], speed=0.7), parts=tuple(parts), flows=())
    assert not moves(choose(report))
    assert moves(choose(replace(report, parts=tuple(parts[:1]))))


def test_nothing_crosses_a_link_that_has_not_been_measured():
    assert not live([lambda *_: replace(chain([0.01]), links=())], 5)


@pytest.mark.parametrize("narrow_comes_s", [0, 10])
def test_the_more_selective_filter_gets_scarce_memory(narrow_comes_s):
    def maker(share, comes_s):
        return lambda at, s: paced(chain([share], at=at, memory=60)) if s >= comes_s else None

    made = live(
        [maker(0.6, 10 - narrow_comes_s), maker(0.02, narrow_comes_s)],
        60,
        Capacity(1, memory_bytes=100),
    )
    steps = [(key, plan.steps[0].target) for _, key, plan in made]
    assert steps == [(0, "node"), (0, "client")] * bool(narrow_comes_s) + [(1, "node")]
    assert made[-1][0] <= narrow_comes_s + 1


def test_room_that_was_promised_is_not_given_again():
    decider, scarce = Decider("node"), Capacity(1, memory_bytes=100)
    plans = []
    for key in (0, 1):
        decider.hear(key, paced(chain([0.1], memory=60)), 0)
        plans.append(decider.decide(key, scarce, 0))
    assert plans[0] and not plans[1]


def test_a_part_that_outgrows_the_node_goes_home():
    def maker(at, now_s):
        return paced(chain([0.1], at=at, memory=50 if now_s < 10 else 200))

    _, (at_s, _, plan) = live([maker], 60, Capacity(1, memory_bytes=100))
    assert (at_s, plan.reason) == (10 + PATIENCE_S, "the node is short of memory")


def test_a_large_gain_moves_at_once_and_a_small_one_or_a_large_state_once_it_has_lasted():
    def first_move_s(share, state=0):
        made = live([lambda at, _: paced(chain([share], at=at, state=state))], 40)
        return made[0][0] if made else None

    assert first_move_s(0.1) == 0
    assert first_move_s(0.8) == PATIENCE_S
    assert first_move_s(0.95) is None
    assert PATIENCE_S < first_move_s(0.1, state=int(12.5 * MB)) < 10
    assert first_move_s(0.1, state=int(100 * MB)) is None


def test_it_follows_phases_without_delay():
    def maker(at, now_s):
        return paced(chain([0.1 if now_s // 10 % 2 == 0 else 10], at=at))

    assert [at_s for at_s, _, _ in live([maker], 40)] == [0, 10, 20, 30]


def test_a_site_that_keeps_disappointing_is_tried_ever_more_rarely():
    made = live([lambda at, _: paced(chain([0.1 if at == "client" else 10], at=at))], 200)
    times_s = [at_s for at_s, _, _ in made]
    stays_s = [left - came for came, left in zip(times_s[::2], times_s[1::2], strict=False)]
    assert len(made) <= 12 and all(COOLDOWN_S <= stay_s <= 2 for stay_s in stays_s)


@settings(max_examples=15, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(st.floats(0.3, 1.5), st.floats(0, 1)), min_size=1, max_size=2),
    st.floats(0.5, 2),
    st.integers(0, 1000),
)
def test_noise_makes_nothing_flap(filters, speed, seed):
    rng = Random(seed)

    def maker(share, cpu_s):
        def report(at, _):
            a, b, c, d = (rng.uniform(0.9, 1.1) for _ in range(4))
            return paced(chain([share * a], cpu_s * b, at=at, speed=speed * c, link=1.25 * d))

        return report

    made = live([maker(*each) for each in filters], 25)
    # One may come, and give way to the other.
    for key in range(len(filters)):
        assert sum(moved == key for _, moved, _ in made) <= len(filters)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(0, 10_000))
def test_an_admission_is_the_best_that_fits(seed):
    rng = Random(seed)
    asking, there = (
        chain([rng.uniform(0.1, 2) for _ in range(3)], at=at, memory=rng.randint(10, 30))
        for at in ("client", "node")
    )
    scarce, programs = Capacity(1, memory_bytes=100), [Program(r, "node") for r in (asking, there)]
    groups = [group for n in range(4) for group in combinations(("f0", "f1", "f2"), n)]
    nets = []
    for coming, going in product(groups, groups):
        chosen = [
            programs[0].option(dict.fromkeys(coming, "node")),
            programs[1].option(dict.fromkeys(going, "client")),
        ]
        if sum(option.memory_bytes for option in chosen) <= 100:
            gains = (
                p.gain(p.time_s(p.current, 1), p.time_s(option, 1))
                for p, option in zip(programs, chosen, strict=True)
            )
            nets.append(sum(gains) - sum(option.cost_s for option in chosen))
    choice = choose(asking, there, capacity=scarce)
    assert choice.excess_bytes == 0 and choice.net_s == pytest.approx(max(nets))


def test_a_node_is_shown_only_what_reaches_it():
    report = chain([1, 1])
    apart = Part("apart", "apart", "client", 0.5, 0, 0, True)
    report = replace(
        report, parts=(*report.parts, apart), flows=(*report.flows, Flow("main", "apart", 1, 1))
    )
    shown = part_for(report, "node")
    assert {part.id for part in shown.parts if part.is_mobile} == {"f0", "f1"}
    assert shown.flows == report.flows[:-1]


def test_of_two_claims_on_a_part_or_its_neighbour_the_better_stands():
    def claim(node, part_id, gain):
        return MovePlan(node, (Step(part_id, part_id, "client", node),), gain, 0, 0.1, 2, "")

    plans = [claim("a", "f0", 0.4), claim("b", "f0", 0.6), claim("c", "f1", 0.5)]
    plans.append(claim("d", "f2", 0.3))
    assert [plan.node for plan in settle(chain([1, 1, 1]), plans)] == ["b", "d"]
