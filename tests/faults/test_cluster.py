"""An error in Roost's own code on a node, or on the way to or from one, ends no call in silence."""

import pytest

from cluster.machines import Machines
from faults.bugs import Bugs, check_crashed, names, tracebacks, wait_until_nothing_runs
from harness import wait_for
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

ON_THE_NODE = {
    "invoker.invoker:Invoker._dispatch": "invoker",
    "store.blobs.files:Blobs.fetch": "invoker",
    "bus.ledger:Ledger.note_dispatch": "invoker",
    "worker.measuring.meter:Meter.end": "worker",
}
SEALING = "bus.nats.frames:Seal.close_frame"
SENDING = "bus.nats.hub:Hub.to_node"
READING = "bus.nats.hub:_sender"
WATCHING = "bus.nats.members:Members.nodes"


@pytest.fixture(scope="module")
def cluster(nats, tmp_path_factory):
    machines = Machines(tmp_path_factory.mktemp("cluster"), "--bus", nats.url)
    node_bugs = Bugs(machines.user("node"), [*ON_THE_NODE, SEALING])
    head_bugs = Bugs(machines.user("head"), [SENDING, READING, WATCHING])
    try:
        head = machines.serve("head")
        machines.join(head, "node")
        deploy_app(head, "app", APP)
        yield head, head_bugs, node_bugs, machines.user("node").folder / "server-node.log"
    finally:
        node_bugs.expect_tracebacks()
        head_bugs.expect_tracebacks()
        machines.close()


@pytest.mark.parametrize(("place", "part"), ON_THE_NODE.items())
def test_a_bug_on_a_node_fails_the_call(cluster, place, part):
    head, _, bugs, log = cluster
    # So large that the node has to fetch it.
    value = place * 10_000
    with bugs.at(place):
        check_crashed(head.call("app.warm", value=value), part, place)
    assert tracebacks(log, place) == 1
    assert head.call("app.warm", value=value)["status"] == "succeeded"
    wait_until_nothing_runs(head)


@pytest.mark.parametrize("place", [SENDING, READING])
def test_a_bug_in_the_controllers_end_of_the_bus_fails_the_call(cluster, place):
    head, bugs, _, _ = cluster
    with bugs.at(place):
        check_crashed(head.call("app.fresh"), "controller", place)
    assert head.call("app.fresh")["status"] == "succeeded"
    wait_until_nothing_runs(head)


def test_a_frame_that_a_bug_loses_is_made_good(cluster):
    head, _, bugs, log = cluster
    with bugs.at(SEALING, "once"):
        assert head.call("app.fresh")["status"] == "succeeded"
    assert tracebacks(log, SEALING) == 1


def test_a_loop_of_the_bus_that_raises_is_started_again(cluster):
    head, bugs, _, _ = cluster
    with bugs.at(WATCHING):
        wait_for(lambda: head.request("GET", "/healthz").status == 503)
        assert names(
            head.request("GET", "/healthz").json["error"]["message"], "controller", WATCHING
        )
        assert head.call("app.fresh")["status"] == "succeeded"
    wait_for(lambda: head.request("GET", "/healthz").status == 200)
