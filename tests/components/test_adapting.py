"""Components that move by themselves on a real server, and the route that their reports take."""

import re
from pathlib import Path

import pytest

from harness import User, wait_for

ADAPTING = Path(__file__).with_name("adapting.py")
ROUTE = "/v1/sdk/components"

PART = {"id": "a", "name": "A", "site": "client"}
SITE = {"name": "client", "speed": 1, "cpus": 1, "cores": 1, "others_cores": None}
REPORT = {"window_s": 1, "parts": [PART], "flows": [], "sites": [SITE], "links": []}
FLOW = {"caller": "a", "callee": "b", "calls_per_s": 1, "bytes_per_s": 1}
STEP = {"id": "a", "name": "A\x1b[2J", "source": "client", "target": "node-1"}
PLAN = {
    "node": "node-1", "steps": [STEP], "gain": -0.5, "others_gain": 0.9, "cost_s": 0.1,
    "horizon_s": 2, "reason": "a test",
}  # fmt: skip
MOVE = {
    "number": 1, "at": 0, "plan": PLAN, "steps_made": 0, "error": "no", "held_s": 0,
    "state_bytes": 0, "before": {"calls_per_s": 0, "bytes_per_s": 0, "cpu_cores": 0, "stall": 0},
}  # fmt: skip


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    user = User(tmp_path_factory.mktemp("adapting"))
    yield user.serve()
    user.close()


@pytest.fixture(scope="module")
def host(server):
    """The id of a running call that hosts components."""
    client = server.user.start("run", ADAPTING, "idle")
    assert client.stdout.readline()
    yield latest_host(server)
    client.terminate()


def latest_host(server):
    return server.get("/v1/calls?function=adapting.__components__")["calls"][0]["id"]


def moves_of(server, call_id):
    return server.get(f"/v1/calls/{call_id}/explain")["moves"]


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"parts": [PART] * 257}, "limit of 256"),
        ({"parts": [PART] * 2}, "twice"),
        ({"parts": [PART | {"site": "nowhere"}]}, "lacks"),
        ({"parts": [PART | {"cpu_cores": -1}]}, "cpu_cores must be"),
        ({"parts": [PART | {"memory_bytes": 10**30}]}, "memory_bytes must be"),
        ({"parts": [PART | {"name": "x" * 300}]}, "longer"),
        ({"sites": [SITE | {"speed": 0}]}, "speed must be"),
        ({"flows": [FLOW]}, "lacks"),
        ({"links": None}, "cannot be read"),
    ],
)
def test_a_bad_report_is_refused(server, change, complaint):
    reply = server.request("POST", ROUTE, {"hosts": [], "report": REPORT | change})
    assert reply.status == 400 and complaint in reply.json["error"]["message"]


def test_only_a_hosts_owner_reports_on_it(server, host):
    def status(token):
        headers = {"Authorization": f"Bearer {token}"}
        return server.request("POST", ROUTE, {"hosts": [host]}, headers).status

    assert status(server.request("POST", "/v1/namespaces", {"name": "other"}).json["token"]) == 404
    assert status(server.request("POST", "/v1/tokens", {"app": "adapting"}).json["token"]) == 403
    assert status(server.token) == 200


def test_a_record_keeps_the_last_hundred_moves_and_the_last_account_of_each(server, host):
    for numbers, error in ((range(100), "first"), (range(99, 120), "second")):
        moves = [MOVE | {"number": number, "error": error} for number in numbers]
        assert server.request("POST", ROUTE, {"hosts": [host], "moves": moves}).status == 200
    assert [move["error"] for move in moves_of(server, host)] == ["first"] * 79 + ["second"] * 21
    shown = server.user.roost("explain", host).stdout
    assert "(not moved)" in shown and "It failed: second" in shown and "\x1b" not in shown
    assert (
        server.request("POST", ROUTE, {"hosts": [], "moves": [MOVE | {"at": 1e14}]}).status == 400
    )


@pytest.mark.slow
def test_a_selective_filter_moves_to_its_data_and_explain_shows_it(server):
    client = server.user.start("run", ADAPTING, "selective", stdin=-1)
    assert client.stdout.readline() == "node-1\n"
    host = latest_host(server)
    (move,) = wait_for(lambda: [m for m in moves_of(server, host) if m["measured"]["after"]])
    assert move["predicted"]["benefit_s"] > move["predicted"]["cost_s"]
    assert move["measured"]["gain"] > 0

    said = client.communicate("", timeout=30)[1]
    assert said == f"roost: moved 1 component; for why, see `roost explain {host}`\n"
    shown = server.user.roost("explain", host).stdout
    assert re.search(r"Filter#\w+ from client to node-1.*time saved +\d+% +\d+%", shown, re.DOTALL)


@pytest.mark.slow
def test_what_was_moved_by_hand_or_is_stuck_is_left_alone(server):
    assert "moved 1 component;" in server.user.roost("run", ADAPTING, "left_alone").stderr


@pytest.mark.slow
def test_adapting_can_be_turned_off(server):
    assert server.user.roost("run", ADAPTING, "turned_off").stderr == ""


@pytest.mark.slow
def test_a_failing_manager_says_so_once_and_does_no_harm(server):
    said = server.user.roost("run", ADAPTING, "broken_manager").stderr
    assert said.count("\n") == 1 and "components stay where they are" in said
