"""The choice of the node from which another fetches a value."""

from collections import Counter
from dataclasses import replace
from random import Random

import pytest

from roost.model.calls import Part
from roost.model.limits import GB, KB
from roost.model.nodes import NodeInfo
from roost.policy.nodes.state import NodeState
from roost.scheduler.sources import Sources
from roost.scheduler.values import ValueLocations
from roost.wire.cluster.peers import PeerPort

LARGE, SMALL = Part("large", GB), Part("small", 256 * KB)


class Cluster:
    def __init__(self, names):
        self.nodes = {name: NodeState(NodeInfo(name, (0,), 1, GB, 4, 1e8, 1e8)) for name in names}
        self.locations = ValueLocations()
        self.sources = Sources(self.locations, self.nodes)
        for name in names:
            self.sources.note_port(name, PeerPort((name,), ""))

    def ask(self, name, value=LARGE, shunned=()):
        source = self.sources.choose(name, value, shunned, 0.0)
        self.sources.check()
        self.locations.check(self.nodes)
        return source


def test_a_large_value_leaves_the_controller_and_each_node_once():
    cluster = Cluster("abcde")
    assert [cluster.ask(name) for name in "abcde"] == [None, *"abcd"]


def test_a_result_leaves_its_maker_once_and_the_controller_never():
    cluster = Cluster("abcd")
    cluster.locations.confirm("c", ["large"])
    assert [cluster.ask(name) for name in "abd"] == list("cab")


def test_a_small_value_spreads_in_a_shallow_tree():
    cluster = Cluster([f"node-{number}" for number in range(200)])
    parents = {name: cluster.ask(name, SMALL) for name in cluster.nodes}

    def depth(name):
        return 0 if name is None else 1 + depth(parents[name])

    assert max(map(depth, parents)) <= 6
    assert max(Counter(parents.values()).values()) <= 16


def test_a_node_is_no_source_before_its_fetch_has_begun_or_after_it_has_dropped_the_value():
    cluster = Cluster("abc")
    cluster.locations.expect(cluster.nodes["a"], [LARGE], 0.0)
    assert cluster.ask("b") is None
    cluster.locations.drop("b", ["large"])
    assert cluster.ask("c") is None


def test_a_node_that_asks_again_gets_none_that_receive_through_it():
    cluster = Cluster("abcd")
    assert [cluster.ask(name) for name in "abcd"] == [None, *"abc"]
    assert cluster.ask("c", shunned={"b"}) == "a"
    assert cluster.ask("a") is None


def test_a_node_without_a_port_fetches_but_is_no_source():
    cluster = Cluster("abc")
    cluster.sources.note_port("b", None)
    assert [cluster.ask(name) for name in "abc"] == [None, "a", "a"]


def test_a_slow_link_is_passed_over():
    cluster = Cluster("abc")
    cluster.nodes["b"].info = replace(cluster.nodes["b"].info, net_bytes_per_s=1e6)
    assert [cluster.ask(name) for name in "abc"] == [None, "a", "a"]


def test_holders_of_many_values_take_turns():
    cluster, values = Cluster("abc"), [Part(str(number), GB) for number in range(4)]
    for name in "ab":
        cluster.locations.confirm(name, [value.blob for value in values])
    assert [cluster.ask("c", value) for value in values] == list("abab")


@pytest.mark.parametrize("seed", range(20))
def test_no_history_makes_a_circle_or_names_an_unfit_source(seed):
    def history():
        rng, cluster, chosen = Random(seed), Cluster("abcdefg"), []
        for _ in range(300):
            name, value = rng.choice("abcdefg"), rng.choice([LARGE, SMALL])
            match rng.randrange(8):
                case 0:
                    cluster.locations.confirm(name, [value.blob])
                case 1 | 2:
                    cluster.locations.drop(name, [value.blob])
                case 3:
                    cluster.locations.expect(cluster.nodes[name], [value], 0.0)
                case _:
                    shunned = rng.sample("abcdefg", rng.randrange(3))
                    chosen.append(source := cluster.ask(name, value, shunned))
                    holders = cluster.locations.locate([value])[0][1]
                    assert source is None or (source in holders and source not in [name, *shunned])
        return chosen

    assert history() == history()
