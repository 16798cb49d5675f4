import math
from dataclasses import replace
from random import Random

import pytest

from roost.model.limits import MB
from roost.model.nodes import NodeInfo
from roost.policy.nodes.place import place
from roost.policy.nodes.request import Request, WorkerKind
from roost.policy.nodes.scoring import Happiness
from roost.policy.nodes.state import NodeState


def decide(input_mb, running, backlog=1):
    """A call of 1 s, with some like it running on the storage node, and a link of 100 MB/s."""
    nodes = [
        NodeState(NodeInfo(name, (0,), 1.0, 4096 * MB, 64, 200.0 * MB, 100.0 * MB, labels))
        for name, labels in (("storage", ("logs",)), ("other", ()))
    ]
    kind = WorkerKind("v", "app.scan", input_at="logs", input_bytes=input_mb * MB)
    request = Request(kind, run_s=1.0, backlog=backlog)
    for worker in range(running):
        nodes[0].occupy(worker, replace(request), 1, 0.0)
        nodes[0].started(worker)
    placement, chosen = place(Happiness(), nodes, request, 0.5, Random(0))
    return chosen and nodes[chosen[0]].info.name, placement.candidates[1]


@pytest.mark.parametrize(
    ("input_mb", "running", "backlog", "expected"),
    [
        (1, 0, 1, "storage"),
        (10, 1, 1, "other"),
        (1000, 1, 1, "storage"),
        (10, 2, 1, "other"),
        (1000, 2, 1, None),
        (1000, 2, 50, "other"),
    ],
)
def test_bytes_are_moved_only_when_that_is_quicker(input_mb, running, backlog, expected):
    assert decide(input_mb, running, backlog)[0] == expected


def test_the_reasons_show_the_cost_of_moving():
    assert decide(300, 0)[1].terms["input"] == pytest.approx(-math.log(4))
    assert decide(1000, 2)[1].limit == "input"
