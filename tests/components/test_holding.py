"""A worker that holds components is kept, for as long as that is of any use."""

import time

import pytest

from harness import wait_for
from runtime.support import deploy_app, failure, result, worker_states, workers, write_app

pytestmark = pytest.mark.long

APP = """
    @roost.component(anchor="node-1")
    class Counter:
        count = 0

        def step(self):
            self.count += 1
            return self.count

    steps = []

    @roost.function
    def count():
        # Only the method is kept, and not the proxy.
        steps[:] = steps or [Counter().step]
        return steps[0]()

    @roost.function
    def forget():
        return Counter().step()

    @roost.function
    def other():
        pass

    def main():
        return count.remote(), count.remote()
"""


def counting(user, *flags):
    server = user.serve(*flags)
    deploy_app(server, "app", APP)
    assert result(server.call("app.count")) == 1
    return server


@pytest.mark.parametrize(
    "flags",
    [("--warmth", "fixed:1", "--minute-s", 0.3), ("--keep-alive-s", 0.3)],
    ids=lambda f: f[0],
)
def test_it_outlasts_idleness_unless_it_has_dropped_its_components(user, flags):
    server = counting(user, *flags)
    result(server.call("app.forget"))
    assert len(worker_states(server, "app.__components__")) == 2
    wait_for(lambda: len(workers(server)) == 2)
    assert [w["function"] for w in workers(server) if w["holds_components"]] == ["app.count"]
    assert result(server.call("app.count")) == 2


def test_it_is_not_evicted_and_shuts_no_other_call_out(user):
    server = counting(user, "--max-workers", 2)
    result(server.call("app.other"))
    assert result(server.call("app.forget")) == 1
    assert result(server.call("app.count")) == 2


def test_a_new_release_a_drain_and_a_stop_each_let_it_go(user):
    server = counting(user, "--keep-alive-s", 600, "--drain-s", 600)
    deploy_app(server, "app", APP + "    # Changed.")
    wait_for(lambda: not worker_states(server, "app.__components__"))
    assert result(server.call("app.count")) == 1

    server.request("PUT", "/v1/nodes/node-1/drain")
    wait_for(lambda: not workers(server))
    server.request("DELETE", "/v1/nodes/node-1/drain")
    assert "were lost" in failure(server.call("app.count"))["message"]
    assert result(server.call("app.count")) == 1
    assert server.stop() == 0


def test_a_run_does_not_wait_for_the_components_of_its_functions(user):
    seen = user.roost("run", write_app(user, "app", APP))
    assert (seen.stdout, seen.stderr) == ("(1, 2)\n", "")


def test_no_host_is_started_ahead_of_a_program(user):
    server = counting(user, "--warmth", "fixed:600", "--minute-s", 0.2)
    deploy_app(server, "app", APP + "    # Changed.")
    wait_for(lambda: not worker_states(server, "app.__components__"))
    minute = time.time() // 0.2
    while time.time() // 0.2 < minute + 4:
        assert [worker["function"] for worker in workers(server)] == ["app.count"]
