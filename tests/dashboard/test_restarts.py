"""What `explain` says of calls that outlived their server."""

import shutil

import pytest

from projects.packages import make_wheel

pytestmark = pytest.mark.long

APP = """
    import roost

    @roost.function(labels=["far"])
    def far():
        pass
"""


def test_the_time_before_a_restart_is_not_blamed_on_what_held_a_call_later(user):
    server = user.serve()
    server.deploy(APP)
    call = server.spawn("app.far")
    server.stop()
    server = user.serve("--label", "far")
    assert server.final(call)["status"] == "succeeded"
    # The new server's node and its first worker take a moment too.
    assert set(server.explained(call)) - {"no_node", "start", "cpu_wait"} == {"restart"}


def test_packages_that_can_no_longer_be_installed_are_not_called_a_lost_worker(user):
    wheel = make_wheel(user.folder / "wheels", "tiny", 1)
    user.write("app/requirements.txt", f"--no-index\n--find-links {wheel.parent}\ntiny")
    app = user.write("app/app.py", APP).parent
    server = user.serve("--label", "far")
    user.roost("deploy", app)
    server.stop()
    shutil.rmtree(user.home / "envs")
    wheel.unlink()
    server = user.serve("--label", "far")
    record = server.final(server.spawn("app.far"))
    assert "could not be installed" in record["error"]["message"]
    assert server.explained(record["id"])[0] == "setup"
