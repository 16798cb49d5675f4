"""An error in Roost's own code fails the call or the deploy, and its container goes."""

import sys

import pytest

from dockerd import Dockerd
from faults.bugs import Bugs, check_crashed, names, wait_until_nothing_runs
from harness import wait_for
from runtime.support import deploy_app, write_app

pytestmark = pytest.mark.long

APP = """
    @roost.function(keep_alive_s=0)
    def fresh():
        return 1
"""

PREPARING = "invoker.docker.containers:Containers._prepare"
PLACES = [PREPARING, "invoker.docker.container:_send_job", "invoker.workers.link:WorkerLink.frames"]


def test_a_bug_in_starting_or_hearing_a_container(network, user):
    with Dockerd() as engine:
        engine.make_image("python:{}.{}-slim".format(*sys.version_info))
        bugs = Bugs(user, PLACES)
        user.env["DOCKER_HOST"] = f"unix://{engine.socket}"
        server = user.serve("--sandbox", "docker", "--keep-alive-s", 600)
        bugs.expect_tracebacks()
        deploy_app(server, "app", APP)
        for place in PLACES:
            with bugs.at(place):
                check_crashed(server.call("app.fresh"), "invoker", place)
        with bugs.at(PREPARING):
            refusal = user.roost("deploy", write_app(user, "other", APP), status=1).stderr
        assert names(refusal, "invoker", PREPARING)
        assert server.call("app.fresh")["status"] == "succeeded"
        wait_until_nothing_runs(server)
        wait_for(lambda: not engine.docker("ps", "--all", "--quiet").strip())
        assert server.stop() == 0
