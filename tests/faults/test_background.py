"""Periodic work that raises is logged and carries on, and /healthz says so while it lasts."""

import pytest

from faults.bugs import Bugs, names, part_of, tracebacks
from harness import User, wait_for
from runtime.support import deploy_app

pytestmark = pytest.mark.long

PERIODIC = [
    "scheduler.workers.fusion:review",
    "scheduler.workers.nodes:on_heartbeat",
    "controller.records.retention:Retention.sweep",
    "controller.apps.schedules:Schedules.fire_due",
    "scheduler.workers.warmth:look_ahead",
    "openwhisk.activations.alarms:Alarms._fire_due",
    "invoker.process.zygotes:Zygotes.sweep",
    "invoker.decisions.profiler:Profiler.report",
]
DELETING = "store.blobs.files:Blobs.delete"
COLLECTING = "host.environments:Environments.collect"

APP = """
    @roost.function(min_warm=1)
    def pid():
        return os.getpid()

    @roost.function(keep_payloads=False)
    def unkept(value):
        return len(value)
"""


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    user = User(tmp_path_factory.mktemp("background"))
    bugs = Bugs(user, [*PERIODIC, DELETING])
    # So that retention comes round each second.
    server = user.serve("--retention-days", 2 / 86400)
    deploy_app(server, "app", APP)
    yield server, bugs
    bugs.expect_tracebacks()
    user.close()


def complaint(server, **headers):
    reply = server.request("GET", "/healthz", None, headers)
    return reply.json["error"]["message"] if reply.status == 503 else ""


@pytest.mark.parametrize("place", PERIODIC)
def test_periodic_work_that_raises_carries_on(planted, place):
    server, bugs = planted
    with bugs.at(place):
        assert names(wait_for(lambda: complaint(server)), part_of(place), place)
        assert server.call("app.pid")["status"] == "succeeded"
    wait_for(lambda: not complaint(server))
    assert tracebacks(server.log, place) == 1


def test_a_blob_that_cannot_be_deleted_stops_nothing_else_and_goes_once_it_can(planted):
    server, bugs = planted
    blobs = server.user.home / "blobs"

    def files():
        return {path for path in blobs.rglob("*") if path.is_file()}

    before = files()
    with bugs.at(DELETING):
        assert server.call("app.unkept", value="x" * 100_000)["status"] == "succeeded"
        assert "PermissionError: a planted bug" in wait_for(lambda: complaint(server))

        # Anyone learns what fails, but not the error's text.
        public = complaint(server, Authorization="")
        assert public == "deleting transient payloads keeps failing: PermissionError"
        assert server.request("GET", "/healthz?background=0").status == 200
        assert server.causes() == {"internal_error"}

        def workers():
            lines = server.request("GET", "/metrics").body.decode().splitlines()
            return sum(float(each.split()[-1]) for each in lines if "prewarms_total{" in each)

        started = workers()
        server.user.python(f"import os; os.kill({server.call('app.pid')['result']}, 9)")
        wait_for(lambda: workers() > started)
    wait_for(lambda: not complaint(server) and files() <= before)
    assert tracebacks(server.log, DELETING) == 1


def test_hourly_work_that_raises_is_tried_again_soon(user):
    bugs = Bugs(user, [COLLECTING])
    with bugs.at(COLLECTING):
        server = user.serve()
        bugs.expect_tracebacks()
        assert names(wait_for(lambda: complaint(server)), "server", COLLECTING)
        # A client that chooses among several URLs still takes this one.
        urls = {"ROOST_URL": f"{server.url},{server.url}", "ROOST_TOKEN": server.token}
        assert user.json("nodes", env=urls)["nodes"]
