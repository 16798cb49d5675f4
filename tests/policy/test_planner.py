import random
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from itertools import combinations, pairwise, product

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from roost.model.errors import InvalidInput
from roost.policy.cores.graph import Graph, Traffic, Use
from roost.policy.cores.groups import is_store
from roost.policy.cores.mapping.distances import distance_matrix
from roost.policy.cores.planner import plan, score
from roost.policy.cores.plans import Distances, PinOptions, parse_distances
from roost.policy.cores.topology import Cpu, Topology

GB = 2**30
STEEP = Distances(1, 10, 100)


def machine(packages=2, nodes=2, caches=2, cores=2, memory_gb=64, sizes=None):
    """Counts are within the level above. A core's two CPUs are far apart in number, as on x86."""
    sizes = sizes or [cores] * (packages * nodes * caches)
    homes = [domain for domain, size in enumerate(sizes) for _ in range(size)]
    cpus = [
        Cpu(core + thread * len(homes), core, homes.index(d), d // caches, d // (caches * nodes))
        for thread in range(2)
        for core, d in enumerate(homes)
    ]
    return Topology(tuple(cpus), {cpu.node: memory_gb * GB for cpu in cpus})


def graph(edges="", **uses):
    """From text such as "a-b:5 b-c:1", in bytes. A number is a service's CPU use."""
    traffic = {
        tuple(ends.split("-")): Traffic(bytes=float(size))
        for ends, size in (edge.split(":") for edge in edges.split())
    }
    services = {name: Use() for ends in traffic for name in ends}
    services |= {name: use if isinstance(use, Use) else Use(use) for name, use in uses.items()}
    return Graph(services, traffic)


def random_graph(seed, count, use=lambda rng: Use(), density=2):
    rng = random.Random(seed)
    names = [f"s{at:02}" for at in range(count)]
    pairs = [tuple(rng.sample(names, 2)) for _ in range(density * count * (count > 1))]
    edges = {pair: Traffic(bytes=rng.randint(1, 100)) for pair in pairs}
    return Graph({name: use(rng) for name in names}, edges)


def cpus_of(made):
    return {name: pin.cpus for name, pin in made.services.items()}


def sets_of(made):
    cpus = cpus_of(made)
    return sorted("".join(n for n in cpus if cpus[n] == each) for each in set(cpus.values()))


def said(made, words):
    return any(words in note for note in made.notes)


def exhaustive(services, topology, limits, apart=()):
    """The least cost of all mappings within `limits`, by resource and domain; None if none is."""
    names, count = sorted(services.services), len(topology.domains)
    parts = np.array(list(product(range(count), repeat=len(names))))
    uses = [[1 if u is None else u for u in services.services[n][: len(limits)]] for n in names]
    used = np.einsum("pvd,vr->prd", np.eye(count)[parts], uses)
    allowed = (used <= np.array(limits) + 1e-9).all(axis=(1, 2))
    for one, other in apart:
        allowed &= parts[:, names.index(one)] != parts[:, names.index(other)]
    distances = distance_matrix(topology, STEEP)
    costs = sum(
        traffic.bytes * distances[parts[:, names.index(a)], parts[:, names.index(b)]]
        for (a, b), traffic in services.edges.items()
    )
    return costs[allowed].min() if allowed.any() else None


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("count", "shape"), [(12, (2, 1, 1)), (9, (1, 1, 3)), (8, (2, 1, 2)), (8, (2, 2, 1))]
)
def test_equal_services_match_exhaustive_search(seed, count, shape):
    services, topology = random_graph(seed, count), machine(*shape)
    domains = len(topology.domains)
    made = plan(services, topology, PinOptions(domains, STEEP, thorough=True))
    assert made.score.cost == exhaustive(services, topology, [[count / domains] * domains])
    assert made.score.balance == pytest.approx(1)


@pytest.mark.parametrize("seed", range(1, 3))
def test_two_resources_unequal_domains_and_an_apart_pair_match_exhaustive_search(seed):
    services = random_graph(seed, 10, lambda rng: Use(rng.uniform(0.1, 1), rng.uniform(1, 2) * GB))
    topology, apart = machine(2, 1, 2, sizes=[3, 3, 4]), (("s00", "s01"),)
    totals = np.array([use[:2] for use in services.services.values()]).sum(axis=0)
    best = exhaustive(services, topology, 1.03 * np.outer(totals, [0.3, 0.3, 0.4]), apart)
    made = plan(services, topology, PinOptions(3, STEEP, apart=apart, thorough=True))
    assert (made.score.balance <= 1.03) == (best is not None) != said(made, "No balance")
    assert best is None or made.score.cost == pytest.approx(best)


def test_a_score_by_hand():
    topology = machine(2, 1, 2)
    first, second, far, _ = (domain.cpus for domain in topology.domains)
    services = graph("a-b:5 b-a:2 b-c:3 c-d:1", a=2, b=1, c=0.5, d=0.5)
    scored = score(services, topology, {"a": first, "b": first, "c": second, "d": far}, STEEP)
    assert scored == pytest.approx((3 * 1 + 1 * 100, 4 / 11, 3 / (4 / 3), 3 / 4, 3))
    # Unpinned, a pair is on each of the four domains a quarter of the time.
    assert score(graph("a-b:4"), topology, {}, STEEP).cost == pytest.approx(0 + 1 + 100 + 100)


def test_the_machines_own_distances():
    latencies = {(0, 0): 10, (1, 1): 10, (0, 1): 21, (1, 0): 21}
    two_sockets = replace(machine(2, 1, 2), node_distances=latencies)
    assert distance_matrix(two_sockets, None)[0].tolist() == [0, 1, 2.1, 2.1]
    assert distance_matrix(machine(2, 2, 1), None)[0].tolist() == [0, 1.6, 3.2, 3.2]
    clusters = machine(2, 2, 1)
    one_cache_a_package = tuple(cpu._replace(l3=cpu.package) for cpu in clusters.cpus)
    assert distance_matrix(replace(clusters, cpus=one_cache_a_package), None)[0, 1] == 0.5


@pytest.mark.parametrize("text", ["", "1:10", "1:2:3:4", "a:b:c", "1:-2:3", "1:nan:3", "1:2:inf"])
def test_bad_distances(text):
    with pytest.raises(InvalidInput, match="1:10:100"):
        parse_distances(text)


@pytest.mark.parametrize(("cores", "domains"), [(0, 1), (0.7, 1), (0.8, 2), (1.5, 2), (1.6, 4)])
def test_as_few_domains_as_the_load_fits_with_headroom(cores, domains):
    services = graph("a-b:9 c-d:9 b-c:1", **dict.fromkeys("abcd", cores))
    made = plan(services, machine())
    assert made.score.domains == domains
    assert made.score.fullest_cpu <= 0.75
    assert {pin.mems for pin in made.services.values()} <= {(0,), (1,)}


def test_without_usage_a_service_gets_room_for_a_cpu_and_calls_count():
    names = [f"s{at}" for at in range(6)]
    edges = {pair: Traffic(messages=7) for pair in pairwise(names)}
    made = plan(Graph(dict.fromkeys(names, Use()), edges), machine())
    assert (made.score.domains, made.score.cost) == (2, 7)
    assert said(made, "weigh the same") and said(made, "calls count")


def test_unknown_use_is_not_zero():
    made = plan(graph("a-b:1 b-c:1", a=2, b=2), machine())
    assert made.score.domains == 3
    assert said(made, "CPU use of 1 of 3 services is unknown")


@pytest.mark.parametrize("heavy", [Use(1, 9 * GB, 0), Use(1, GB, 9e8)])
def test_each_resource_is_balanced(heavy):
    light = Use(1, GB, 0)
    services = graph("a-b:9 c-d:9 a-c:1", a=heavy, b=heavy, c=light, d=light)
    assert sets_of(plan(services, machine(), PinOptions(2))) == ["ac", "bd"]


def test_every_weight_of_a_metis_file_is_balanced():
    services = random_graph(1, 120)
    weights = {name: (1, 5 * (at < 40)) for at, name in enumerate(services.services)}
    made = plan(replace(services, weights=weights), machine(), PinOptions(4))
    assert set(Counter(cpus_of(made).values()).values()) == {30}
    assert set(Counter(cpus_of(made)[n] for n in weights if weights[n][1]).values()) == {10}


def test_light_pairs_are_not_parted_for_a_balance_that_cannot_be_had():
    made = plan(graph("a-b:9 c-d:9", a=0.3, b=0.2, c=0.1, d=0.05), machine(), PinOptions(2))
    assert sets_of(made) == ["ab", "cd"]
    assert said(made, "No balance within 3%")


def test_every_domain_asked_for_is_used_if_there_are_services_enough():
    made = plan(random_graph(0, 5), machine(), PinOptions(4))
    assert sorted(map(len, sets_of(made))) == [3, 3, 3, 6]
    few = plan(graph("a-b:1"), machine(), PinOptions(4))
    assert few.score.domains == 2 and said(few, "too few for 4 domains")


def test_one_large_service_leaves_the_rest_even():
    services = random_graph(0, 31, lambda rng: Use(1))
    services = replace(services, services={**services.services, "s00": Use(50)})
    made = plan(services, machine(cores=32), PinOptions(4))
    assert sorted(Counter(cpus_of(made).values()).values())[0] == 1
    assert made.score.fullest_cpu == pytest.approx(50 / 64)


def test_an_overloaded_machine_is_balanced_and_said_to_be():
    made = plan(random_graph(0, 16, lambda rng: Use(3)), machine())
    assert (made.score.domains, made.score.balance) == (8, pytest.approx(1))
    assert said(made, "overloaded")


def test_a_service_larger_than_a_domain_gets_neighbouring_ones():
    topology = machine()
    made = plan(graph("big-a:5 a-b:1", big=5, a=0.2, b=0.2), topology)
    assert made.services["big"] == (
        tuple(sorted(sum((d.cpus for d in topology.domains[:2]), ()))),
        (0,),
    )
    assert made.score.fullest_cpu <= 0.75
    assert said(made, "Too large for one domain, and so on several: big")


def test_unequal_domains_get_loads_in_proportion():
    topology = machine(1, 1, 2, sizes=[1, 3])
    made = plan(random_graph(0, 8), topology, PinOptions(2))
    assert Counter(map(len, cpus_of(made).values())) == {2: 2, 6: 6}
    assert len(plan(graph(a=3), topology).services["a"].cpus) == 6


def test_memory_takes_more_nodes_and_never_confines_a_service_to_too_little():
    topology = machine(memory_gb=16)
    two = plan(graph("a-b:1", a=Use(0.1, 10 * GB), b=Use(0.1, 10 * GB)), topology)
    assert {pin.mems for pin in two.services.values()} == {(0,), (1,)}
    one = plan(graph(a=Use(0.1, 20 * GB)), topology)
    assert (len(one.services["a"].cpus), one.services["a"].mems) == (4, (0, 1))
    assert said(one, "Memory node 0")


def test_a_fixed_service_keeps_its_cpus_and_draws_its_neighbours():
    topology = machine()
    last = topology.domains[-1]
    options = PinOptions(fixed={"a": last.cpus[:1]}, together=(("a", "c"),))
    made = plan(graph("a-b:5", a=0.5, b=0.5, c=0.1), topology, options)
    assert cpus_of(made) == {"a": last.cpus[:1], "b": last.cpus, "c": last.cpus[:1]}
    assert made.services["a"].mems == last.mems
    assert said(made, "without its SMT sibling: a")


def test_apart_takes_more_domains_and_is_not_misled_by_greed():
    services = graph("a-b:9 b-c:9", a=0.1, b=0.1, c=0.1)
    assert sets_of(plan(services, machine(), PinOptions(apart=(("a", "b", "c"),)))) == [
        "a",
        "b",
        "c",
    ]
    ring = "adgbehcf"
    pairs = tuple(zip(ring, ring[1:] + ring[0], strict=True))
    made = plan(graph(**dict.fromkeys(ring, 0.1)), machine(2, 1, 1), PinOptions(apart=pairs))
    assert sets_of(made) == ["aceg", "bdfh"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (PinOptions(domains=3), "machine has 2 domains"),
        (PinOptions(together=(("web", "cahce"),)), "no service 'cahce'; did you mean 'cache'"),
        (PinOptions(fixed={"web": (0, 99)}), "fixed to CPUs 0,99, but the machine has 0-7"),
        (PinOptions(fixed={"web": (0,), "db": (2,)}, together=(("web", "db"),)), "different CPUs"),
        (
            PinOptions(fixed={"web": (0,), "db": (1,)}, apart=(("web", "db"),)),
            "fixed to one domain",
        ),
        (
            PinOptions(together=(("web", "cache"), ("cache", "db")), apart=(("web", "db"),)),
            "both together and apart",
        ),
        (PinOptions(apart=(("web", "db", "cache"),)), "apart on 2 domains"),
        (PinOptions(domains=1, apart=(("web", "db"),)), "apart on 1 domain"),
    ],
)
def test_options_that_cannot_be_met(options, message):
    with pytest.raises(InvalidInput, match=message):
        plan(graph("web-db:1 web-cache:1"), machine(2, 1, 1), options)


def test_replanning_moves_nothing_for_noise_and_little_for_a_newcomer():
    services, topology = random_graph(3, 40, lambda rng: Use(rng.uniform(0.1, 0.4))), machine()
    first = plan(services, topology)
    # On the other package, where no fresh plan would be.
    mirror = dict(zip(*[[d.cpus for d in topology.domains][::way] for way in (1, -1)], strict=True))
    options = PinOptions(previous={name: mirror[cpus] for name, cpus in cpus_of(first).items()})
    rng = random.Random(0)
    noisy = {ends: Traffic(t.bytes * rng.uniform(0.95, 1.05)) for ends, t in services.edges.items()}
    assert plan(replace(services, edges=noisy), topology, options).moved == ()
    grown = Graph(
        {**services.services, "new": Use(0.2)}, {**services.edges, ("new", "s00"): Traffic(50)}
    )
    assert len(plan(grown, topology, options).moved) <= 4


def test_replanning_moves_what_pays():
    topology = machine(2, 1, 1)
    left, right = (domain.cpus for domain in topology.domains)
    previous = {"a": left, "b": right, "c": left, "d": right, "gone": (99,)}
    made = plan(graph("a-b:9 c-d:9"), topology, PinOptions(2, previous=previous))
    assert (sets_of(made), len(made.moved)) == (["ab", "cd"], 2)


def test_a_domain_is_given_up_only_well_below_the_line():
    def domains(cores, previous):
        return plan(graph(a=cores, b=cores), machine(), PinOptions(previous=previous)).score.domains

    previous = cpus_of(plan(graph(a=1.6, b=1.6), machine()))
    assert [domains(1.4, {}), domains(1.4, previous), domains(1.1, previous)] == [1, 2, 1]


def test_groups_follow_hot_paths_and_leave_out_stores_apart_pairs_and_what_does_not_fit():
    edges = "web-api:90 api-auth:80 api-userdb:95 web-huge:85 auth-audit:70 web-mail:1"
    uses = dict.fromkeys(["web", "api", "auth", "userdb", "audit", "mail"], 0.5)
    services = graph(edges, huge=2.9, **uses)
    options = PinOptions(domains=4, apart=(("web", "audit"),))
    (group,) = plan(services, machine(), options).groups
    assert group == (("web", "api", "auth"), pytest.approx(170 / 421))
    made = plan(services, machine(), replace(options, domains=7, coalesce=True))
    assert len({made.services[name] for name in group.services}) == 1


def test_stores_are_told_by_name():
    assert all(map(is_store, ["user-mongodb", "carts-db", "orderDB", "pg_1", "Redis", "db"]))
    assert not any(map(is_store, ["feedback", "sandbox", "upgrade", "post-storage-service"]))


def test_one_cache_gives_little_to_gain():
    made = plan(graph("a-b:1"), machine(1, 1, 1))
    assert cpus_of(made) == {"a": (0, 1, 2, 3), "b": (0, 1, 2, 3)}
    assert said(made, "little to gain")
    assert not said(plan(graph("a-b:1"), machine()), "little to gain")
    assert plan(graph(), machine()).services == {}


def test_it_beats_both_baselines_on_a_graph_of_nested_groups():
    rng = random.Random(0)
    names = [f"s{at}" for at in rng.sample(range(96), 96)]
    edges = {
        (names[a], names[b]): Traffic(bytes=100 if a // 12 == b // 12 else 10)
        for a, b in combinations(range(96), 2)
        if a // 24 == b // 24 and rng.random() < 0.5
    }
    services = Graph(dict.fromkeys(names, Use()), edges)
    ours, flat, dealt = (
        plan(services, machine(), PinOptions(8, STEEP, method=method)).score.cost
        for method in ("hierarchical", "flat", "round-robin")
    )
    assert ours == sum(10 for traffic in edges.values() if traffic.bytes == 10)
    assert ours <= flat < dealt


def test_the_records_load_no_numpy():
    code = "import sys, roost.policy.cores.plans; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def amounts(*scales):
    return st.sampled_from([None, 0.0, *scales])


@st.composite
def cases(draw):
    sizes = draw(st.lists(st.integers(1, 3), min_size=1, max_size=7))
    topology = machine(nodes=draw(st.integers(1, 2)), sizes=sizes, memory_gb=8)
    scales = draw(st.tuples(amounts(0.3, 2.0, 30.0), amounts(1e8, 2e10), amounts(1e3, 1e9)))

    def use(rng):
        return Use(*(s and (None if rng.random() < 0.1 else s * rng.random() ** 2) for s in scales))

    services = random_graph(draw(st.integers(0, 999)), draw(st.integers(2, 24)), use)
    name = st.sampled_from(sorted(services.services))
    sets = st.lists(st.lists(name, min_size=2, max_size=2, unique=True).map(tuple), max_size=2)
    cpus = st.sets(st.integers(0, len(topology.cpus) - 1), min_size=1, max_size=3).map(tuple)
    options = PinOptions(
        domains=draw(st.none() | st.integers(1, len(sizes))),
        distances=draw(st.sampled_from([None, STEEP, Distances(0, 0, 0), Distances(5, 1, 2)])),
        previous=draw(st.dictionaries(name, cpus)),
        fixed=draw(st.dictionaries(name, cpus, max_size=2)),
        together=tuple(draw(sets)),
        apart=tuple(draw(sets)),
        coalesce=draw(st.booleans()),
        method=draw(st.sampled_from(["hierarchical", "flat"])),
    )
    return services, topology, options


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(cases())
@pytest.mark.filterwarnings("error")
def test_any_plan_keeps_its_constraints_whatever_the_order_of_rows(case):
    services, topology, options = case
    try:
        made = plan(services, topology, options)
    except InvalidInput:
        assert options.apart or (options.fixed and options.together)
        assume(False)
    cpus = cpus_of(made)
    homes = {
        name: {d for d in topology.domains if set(d.cpus) & set(cpus[name])}
        for name in services.services
    }
    fixed = {tuple(sorted(each)) for each in options.fixed.values()}
    for name, pin in made.services.items():
        assert pin.cpus in fixed or set(pin.cpus) == {c for d in homes[name] for c in d.cpus}
        assert set(pin.mems) >= {d.node for d in homes[name]} != set()
    assert all(set(cpus[name]) == set(each) for name, each in options.fixed.items())
    assert all(cpus[a] == cpus[b] for a, b in options.together)
    assert all(homes[a].isdisjoint(homes[b]) for a, b in options.apart)
    assert made.score == score(services, topology, cpus, options.distances)
    if options.domains and not options.fixed:
        assert made.score.domains <= options.domains
        assert made.score.balance <= 1.03 + 1e-6 or said(made, "No balance within 3%")
    backwards = Graph(
        dict(reversed(services.services.items())), dict(reversed(services.edges.items()))
    )
    turned = replace(options, together=options.together[::-1], apart=options.apart[::-1])
    assert plan(backwards, topology, turned) == made
