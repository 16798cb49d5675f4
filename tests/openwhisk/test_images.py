"""Actions in images, through /api/v1 and on a real engine. The image holds one C program."""

import json
import signal
import subprocess
import sys
import tarfile
import time
import urllib.request
from base64 import b64decode
from itertools import count
from pathlib import Path

import pytest
from wsk import Wsk, notes, zipped

from daemons import program
from dockerd import Dockerd
from harness import User, wait_for
from roost.model.actions.kinds import runtime_image

pytestmark = pytest.mark.long

MB = 2**20
# Its registry is a closed port in the tests' own network.
MISSING_IMAGE = "127.0.0.1:1/missing"
# With a fixed keep-alive, no forecast starts containers behind a test's back.
FLAGS = ("--sandbox", "docker", "--memory-mb", 8000, "--keep-alive-s", 600)

_numbers = count()


@pytest.fixture(scope="module")
def engine(network, tmp_path_factory):
    folder = tmp_path_factory.mktemp("image")
    source = Path(__file__).with_name("action_server.c")
    subprocess.run([program("gcc"), "-static", "-o", folder / "server", source], check=True)
    with tarfile.open(folder / "image.tar", "w") as tar:
        tar.add(folder / "server", "server")
    with Dockerd() as engine:
        for name, words in {"server": [], "deaf": ["deaf"], "quitter": ["quit"]}.items():
            command = json.dumps(["/server", *words])
            engine.docker("import", "-c", f"CMD {command}", folder / "image.tar", name)
        engine.docker("import", folder / "image.tar", "idle")
        engine.make_image("python:{}.{}-slim".format(*sys.version_info))
        for kind in ("nodejs:20", "go:1.20"):
            engine.docker("tag", "server", runtime_image(kind))
        yield engine


@pytest.fixture(scope="module")
def server(engine, tmp_path_factory):
    user = User(tmp_path_factory.mktemp("images"))
    user.env |= engine.env
    yield user.serve(*FLAGS)
    user.close()


@pytest.fixture
def wsk(server):
    return Wsk(server, f"team{next(_numbers)}")


def blackbox(wsk, name, code=None, image="server", **more):
    wsk.action(name, code, "blackbox", image=image, **more)


def containers(engine, wsk):
    return engine.docker("ps", "-aq", "--filter", f"label=roost.namespace={wsk.namespace}").split()


def blamed(wsk, name, word=""):
    """The activation, which must be a developer error, and what it says."""
    activation = wsk.invoke(name, {"do": word}, status=502)
    assert activation["response"]["status"] == "action developer error"
    return activation, activation["response"]["result"]["error"]


def test_an_image_gets_both_requests_and_is_kept_warm(wsk, engine):
    params = [{"key": "MODE", "value": "quick", "init": True}, {"key": "bound", "value": 1}]
    blackbox(wsk, "echo", "some côde", main="start", params=params, limits={"timeout": 30_000})
    first = wsk.invoke("echo", {"text": "é"})
    seen, name = first["response"]["result"], f"/{wsk.namespace}/echo"
    assert seen["init"]["value"] == {
        "name": "echo", "main": "start", "binary": False, "code": "some côde",
        "env": {"MODE": "quick", "__OW_NAMESPACE": wsk.namespace, "__OW_ACTION_NAME": name},
    }  # fmt: skip
    assert 0 < int(seen["run"].pop("deadline")) / 1000 - time.time() <= 30
    assert seen["run"].pop("transaction_id")
    assert seen["run"] == {
        "value": {"bound": 1, "text": "é"}, "namespace": wsk.namespace, "action_name": name,
        "action_version": "0.0.1", "activation_id": first["activationId"],
    }  # fmt: skip
    second = wsk.invoke("echo", {"text": "x" * 400_000})
    assert len(second["response"]["result"]["run"]["value"]["text"]) == 400_000
    assert second["response"]["result"]["host"] == seen["host"]
    assert "initTime" in notes(first) and "initTime" not in notes(second)
    for number, each in enumerate([first, second], 1):
        assert sorted(wsk.logs(each)) == [f"stderr: warning {number}", f"stdout: call {number}"]
    wsk.ok("DELETE", "actions/echo")
    wait_for(lambda: not containers(engine, wsk))


def test_each_kind_and_packing_reaches_its_image(wsk):
    archive = zipped({"index.js": "exports.main = () => ({})"})
    wsk.action("node", archive, "nodejs:default", annotations={"provide-api-key": True})
    wsk.action("go", b"\x7fELF\xff\x00", "go:1.20")
    blackbox(wsk, "bare")
    node, go, bare = map(wsk.result, ["node", "go", "bare"])
    for seen, code in [(node, archive), (go, b"\x7fELF\xff\x00")]:
        assert seen["init"]["value"]["binary"] and b64decode(seen["init"]["value"]["code"]) == code
    assert "code" not in bare["init"]["value"]
    wsk.auth = node["run"]["api_key"]
    assert wsk.get("/namespaces") == [wsk.namespace]


def test_a_container_serves_only_calls_with_its_own_init_parameters(wsk):
    def stage(name):
        return [{"key": "STAGE", "value": name, "init": True}]

    wsk.ok("PUT", "packages/live", {"parameters": stage("live")})
    binding = {"namespace": wsk.namespace, "name": "live"}
    wsk.ok("PUT", "packages/trial", {"binding": binding, "parameters": stage("trial")})
    blackbox(wsk, "live/echo")
    seen = [wsk.result(f"{package}/echo") for package in ("live", "live", "trial")]
    assert [each["init"]["value"]["env"]["STAGE"] for each in seen] == ["live", "live", "trial"]
    assert seen[0]["host"] == seen[1]["host"]


def test_usage_logs_and_application_errors(wsk):
    blackbox(wsk, "work", limits={"logs": 1})
    worked = wsk.invoke("work", {"do": "@work"})
    usage = notes(worked)["usage"]
    assert 0.3 <= usage["cpu_s"] < 1 and usage["net_bytes"] > 0
    assert usage["peak_memory_bytes"] == pytest.approx(40 * MB, rel=0.2)
    assert usage["io_bytes"] == pytest.approx(2 * MB, rel=0.2)
    logs = wsk.logs(wsk.invoke("work", {"do": "@flood"}))
    assert len(logs) == pytest.approx(MB / 100, abs=5) and "limit of 1,048,576" in logs[-1]
    failed = wsk.invoke("work", {"do": "@error"}, status=502)
    assert failed["response"]["status"] == "application error"
    assert failed["response"]["result"] == {"error": {"code": 3}}
    assert sorted(wsk.logs(failed)) == ["stderr: warning 3", "stdout: call 3"]
    assert notes(failed)["usage"]["cpu_s"] < 0.1
    assert "over the limit" in wsk.result("work", {"do": "@large"}, status=502)["error"]
    assert wsk.result("work")["host"] == worked["response"]["result"]["host"]
    blackbox(wsk, "unmarked", "@unmarked")
    assert wsk.result("unmarked")["host"] == wsk.result("unmarked")["host"]


@pytest.mark.parametrize(
    ("word", "cause"),
    [
        ("@status", "it broke"),
        ("@scalar", "not a JSON object"),
        ("@drop", "closed the connection"),
        ("@crash", "exited with status 255"),
        ("@hang", "timeout of 2 s"),
        ("@grow", "limit of 128 MB"),
    ],
)
def test_a_developer_error_ends_the_container(wsk, engine, word, cause):
    blackbox(wsk, "bad", limits={"timeout": 2000 if word == "@hang" else 60_000, "memory": 128})
    activation, said = blamed(wsk, "bad", word)
    assert cause in said and "stdout: call 1" in wsk.logs(activation)
    assert notes(activation)["timeout"] == (word == "@hang")
    assert notes(activation)["usage"]["cpu_s"] is not None
    wait_for(lambda: not containers(engine, wsk))


def test_an_image_that_cannot_start_is_named(wsk, engine):
    blackbox(wsk, "deaf", image="deaf", limits={"timeout": 100})
    waiting = wsk.ok("POST", "actions/deaf", {}, status=202)["activationId"]
    for image, code, cause, log in [
        (MISSING_IMAGE, None, f"{MISSING_IMAGE} is not on node-1 and could not be pulled", []),
        ("idle", None, "the image idle cannot start", []),
        ("quitter", None, "status 4 before it was ready", ["stdout: no such option"]),
        ("server", "@refuse", "no main", ["stdout: bad code"]),
    ]:
        blackbox(wsk, "bad", code, image)
        activation, said = blamed(wsk, "bad")
        assert cause in said and wsk.logs(activation) == log
    said = wsk.activation(waiting)["response"]["result"]["error"]
    assert said == "the action did not listen on port 8080 within 10 s"
    wait_for(lambda: not containers(engine, wsk))


def test_an_action_reaches_the_server_and_no_other_action(wsk, engine):
    blackbox(wsk, "echo")
    code = """
import base64, json, os, urllib.request

def main(args):
    url = os.environ["__OW_API_HOST"] + "/api/v1/namespaces/_/actions/echo?blocking=true"
    key = base64.b64encode(os.environ["__OW_API_KEY"].encode()).decode()
    headers = {"Authorization": "Basic " + key, "Content-Type": "application/json"}
    with urllib.request.urlopen(urllib.request.Request(url, b"{}", headers)) as reply:
        return json.load(reply)["response"]["result"]
"""
    wsk.action("outer", code, annotations={"provide-api-key": True})
    seen = wsk.result("outer")
    # The way to the server is that container's alone.
    with pytest.raises(ConnectionError):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        direct.open(urllib.request.Request(f"{seen['api']}/healthz"), timeout=30)
    (details,) = json.loads(engine.docker("inspect", seen["host"]))
    assert not details["Mounts"] and details["HostConfig"]["CapDrop"] == ["ALL"]
    own = {"do": "@reach " + details["NetworkSettings"]["Networks"]["roost-isolated"]["IPAddress"]}
    blackbox(wsk, "neighbour")
    assert [wsk.result(name, own)["reached"] for name in ("echo", "neighbour")] == [1, 0]


def test_a_python_action_keeps_its_limits_in_a_container(wsk):
    archive = zipped({
        "__main__.py": "from helper import word\nprint('loading')\nmain = lambda args: word",
        "helper.py": "word = {'error': 'no'}",
    })  # fmt: skip
    wsk.action("zipped", archive)
    failed = wsk.invoke("zipped", status=502)
    assert failed["response"]["result"] == {"error": "no"}
    assert wsk.logs(failed) == ["stdout: loading"]
    wsk.action("slow", "import time\ntime.sleep(600)", limits={"timeout": 100})
    assert "initialisation took more than its timeout" in blamed(wsk, "slow")[1]
    assert wsk.result("/whisk.system/utils/echo", {"a": 1}) == {"a": 1}


def test_large_arguments_reach_a_container_decrypted(wsk):
    code = "def main(args): return {'size': len(args['pad'])}"
    wsk.action("padded", code, params={"pad": "x" * 100_000})
    assert wsk.result("padded") == {"size": 100_000}


def test_without_a_docker_node_the_caller_is_told(network, user):
    wsk = Wsk(user.serve(), "team")
    blackbox(wsk, "echo")
    assert "--sandbox docker" in wsk.invoke("echo", status=503)["error"]


def test_a_crash_of_the_node_leaves_no_container(engine, user):
    user.env |= engine.env
    wsk = Wsk(user.serve(*FLAGS), "crashed")
    blackbox(wsk, "echo")
    assert containers(engine, wsk) == [] and [wsk.result("echo")["host"]] == containers(engine, wsk)
    wsk.server.stop(signal.SIGKILL)
    wait_for(lambda: not containers(engine, wsk))


def test_calls_wait_while_the_engine_is_down(wsk, engine):
    blackbox(wsk, "echo")
    before = wsk.result("echo")["host"]
    # Not `stop`, which would remove the containers first.
    engine.process.terminate()
    engine.process.wait(60)
    try:
        waiting = wsk.ok("POST", "actions/echo?blocking=true&timeout=1500", {}, status=202)
    finally:
        engine.start()
    after = wsk.activation(waiting["activationId"])["response"]["result"]["host"]
    assert after != before
    wait_for(lambda: containers(engine, wsk) == [after])
