"""Nodes and controllers that cannot work together say so, with both releases."""

import signal
import sys

import pytest

from cluster.machines import APP, leads, statuses, ticket
from harness import wait_for
from roost import __version__
from roost.wire.cluster.tickets import read_ticket
from runtime.support import Gate, deploy_app

pytestmark = pytest.mark.long

LATER = [
    sys.executable,
    "-c",
    """
import roost, roost.wire.cluster.tickets
roost.__version__ = "99.0.0"
roost.wire.cluster.tickets.LINK_VERSION += 1
from roost.cli.main import main
main()
""",
]


def names_both(text):
    return any(
        f"Roost {__version__}" in line and "Roost 99.0.0" in line for line in text.splitlines()
    )


def test_a_joining_node_or_standby_of_another_release_is_refused(machines):
    head, other = machines.serve("head"), machines.user("other")
    assert names_both(other.roost("node", "--join", ticket(head), command=LATER, status=2).stderr)
    assert names_both(head.log.read_text())
    assert head.get("/v1/nodes")["absent"] == [] and statuses(head) == {}

    standby = ("serve", "--port", 0, *machines.flags)
    assert names_both(other.roost(*standby, command=LATER, status=2).stderr)
    wait_for(lambda: "the one at http://" in head.log.read_text())
    assert head.get("/v1/nodes")["controllers"] == [head.url]


def test_a_running_node_and_standby_end_when_the_leader_is_upgraded(machines, tmp_path):
    gate = Gate(tmp_path / "gate")
    head, standby = machines.serve("head"), machines.serve("standby")
    node = machines.join(head, "node")
    deploy_app(head, "app", APP)
    paused = (node, standby.process)
    for process in paused:
        process.send_signal(signal.SIGSTOP)
    head.stop(signal.SIGKILL)
    later = machines.serve("head", command=LATER)
    waiting = later.spawn("app.hold", gate=gate)
    for process in paused:
        process.send_signal(signal.SIGCONT)

    assert (node.wait(30), standby.process.wait(30)) == (2, 2)
    assert names_both((machines.user("node").folder / "server-node.log").read_text())
    assert names_both(standby.log.read_text())
    assert f"the node node runs Roost {__version__}" in later.log.read_text()
    assert f"the one at {head.url}" not in later.log.read_text()
    assert leads(later) and statuses(later) == {}
    assert (later.get(f"/v1/calls/{waiting}")["status"], gate.visits) == ("queued", [])


def test_a_node_that_names_no_release_is_of_the_first(machines):
    head = machines.serve("head")
    headers = {"Authorization": f"Bearer {read_ticket(ticket(head)).secret}"}
    reply = head.request("POST", "/v1/data/join", {"name": "old", "link_version": 1}, headers)
    said = f"the controller runs Roost {__version__} and the node old runs Roost 0.1.0"
    assert reply.status == 400 and said in reply.body.decode() and said in head.log.read_text()
