"""Components on a real server. The programs in parts.py make their own assertions."""

from pathlib import Path

import pytest

from harness import User, is_alive, needs_two_cores, wait_for
from runtime.support import result

pytestmark = pytest.mark.long

PARTS = Path(__file__).with_name("parts.py")

pytestmark = needs_two_cores


@pytest.fixture(scope="module")
def two_nodes(tmp_path_factory):
    user = User(tmp_path_factory.mktemp("two-nodes"))
    yield user.serve("--nodes", 2)
    user.close()


def run(server, *args):
    return server.user.roost("run", PARTS, *args)


def test_calls_behave_alike_wherever_a_component_lives(two_nodes):
    assert run(two_nodes, "everywhere").stderr == ""
    hosts = two_nodes.get("/v1/calls?function=parts.__components__")["calls"]
    assert {(call["node"], call["status"]) for call in hosts[:2]} == {
        ("node-1", "succeeded"),
        ("node-2", "succeeded"),
    }
    assert all(call["usage"]["cpu_s"] > 0 for call in hosts)


def test_components_on_two_nodes_call_each_other_and_run_in_parallel(two_nodes, tmp_path):
    run(two_nodes, "between_nodes", tmp_path)
    assert len(list(tmp_path.iterdir())) == 2


def test_state_moves_and_what_cannot_is_reported_and_stays(two_nodes, tmp_path):
    assert "roost: Thing cannot move: its state" in run(two_nodes, "moves", tmp_path).stderr


def test_a_dead_host_gives_clear_errors_and_is_replaced(two_nodes):
    assert run(two_nodes, "death").stderr == ""


def test_two_hundred_moves_with_failures_lose_repeat_and_reorder_nothing(two_nodes):
    assert run(two_nodes, "two_hundred_moves").stderr == ""


def test_spawned_calls_of_every_site_end_before_the_program_does(two_nodes):
    seen = run(two_nodes, "unawaited")
    assert seen.stdout == "said 0\nsaid 1\nsaid 2\n" and "KeyError('unseen')" in seen.stderr


def test_a_killed_clients_components_are_freed(two_nodes):
    client = two_nodes.user.start("run", PARTS, "linger")
    pid = int(client.stdout.readline())
    client.kill()
    wait_for(lambda: not is_alive(pid))


def test_a_deployed_function_can_be_the_client(two_nodes):
    two_nodes.user.roost("deploy", PARTS)
    assert result(two_nodes.call("parts.from_a_function")) == ["there", True]


def test_inline_needs_no_server(user):
    script = f"""
        import sys, roost
        sys.path.insert(0, {str(PARTS.parent)!r})
        import parts
        with roost.inline():
            parts.behave_alike("client")
            print(roost.where(parts.Thing.options(anchor="storage")()))
    """
    assert user.python(script).stdout == "client\n"
