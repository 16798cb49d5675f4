"""The threads that a call is granted, and what is learned from a call that had several."""

from random import Random

import pytest

from roost.model.nodes import NodeInfo, NodeReport
from roost.model.usage import Usage
from roost.policy.nodes.profile import Profile, expected_run_s, learn
from roost.policy.nodes.request import Request, WorkerKind
from roost.policy.nodes.state import NodeState
from roost.policy.nodes.threads import granted_threads

KIND = WorkerKind("version", "app.function")


@pytest.mark.parametrize(
    ("cores", "foreign_cores", "running", "waiting_calls", "threads"),
    [
        pytest.param(8, 0, [], 1, 8, id="an idle node"),
        pytest.param(8, 0, [], 2, 4, id="two calls"),
        pytest.param(8, 0, [], 100, 1, id="a full map"),
        pytest.param(8, 0, [(1, 4)], 1, 4, id="beside a call that has four"),
        pytest.param(8, 0, [(1, 8)], 1, 1, id="beside a call that has all"),
        pytest.param(8, 0, [(0.01, 8)] * 3, 1, 8, id="beside sleepers"),
        pytest.param(8, 0.5, [], 1, 8, id="beside a light process"),
        pytest.param(8, 2.9, [], 1, 5, id="beside three busy processes"),
        pytest.param(2, 0, [], 1, 2, id="under a quota"),
        pytest.param(0.5, 0, [], 1, 1, id="under a small quota"),
    ],
)
def test_the_free_cores_are_shared(cores, foreign_cores, running, waiting_calls, threads):
    node = NodeState(NodeInfo("node", tuple(range(8)), cores, 2**30, 8, 1.0, 1.0))
    node.observe(NodeReport(foreign_cores=foreign_cores), 0)
    for worker, (usual_cores, granted) in enumerate(running):
        node.occupy(worker, Request(KIND, usual_cores=usual_cores, threads=granted), 1, 0)
    assert granted_threads(node, Request(KIND), waiting_calls) == threads


def test_a_pinned_call_gets_no_more_than_its_pin():
    node = NodeState(NodeInfo("node", tuple(range(8)), 8, 2**30, 8, 1.0, 1.0))
    node.pins["default/app.function"] = frozenset({0, 1})
    assert granted_threads(node, Request(KIND, namespace="default"), 1) == 2


@pytest.mark.parametrize(("was_wide", "cores", "run_s"), [(True, 1, 8), (False, 8, 1)])
def test_granted_threads_are_not_learned_as_demand(was_wide, cores, run_s):
    learn(profile := Profile(), Usage(8.0, 0.0, 0, 0, 0), 1.0, Random(0), was_wide=was_wide)
    assert (profile.cpu_cores, expected_run_s(profile)) == (cores, run_s)
