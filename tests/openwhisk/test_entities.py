"""Creating, reading, listing and deleting, and who may."""

import time
from base64 import b64decode, b64encode
from concurrent.futures import ThreadPoolExecutor

import pytest
from wsk import Wsk, notes, pairs, zipped

from harness import wait_for

ECHO = "def main(args):\n    return args\n"
PYTHON = {"exec": {"kind": "python:3", "code": ECHO}}


def basic(key):
    return {"Authorization": f"Basic {b64encode(key.encode()).decode()}"}


def test_an_action_has_the_stated_shape(wsk):
    made = wsk.ok("PUT", "actions/hello world.v1", {"exec": {"kind": "nodejs:default", "code": ""}})
    assert made == {
        "namespace": wsk.namespace,
        "name": "hello world.v1",
        "version": "0.0.1",
        "publish": False,
        "updated": made["updated"],
        "annotations": pairs({"provide-api-key": False, "exec": "nodejs:20"}),
        "parameters": [],
        "exec": {"kind": "nodejs:20", "code": "", "binary": False},
        "limits": {"timeout": 60000, "memory": 256, "logs": 10, "concurrency": 1},
    }
    assert wsk.get("actions/hello world.v1") == made
    assert "code" not in wsk.get("actions/hello world.v1?code=false")["exec"]
    assert wsk.ok("DELETE", "actions/hello world.v1?") == made
    assert wsk.native("GET", "/v1/apps").json == {"apps": []}


def test_an_update_keeps_what_it_leaves_out(wsk):
    wsk.action("a", ECHO, params={"x": 1, "y": 2}, annotations={"k": 1}, limits={"memory": 128})
    change = {"parameters": pairs({"z": None}), "annotations": pairs({"m": 2})}
    action = wsk.ok("PUT", "actions/a?overwrite=True", change | {"limits": {"timeout": 5000}})
    assert (action["version"], action["exec"]["code"]) == ("0.0.2", ECHO)
    assert action["parameters"] == pairs({"z": None})
    assert notes(action).items() >= {"k": 1, "m": 2}.items()
    assert (action["limits"]["memory"], action["limits"]["timeout"]) == (128, 5000)
    action = wsk.ok("PUT", "actions/a?overwrite=true", {"delAnnotations": ["k"], "version": "2.1"})
    assert ("k" in notes(action), action["version"]) == (False, "2.1.0")
    assert wsk.result("a") == {"z": None}


def test_code_comes_back_as_it_was_sent(wsk):
    archive = zipped({"__main__.py": ECHO})
    assert b64decode(wsk.action("zip", archive)["exec"]["code"]) == archive
    assert wsk.get("actions")[0]["exec"] == {"binary": True}
    # This source is also valid base64.
    assert wsk.action("text", "main", "nodejs:20")["exec"] == {
        "kind": "nodejs:20", "code": "main", "binary": False,
    }  # fmt: skip


def test_lists_are_newest_first_and_come_in_pages(wsk):
    for number in range(35):
        wsk.ok("PUT", f"triggers/t{number}")
    # Changes are dated in whole milliseconds, and the next one must not tie with the last.
    latest_ms = wsk.get("triggers/t34")["updated"]
    wait_for(lambda: time.time() * 1000 > latest_ms + 1)
    wsk.ok("PUT", "triggers/t0?overwrite=true")
    names = [each["name"] for each in wsk.get("triggers?limit=0")]
    assert (len(names), names[0]) == (35, "t0")
    assert [each["name"] for each in wsk.get("triggers?")] == names[:30]
    assert [each["name"] for each in wsk.get("triggers?skip=33&limit=5")] == names[33:]
    assert wsk.get("triggers?count=true") == {"triggers": 35}


def test_parameters_rank_package_binding_action_call(wsk):
    wsk.ok("PUT", "packages/p", {"parameters": pairs(dict.fromkeys("abcd", "package"))})
    wsk.action("p/echo", ECHO, params=dict.fromkeys("cd", "action"))
    binding = {"namespace": "_", "name": "p"}
    own = pairs(dict.fromkeys("bcd", "binding"))
    bound = wsk.ok("PUT", "packages/mine", {"binding": binding, "parameters": own})
    assert bound["binding"] == notes(bound)["binding"] == {"namespace": wsk.namespace, "name": "p"}
    activation = wsk.invoke("mine/echo", {"d": "call"})
    result = {"a": "package", "b": "binding", "c": "action", "d": "call"}
    assert activation["response"]["result"] == result
    assert notes(activation)["path"] == f"{wsk.namespace}/p/echo"
    assert notes(activation)["binding"] == f"{wsk.namespace}/mine"
    assert [each["name"] for each in wsk.get("packages/mine")["actions"]] == ["echo"]
    assert [each["namespace"] for each in wsk.get("actions/p/")] == [f"{wsk.namespace}/p"]
    assert len(wsk.get("activations?name=mine/echo")) == 1

    wsk.ok("PUT", "actions/mine/other", PYTHON, 400)
    wsk.ok("PUT", "packages/again", {"binding": {"namespace": "_", "name": "mine"}}, 400)
    wsk.ok("PUT", "packages/p?overwrite=true", {"binding": binding}, 409)
    wsk.ok("DELETE", "packages/p", status=409)
    wsk.ok("DELETE", "packages/p?force=true")
    assert "bound to" in wsk.ok("POST", "actions/mine/echo", status=404)["error"]
    assert wsk.get("actions") == []


def test_the_system_packages_can_be_read_and_bound_but_not_changed(wsk):
    system = "/namespaces/whisk.system"
    assert {each["name"] for each in wsk.get(f"{system}/packages")} == {"utils", "alarms"}
    assert "alarm" in [each["name"] for each in wsk.get(f"{system}/packages/alarms")["feeds"]]
    assert "def echo" in wsk.get(f"{system}/actions/utils/echo")["exec"]["code"]
    binding = {"namespace": "whisk.system", "name": "utils"}
    wsk.ok("PUT", "packages/u", {"binding": binding, "parameters": pairs({"a": 1})})
    assert wsk.result("u/echo", {"b": 2}) == {"a": 1, "b": 2}
    wsk.ok("DELETE", f"{system}/actions/utils/echo", status=403)
    wsk.ok("PUT", f"{system}/actions/mine", PYTHON, 403)
    wsk.ok("GET", f"{system}/activations", status=403)


@pytest.mark.parametrize(
    ("request_line", "body", "status", "cause"),
    [
        ("GET actions/missing", None, 404, "does not exist"),
        ("POST actions/missing", {}, 404, "does not exist"),
        ("DELETE rules/missing", None, 404, "does not exist"),
        ("POST triggers/missing", {}, 404, "does not exist"),
        ("PUT actions/nowhere/a", PYTHON, 404, "package"),
        (f"GET activations/{'f' * 32}", None, 404, "does not exist"),
        ("GET activations/12", None, 400, "32 hexadecimal"),
        ("GET things", None, 404, "path"),
        ("PATCH actions/a", {}, 405, "takes GET"),
        ("PUT actions/a", PYTHON, 409, "already exists"),
        ("PUT actions/-b", PYTHON, 400, "not a valid name"),
        (f"PUT actions/{'b' * 257}", PYTHON, 400, "up to 256"),
        ("PUT actions/b/c/d", PYTHON, 400, "do not nest"),
        ("PUT actions/b", {}, 400, "needs `exec`"),
        ("PUT actions/b", b"{", 400, "cannot be read"),
        ("PUT actions/b", {"exec": {"kind": "cobol:85", "code": ""}}, 400, "python:3.11"),
        ("PUT actions/b", {"exec": {"kind": "python:3"}}, 400, "needs `code`"),
        ("PUT actions/b", {"exec": {"kind": "blackbox", "image": "a b"}}, 400, "image"),
        ("PUT actions/b", PYTHON | {"limits": {"memory": 64}}, 400, "128 to 512 MB"),
        ("PUT actions/b", PYTHON | {"limits": {"timeout": 300001}}, 400, "100 to 300000 ms"),
        ("PUT actions/b", PYTHON | {"version": "one"}, 400, "1.2.3"),
        ("PUT actions/b", PYTHON | {"parameters": pairs({"k": "x" * 2**20})}, 413, "parameters"),
        ("PUT triggers/t", b'{"parameters":[{"key":"k","value":%s}]}' % (b"[" * 300 + b"]" * 300),
         400, "nested"),
        ("PUT packages/default", {}, 403, "reserved"),
        ("PUT rules/r", {"trigger": "t", "action": "a"}, 404, "trigger"),
        ("PUT rules/r", {"action": "a"}, 400, "needs a trigger"),
        ("POST actions/a", [1], 400, "object"),
        ("POST actions/a?blocking=perhaps", {}, 400, "true or false"),
        ("GET actions?limit=201", None, 400, "0 to 200"),
        ("GET activations?skip=-1", None, 400, "whole number"),
        ("GET activations?count=true&docs=true", None, 400, "together"),
        ("GET /web/whisk.system/apimgmt/getApi.http", None, 501, "no API gateway"),
    ],
    ids=lambda value: str(value)[:40],
)  # fmt: skip
def test_a_refusal_names_its_cause(wsk, request_line, body, status, cause):
    wsk.action("a", ECHO)
    reply = wsk.request(*request_line.split(" "), body, {"X-Request-ID": "trace-1"})
    assert (reply.status, reply.json["code"]) == (status, "trace-1")
    assert cause in reply.json["error"]
    assert [each["name"] for each in wsk.get("actions")] == ["a"]


def test_code_past_its_limit_is_refused(wsk):
    body = {"exec": {"kind": "python:3", "code": "#" * (48 * 2**20 + 1)}}
    assert "48 MB" in wsk.ok("PUT", "actions/large", body, 413)["error"]


def test_a_conductor_says_that_it_is_out_of_scope(wsk):
    wsk.action("c", ECHO, annotations={"conductor": True})
    assert "conductor" in wsk.invoke("c", status=501)["error"]


def test_only_a_full_key_opens_the_api(wsk):
    user, secret = wsk.auth.split(":")
    assert (len(user), len(secret)) == (36, 64)
    assert wsk.get("/namespaces") == [wsk.namespace]
    for wrong in (
        {"Authorization": ""},
        {"Authorization": "Basic !"},
        {"Authorization": f"Bearer {wsk.token}"},
        basic(f"{user}:{'0' * 64}"),
        basic(f"someone:{secret}"),
    ):
        reply = wsk.request("GET", "actions", headers=wrong)
        assert (reply.status, reply.headers["WWW-Authenticate"][:5]) == (401, "Basic")
    weak = wsk.native("POST", "/v1/tokens", {"scope": "invoke"}).json
    assert weak["auth"] is None
    assert wsk.request("GET", "actions", None, basic(f"{weak['id']}:{weak['token']}")).status == 403
    assert wsk.request("GET", "/namespaces", None, basic(f"x:{wsk.server.token}")).json == [
        "default"
    ]

    second = wsk.native("POST", "/v1/tokens", {"scope": "full"}).json
    wsk.native("DELETE", f"/v1/tokens/{user}")
    assert wsk.request("GET", "actions").status == 401
    assert wsk.request("GET", "actions", None, basic(second["auth"])).status == 200


def test_a_key_opens_nothing_of_another_namespace(wsk):
    other = Wsk(wsk.server, f"{wsk.namespace}-other")
    wsk.ok("PUT", "packages/p", {"publish": True})
    wsk.action("p/a", ECHO)
    wsk.ok("PUT", "triggers/t")
    activation_id = wsk.invoke("p/a")["activationId"]
    theirs, action = f"/namespaces/{wsk.namespace}", f"/{wsk.namespace}/p/a"
    for line in (
        "GET actions", "GET actions/p/a", "POST actions/p/a", "PUT actions/b", "DELETE actions/p/a",
        "GET actions/missing", "GET packages/p", "POST triggers/t", "GET rules", "GET limits",
        "GET activations", f"GET activations/{activation_id}",
    ):  # fmt: skip
        method, path = line.split()
        assert other.request(method, f"{theirs}/{path}").status == 403, line
    other.ok("GET", f"activations/{activation_id}", status=404)
    other.sequence("s", action, status=403)
    other.ok("PUT", "packages/b", {"binding": {"namespace": wsk.namespace, "name": "p"}}, 403)
    other.ok("PUT", "triggers/t")
    other.action("a", ECHO)
    other.ok("PUT", "rules/r", {"trigger": "t", "action": action}, 403)
    other.ok("PUT", "rules/r", {"trigger": f"/{wsk.namespace}/t", "action": "a"}, 403)
    feed = {"lifecycleEvent": "CREATE", "triggerName": f"/{wsk.namespace}/t", "cron": "* * * * *"}
    assert "this key is for" in other.result("/whisk.system/alarms/alarm", feed, 502)["error"]
    assert other.get("packages?public=true")[0]["namespace"] == "whisk.system"


def test_of_concurrent_creations_one_wins(wsk):
    with ThreadPoolExecutor(8) as pool:
        replies = pool.map(lambda _: wsk.request("PUT", "actions/a", PYTHON).status, range(8))
        assert sorted(replies) == [200] + [409] * 7


def test_the_command_prints_the_settings_for_wsk(whisk_server):
    said = whisk_server.user.roost("namespace", "create", "printed").stderr
    _, apihost, _, auth = said.partition("wsk property set ")[2].split()
    assert apihost == whisk_server.url
    assert whisk_server.request("GET", "/api/v1/namespaces", None, basic(auth)).json == ["printed"]
    limits = whisk_server.user.json("namespace", "limit", "printed", "--memory-mb", 4096)
    assert limits["openwhisk"]["memory_mb"] == 4096
    reply = whisk_server.request("GET", "/api/v1/namespaces/_/limits", None, basic(auth))
    assert reply.json["maxActionMemory"] == 4096


def test_wskdeploy_is_told_the_kinds(wsk):
    headers = {"Authorization": "", "Content-Type": "application/json; charset=UTF-8"}
    reply = wsk.server.request("GET", "/", None, headers)
    assert (reply.status, reply.headers["Content-Type"]) == (200, "application/json")
    for language, kinds in reply.json["runtimes"].items():
        (default,) = (each["kind"] for each in kinds if each["default"])
        assert wsk.action("a", "", f"{language}:default")["exec"]["kind"] == default
    assert {"python:3", "python:3.11"} <= {
        each["kind"] for each in reply.json["runtimes"]["python"]
    }
