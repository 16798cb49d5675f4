"""Which environment variables functions get, and how long they are kept."""

import sqlite3
from contextlib import closing

import pytest

import roost
from harness import User, wait_for
from roost.invoker.variables import container_defaults, worker_environment
from roost.model.settings.variables import Variables, encoded

APP = """
    import os, subprocess
    import roost

    AT_IMPORT = os.environ.get("BUCKET", "default")

    @roost.function
    def see(*names):
        return [AT_IMPORT, *(os.environ.get(name) for name in names)]

    @roost.function(env={"BUCKET": "own", "OMP_NUM_THREADS": "3"})
    def own():
        return see("BUCKET", "OMP_NUM_THREADS", "STAGE")

    @roost.function
    def named():
        return see("STAGE", "PASSED", "UNNAMED", "TZ")

    @roost.function
    def hashed():
        return hash("text"), os.environb.get(b"RAW")

    @roost.function
    def picky(number):
        assert os.path.exists("mended") or number
        print("bucket", os.environ.get("BUCKET"))

    def main(*names):
        if names == ("map",):
            return list(picky.map(range(2), return_exceptions=True)) and None
        assert hashed() == hashed.remote() or "PYTHONHASHSEED" not in os.environ
        return see(*names), see.remote(*names), own.remote()
"""


def stored(user):
    """How many versions have variables in the store."""
    with closing(sqlite3.connect(user.home / "roost.db")) as db:
        return db.execute("SELECT count(*) FROM entities WHERE kind = 'variables'").fetchone()[0]


def test_a_runs_functions_see_its_environment_and_nothing_is_kept(user):
    env = {"BUCKET": "prod-bucket", "PYTHONHASHSEED": "7", "RAW": "caf\udce9", "STAGE": "s"}
    ran = user.roost("run", "--json", user.write("app.py", APP), "ROOST_HOME", env=env)
    assert ran.stderr == ""
    _, theirs, own = user.json("run", "app.py", "ROOST_HOME", env=env)["result"]
    assert theirs == ["prod-bucket", None]
    assert own == ["own", "own", "3", "s"]
    assert stored(user) == 0


@pytest.mark.long
def test_a_server_gives_its_proxy_and_caches_and_a_deploy_what_it_names(user, tmp_path_factory):
    node = {"http_proxy": "http://127.0.0.1:9", "HF_HOME": "/hf", "TZ": "UTC", "HF_TOKEN": "x"}
    server = user.serve(env=node)
    user.write("app.py", APP)
    assert user.json("run", "app.py", *node)["result"][1][1:] == [*[*node.values()][:2], None, None]

    user.write(".env", '\ufeff# why\r\nexport BUCKET=file\r\nSTAGE="a b"\r\nROOST_TOKEN=t\r\n')
    given = ["--env-file", ".env", "--env", "BUCKET=flag=1", "--env", "PASSED"]
    release = user.roost("deploy", "app.py", *given, env={"PASSED": "p", "UNNAMED": "u"})
    seen = server.call("app.named")["result"]
    assert seen == ["flag=1", "a b", "p", None, "UTC"]
    assert server.call("app.own")["result"] == ["own", "own", "3", "a b"]
    shown = [user.roost(command, "--json").stdout for command in ("apps", "functions")]
    assert "flag=1" not in release.stdout + release.stderr + "".join(shown)

    assert "BUCKET, PASSED, STAGE" in user.roost("deploy", "app.py").stderr
    assert server.call("app.see")["result"] == ["default"]
    server.stop()
    server = user.serve()
    user.roost("rollback", "app")
    assert server.call("app.own")["result"] == ["own", "own", "3", "a b"]

    stranger = User(tmp_path_factory.mktemp("stranger"))
    stranger.env |= {"ROOST_URL": server.url, "ROOST_TOKEN": server.token, "BUCKET": "prod"}
    ran = stranger.roost("run", "--env", "STAGE=s", user.folder / "app.py", "STAGE")
    assert ran.stdout.startswith("(['prod', 's'], ['default', 's']")
    assert "--env" in ran.stderr


@pytest.mark.long
@pytest.mark.parametrize("mended_code", [(), ("app.py",)])
def test_a_retry_has_the_runs_variables_which_go_once_it_has_succeeded(user, mended_code):
    user.roost("run", user.write("app.py", APP), "map", env={"BUCKET": "b"})
    (job,) = user.json("jobs")["jobs"]
    assert stored(user) == 1
    user.write("mended", "")
    user.roost("retry", job["id"], *mended_code)
    assert user.roost("logs", "app.picky").stdout.count("bucket b") == 2
    user.serve()
    wait_for(lambda: stored(user) == 0)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--env", "UNSET_NAME"], "UNSET_NAME has no =VALUE"),
        (["--env", "=1"], "name"),
        (["--env", "ROOST_URL=x"], "Roost's own"),
        (["--env-file", "gone"], "gone"),
        (["--env-file", "broken"], "line 2"),
        (["--env-file", "large"], "BIG is over the limit"),
    ],
)
def test_bad_variables_are_refused_without_their_values(user, words, cause):
    user.write("broken", "A=1\nB='hunter2\n")
    user.write("large", f"BIG={'hunter2' * 20_000}")
    said = user.roost("deploy", "app.py", *words, status=2).stderr
    assert cause in said
    assert "hunter2" not in said


@pytest.mark.parametrize("env", [["A"], {"A": 1}, {"A=": "b"}, {"A": "\0"}, {"ROOST_URL": "x"}])
def test_a_bad_env_is_refused_where_it_is_written(env):
    with pytest.raises(roost.InvalidInput):
        roost.function(env=env)


def test_only_folders_count_as_caches():
    node = {"NUMBA_CACHE_DIR": "/n", "XDG_CACHE_HOME": "/x", "REDIS_CACHE": "redis://:pw@host"}
    assert worker_environment(node).keys() & node.keys() == {"NUMBA_CACHE_DIR", "XDG_CACHE_HOME"}


def test_a_container_gets_nothing_that_holds_only_on_its_node():
    node = {"https_proxy": "http://u:pw@proxy:3128", "http_proxy": "127.0.0.1:3128"}
    given = Variables(inherited=encoded({"BUCKET": "b", "PATH": "/bin", "PYTHONPATH": "/lib"}))
    assert container_defaults(node, given, trusted=False) == {"BUCKET": "b"}
    assert container_defaults(node, given, trusted=True).keys() == {"BUCKET", "https_proxy"}
