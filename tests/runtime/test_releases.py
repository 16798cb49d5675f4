"""Moving between an app's versions."""

from harness import is_alive, wait_for
from runtime.support import deploy_app, refusal, result, worker_states

APP = """
    @roost.function(min_warm={min_warm})
    def which(gate=None):
        if gate:
            wait_at(gate)
        return {number}
"""


def release(server, app, number, min_warm=0):
    return deploy_app(server, app, APP.format(number=number, min_warm=min_warm))


def rollback(server, app, query=""):
    return server.request("POST", f"/v1/apps/{app}/rollback{query}")


def test_rollbacks_go_further_back_or_to_any_version(server):
    versions = [release(server, "steps", number) for number in range(3)]
    for number in (1, 0):
        assert rollback(server, "steps").json["version"] == versions[number]
        assert result(server.call("steps.which")) == number
    assert "no earlier version" in refusal(rollback(server, "steps"))
    assert rollback(server, "steps", f"?to={versions[2]}").status == 200
    assert result(server.call("steps.which")) == 2
    foreign = release(server, "foreign", 9)
    assert "has no version" in refusal(rollback(server, "steps", f"?to={foreign}"))


def test_a_rollback_to_a_version_that_is_still_loaded_does_not_double_min_warm(server, gate):
    release(server, "quick", 0, min_warm=2)
    running = server.spawn("quick.which", gate=gate)
    gate.reached()
    release(server, "quick", 1)
    assert rollback(server, "quick").status == 200
    gate.open()
    assert result(server.final(running)) == 0
    wait_for(lambda: worker_states(server, "quick.which") == ["idle"] * 2, timeout_s=20)


def test_undeploying_lets_a_running_call_finish_and_then_ends_the_workers(server, gate):
    release(server, "gone", 0, min_warm=2)
    running = server.spawn("gone.which", gate=gate)
    (pid,) = gate.reached()
    assert server.request("DELETE", "/v1/apps/gone").status == 200
    assert server.request("POST", "/v1/functions/gone.which/calls", {}).status == 404
    assert rollback(server, "gone").status == 404
    gate.open()
    assert result(server.final(running)) == 0
    wait_for(lambda: not is_alive(pid) and not worker_states(server, "gone.which"))
