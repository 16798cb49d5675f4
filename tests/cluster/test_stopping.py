"""Stopping a whole cluster, in any order, loses no call that ends within the drain."""

import pytest

from cluster.machines import statuses, ticket, wait_until_ready
from harness import wait_for
from runtime.support import deploy_app, files_holding, output, result

pytestmark = pytest.mark.long

APP = """
    @roost.function
    def work(gate, times):
        wait_at(gate)
        print("ended")
        return "made".upper() * times
"""


def start_calls(machines, gate, sizes):
    server = machines.serve("server")
    node = machines.join(server, "node")
    deploy_app(server, "app", APP)
    calls = {server.spawn("app.work", gate=gate, times=times): times for times in sizes}
    gate.reached(len(sizes))
    return server, node, calls


def assert_succeeded_once(server, gate, calls):
    for call, times in calls.items():
        record = server.final(call)
        assert (record["status"], record["attempts"]) == ("succeeded", 1)
        assert server.get(f"/v1/calls/{call}/result") == "MADE" * times
        assert output(server, call) == "ended\n"
    assert len(gate.visits) == len(calls)


def test_a_controller_outlasts_the_calls_of_a_node_that_is_stopping(machines, gate):
    server, node, calls = start_calls(machines, gate, [1])
    node.terminate()
    wait_for(lambda: statuses(server) == {"node": "draining"})
    server.process.terminate()
    gate.open()
    assert (node.wait(60), server.process.wait(60)) == (0, 0)
    assert_succeeded_once(machines.serve("server"), gate, calls)


@pytest.mark.parametrize("sizes", [[1], [1, 500_000]])
def test_a_node_that_stops_after_its_controller_delivers_at_its_next_start(machines, gate, sizes):
    server, node, calls = start_calls(machines, gate, sizes)
    assert server.stop() == 0
    node.terminate()
    gate.open()
    assert node.wait(60) == 0
    (kept,) = machines.user("node").home.rglob("handover")
    assert kept not in files_holding(kept.parent, "MADE")

    server = machines.serve("server")
    machines.joined("node", machines.start_node("node", "--join", ticket(server)))
    assert_succeeded_once(server, gate, calls)
    wait_until_ready(server, "node")
    assert result(server.call("app.work", gate=gate, times=1)) == "MADE"
    assert not kept.exists()
