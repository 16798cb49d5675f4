"""What stays loaded as a minute begins."""

from roost.model.nodes import NodeInfo
from roost.policy.nodes.request import Request, WorkerKind
from roost.policy.nodes.state import NodeState, WorkerState
from roost.policy.warmth.unloading import keep_zygotes, rank_workers


def test_the_longest_idle_go_and_the_rest_share_the_chance():
    traits = {
        "oldest": {"since_s": 1},
        "older": {"since_s": 2},
        "just used": {"since_s": 60},
        "busy": {"calls": 1},
        "min_warm": {"for_min_warm": True},
    }
    request = Request(WorkerKind("v", "app.f"))
    workers = [(name, WorkerState(0, request, **each)) for name, each in traits.items()]
    assert [name for name, _ in rank_workers(workers, 4, 1.0, 60)] == ["oldest"]
    assert [worker.chance for _, worker in workers] == [1 / 5, 1 / 4, None, None, 1]
    assert [name for name, _ in rank_workers(workers, 0, None, 60)] == ["older", "oldest"]


def test_a_wanted_zygote_stays_beside_its_workers_or_else_on_one_node():
    nodes = [NodeState(NodeInfo(name, (0,), 1.0, 2**30, 8, 1e8, 1e8)) for name in "abc"]
    for node in nodes:
        node.loaded = {"used": 1, "bare": 1, "unwanted": 1}
    nodes[0].draining = True
    nodes[2].occupy(1, Request(WorkerKind("used", "app.f")), 1, 0.0)
    assert [each[1:] for each in keep_zygotes(nodes, {"used": 2.0, "bare": 1.0})] == [
        ([], ["used", "bare", "unwanted"]),
        (["bare"], ["used", "unwanted"]),
        (["used"], ["bare", "unwanted"]),
    ]
    assert nodes[1].zygote_savings_s == {"used": 2.0, "bare": 1.0, "unwanted": 0.0}
