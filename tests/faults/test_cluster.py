"""An error in Roost's own code on a node, or in sending to one, fails the call."""

import pytest

from cluster.machines import Machines
from faults.bugs import Bugs, check_crashed, tracebacks, wait_until_nothing_runs
from runtime.support import deploy_app

pytestmark = pytest.mark.long

APP = """
    @roost.function
    def warm(value):
        return 1

    @roost.function(keep_alive_s=0)
    def fresh():
        return 1
"""


def test_a_bug_on_a_clusters_node_fails_its_call(nats, tmp_path):
    # An argument that the node has to fetch.
    value = "x" * 100_000
    on_node = [
        "invoker.invoker:Invoker._dispatch",
        "store.blobs:Blobs.fetch",
        "worker.meter:Meter.end",
    ]
    on_head = "bus.nats.hub:Hub.to_node"
    machines = Machines(tmp_path, "--bus", nats.url)
    node_bugs = Bugs(machines.user("node"), on_node)
    head_bugs = Bugs(machines.user("head"), [on_head])
    try:
        head = machines.serve("head")
        machines.join(head, "node")
        deploy_app(head, "app", APP)
        for place in on_node:
            with node_bugs.at(place):
                record = head.call("app.warm", value=value + place)
            check_crashed(record, "worker" if place.startswith("worker") else "invoker", place)
            assert tracebacks(tmp_path / "node" / "server-node.log", place) == 1
            assert head.call("app.warm", value=value)["status"] == "succeeded"
        with head_bugs.at(on_head):
            check_crashed(head.call("app.fresh"), "controller", on_head)
        assert head.call("app.fresh")["status"] == "succeeded"
        wait_until_nothing_runs(head)
    finally:
        node_bugs.expect_tracebacks()
        head_bugs.expect_tracebacks()
        machines.close()
