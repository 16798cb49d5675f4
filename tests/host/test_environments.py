"""Environments from deploy to call, built from tiny wheels in a folder."""

import signal

import pytest

from projects.packages import add_wheel, make_wheel

pytestmark = pytest.mark.long

APP = """
    import sys, time
    import roost, tiny

    @roost.function
    def version():
        return tiny.VERSION

    def main(then="return"):
        print(tiny.VERSION, version.remote(), flush=True)
        if then == "exit":
            sys.exit(7)
        while then == "wait":
            time.sleep(0.01)
        return "done"
"""


@pytest.fixture(scope="module")
def pip(server):
    """pip's settings, which only the commands have and not the server."""
    wheels = server.user.folder / "wheels"
    make_wheel(wheels, "tiny", 1)
    make_wheel(wheels, "tiny", 2, "roost>=99")
    return {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(wheels)}


def write(user, name, requirements, code=APP):
    user.write(f"{name}/app.py", code)
    return user.write(f"{name}/requirements.txt", requirements).parent


def test_only_a_changed_requirement_rebuilds_and_the_next_call_sees_it(server, pip):
    def deploy(*contents):
        release = server.user.json("deploy", write(server.user, "shop", *contents), env=pip)
        return release["environment"], server.call("shop.version")["result"]

    assert deploy("tiny==1") == ("built", 1)
    assert deploy("# pinned\ntiny==1\nroost", APP.replace("done", "over")) == ("reused", 1)
    assert deploy("tiny==2", APP.replace("done", "over")) == ("built", 2)

    refused = server.user.roost("deploy", write(server.user, "shop", "tiny==3"), env=pip, status=1)
    assert "tiny==3" in refused.stderr
    assert server.call("shop.version")["result"] == 2
    assert server.request("POST", "/v1/apps/shop/rollback").json["environment"] == "reused"
    assert server.call("shop.version")["result"] == 1


def test_the_apps_index_comes_before_the_users_and_the_servers(user):
    for name, version in (("theirs", 1), ("own", 2)):
        add_wheel(user.folder / name, "tiny", version)
    user.env["UV_DEFAULT_INDEX"] = (user.folder / "theirs").as_uri()
    server = user.serve()
    user.roost("deploy", write(user, "plain", "tiny"))
    user.roost("deploy", write(user, "picky", f"-i {(user.folder / 'own').as_uri()}\ntiny"))
    assert [server.call(f"{app}.version")["result"] for app in ("plain", "picky")] == [1, 2]


def test_main_runs_in_the_environment_and_its_ending_passes_through(server, pip):
    user, app = server.user, write(server.user, "script", "tiny<2")
    assert user.json("run", app, env=pip)["result"] == "done"
    assert user.roost("run", app, "exit", env=pip, status=7).stdout == "1 1\n"
    waiting = user.start("run", app, "wait", env=pip)
    assert waiting.stdout.readline() == "1 1\n"
    waiting.send_signal(signal.SIGINT)
    assert "Traceback" not in waiting.communicate(timeout=60)[1]
    assert waiting.returncode == 130


def test_find_links_may_name_a_folder_of_the_app(server):
    app = write(server.user, "two words", "--no-index\n--find-links ./wheels\ntiny")
    make_wheel(app / "wheels", "tiny", 3)
    server.user.roost("deploy", "--name", "vendored", app)
    assert server.call("vendored.version")["result"] == 3


def test_a_change_to_a_package_within_the_app_is_seen(server, pip):
    user, app = server.user, write(server.user, "local", "./lib")
    project = """
        project = {name = "tiny", version = "1"}
        build-system = {requires = ["uv_build"], build-backend = "uv_build"}
    """
    user.write("local/lib/pyproject.toml", project)
    for version in (1, 2):
        user.write("local/lib/src/tiny/__init__.py", f"VERSION = {version}")
        assert user.roost("run", app, env=pip).stdout == f"{version} {version}\ndone\n"


@pytest.mark.timeout(600)
def test_an_app_may_pin_older_packages_than_roosts_own(server):
    source = """
        # /// script
        # dependencies = ["numpy==2.3.2", "msgspec==0.20.0"]
        # ///
        import importlib.util
        import msgspec, numpy, roost

        @roost.function
        def double(values):
            return numpy.asarray(values) * 2

        @roost.function
        def report():
            leaked = importlib.util.find_spec("starlette") is not None
            return numpy.__version__, msgspec.__version__, leaked, double.remote(numpy.arange(3))
    """
    server.deploy(source, "old")
    assert server.call("old.report")["result"] == ["2.3.2", "0.20.0", False, [0, 2, 4]]
