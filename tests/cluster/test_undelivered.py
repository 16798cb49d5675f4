"""Calls that were sent to a node after its death run elsewhere, and none runs twice."""

import signal

import pytest

from cluster.machines import APP, Machines, statuses, wait_until_ready
from daemons import Nats
from harness import wait_for
from runtime.support import Gate, deploy_app, failure, result, status

pytestmark = pytest.mark.long


def send_to_the_node(server, gate):
    call = server.spawn("app.hold", gate=gate)
    wait_for(lambda: status(server, call) == "running")
    return call


def test_only_calls_that_nats_never_delivered_are_run_again(nats_server, tmp_path):
    gate, unsure, unsent = (Gate(tmp_path / name) for name in ("gate", "unsure", "unsent"))
    unsure.open()
    unsent.open()
    with Nats(tmp_path / "nats", server=nats_server) as nats:
        machines = Machines(tmp_path, "--bus", nats.url)
        try:
            server = machines.serve("server")
            node = machines.join(server, "node")
            deploy_app(server, "app", APP)
            # Known to want no CPU, several go to the node at once.
            for _ in range(3):
                server.call("app.hold", gate=unsure)
            begun = server.spawn("app.hold", gate=gate)
            gate.reached()
            connections = nats.monitor("connz")["num_connections"]
            node.send_signal(signal.SIGSTOP)
            delivered = send_to_the_node(server, unsure)
            node.kill()
            wait_for(lambda: nats.monitor("connz")["num_connections"] < connections)
            undelivered = send_to_the_node(server, unsent)

            # The two ways in which a death is noticed.
            if nats_server == "nats-server":
                machines.join(server, "other")
                wait_for(lambda: "node" not in statuses(server))
            else:
                machines.joined("node", machines.start_node("node"))
                wait_until_ready(server, "node")
            record = server.final(undelivered)
            assert (result(record), record["attempts"]) == ("done", 1)
            assert failure(server.final(begun))["kind"] == "node_lost"
            # The frozen node may have had it, unless NATS was slower than the kill.
            ran = server.final(delivered)["status"] == "succeeded"
            assert [len(each.visits) for each in (gate, unsure, unsent)] == [1, 3 + ran, 1]
        finally:
            machines.close()
