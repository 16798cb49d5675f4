import os
from concurrent.futures import ThreadPoolExecutor

import pytest


def call(api, key, body, route="calls", function="echo"):
    return api.request(
        "POST", f"/v1/functions/app.{function}/{route}", body, {"Idempotency-Key": key}
    )


@pytest.fixture
def key():
    return os.urandom(8).hex()


def test_the_same_key_gives_the_same_call_also_at_once_and_afterwards(api, key):
    with ThreadPoolExecutor(8) as threads:
        records = list(threads.map(lambda _: call(api, key, {"value": 1}).json, range(8)))
    records.append(call(api, key, {"value": 1}).json)
    assert {(record["id"], record["result"]) for record in records} == {(records[0]["id"], 1)}
    assert call(api, key + "2", {"value": 1}).json["id"] != records[0]["id"]
    assert call(api, key, {"words": "x"}, function="say").json["id"] != records[0]["id"]


def test_a_call_that_is_still_running_is_found_too(api, key, tmp_path):
    body = {"until": str(tmp_path / "go")}
    first, second = (call(api, key, body, "calls?wait=0", "hold").json for _ in range(2))
    (tmp_path / "go").touch()
    final = call(api, key, body, function="hold").json
    assert first["id"] == second["id"] == final["id"] and final["result"] == "released"


def test_a_bare_result_is_repeated(api, key):
    first, second = (call(api, key, {"size": 2_000_000}, "invoke", "text") for _ in range(2))
    assert first.headers["Roost-Call-Id"] == second.headers["Roost-Call-Id"]
    assert first.body == second.body and len(first.body) > 2_000_000


def test_a_key_with_other_arguments_or_of_the_wrong_form_is_refused(api, key):
    call(api, key, {"value": 1})
    assert "other arguments" in call(api, key, {"value": 2}).json["error"]["message"]
    assert "1 to 255" in call(api, "k" * 256, {}).json["error"]["message"]


def test_only_a_cluster_has_tickets_but_any_node_can_be_drained(cramped):
    assert "--bus" in cramped.request("POST", "/v1/tickets", {}).json["error"]["message"]
    assert cramped.request("PUT", "/v1/nodes/nowhere/drain").status == 404
    assert cramped.request("PUT", "/v1/nodes/node-1/drain").json["draining"]
    waiting = cramped.spawn("app.echo")
    assert cramped.get("/v1/nodes")["nodes"][0]["status"] == "drained"
    cramped.request("DELETE", "/v1/nodes/node-1/drain")
    assert cramped.final(waiting)["status"] == "succeeded"
