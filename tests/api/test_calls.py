"""Making calls over HTTP, and reading them."""

import base64
import json

import pytest

from harness import wait_for
from roost.model.limits import MB

BINARY = {"Content-Type": "application/octet-stream"}


def invoke(api, function, body=None, headers=None):
    return api.request("POST", f"/v1/functions/app.{function}/invoke", body, headers)


def test_a_call_gives_its_final_record(api):
    value = {"é": [1, 2.5, None, True, "🐦", 2**70]}
    record = api.call("app.echo", value=value)
    assert (record["status"], record["result"], record["attempts"]) == ("succeeded", value, 1)
    assert None not in [*record["timing"].values(), record["usage"]["cpu_s"], record["node"]]
    assert api.get(f"/v1/calls/{record['id']}") == record
    assert api.get(f"/v1/calls/{record['id']}/result") == value
    assert api.call("app.echo")["result_url"] is None


def test_a_failed_call_is_a_200_with_its_error(api):
    record = api.call("app.fail", message="bad é")
    error = record["error"]
    assert (record["status"], error["type"], error["message"]) == ("failed", "ValueError", "bad é")
    assert "raise ValueError(message)" in error["traceback"]
    assert api.request("GET", f"/v1/calls/{record['id']}/result").status == 404
    assert "result['handle']" in api.call("app.shapeless")["error"]["message"].replace('"', "'")


def test_wait_bounds_the_wait_and_not_the_call(api, tmp_path):
    body = {"until": str(tmp_path / "go")}
    replies = [
        api.request("POST", f"/v1/functions/app.hold/calls?wait={wait}", body)
        for wait in ("0", "false", "0.05")
    ]
    assert [reply.status for reply in replies] == [202] * 3
    assert api.get(f"{replies[0].headers['Location']}?wait=0.05")["finished_at"] is None
    (tmp_path / "go").touch()
    for reply in replies:
        assert api.get(f"{reply.headers['Location']}?wait=true")["result"] == "released"


def test_cancelling_stops_a_call_and_leaves_a_finished_one(api):
    for call_id, status in [
        (api.spawn("app.hold"), "cancelled"),
        (api.call("app.echo")["id"], "succeeded"),
    ]:
        assert api.request("POST", f"/v1/calls/{call_id}/cancel").status == 200
        assert api.final(call_id)["status"] == status


@pytest.mark.parametrize(
    "media_type",
    ["Application/JSON; charset=utf-8", "application/ld+json", "application/x-www-form-urlencoded"],
)
def test_invoke_gives_the_bare_result(api, media_type):
    reply = invoke(api, "echo", b' {"value": [1]}', {"Content-Type": media_type})
    assert (reply.status, reply.json) == (200, [1])
    assert api.final(reply.headers["Roost-Call-Id"])["result"] == [1]


@pytest.mark.parametrize("data", [b"", b'{"a": 1}', bytes(range(256)) * 8192], ids=len)
def test_invoke_takes_and_returns_bytes(api, data):
    reply = invoke(api, "reverse", data, BINARY)
    assert (reply.headers["Content-Type"], reply.body) == (BINARY["Content-Type"], data[::-1])
    shown = base64.b64encode(data[::-1]).decode() if len(data) < MB else None
    assert api.final(reply.headers["Roost-Call-Id"])["result"] == shown


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_as_windows_saves_it_is_read(api, encoding):
    body = '{"value": "é"}\r\n'.encode(encoding)
    assert api.request("POST", "/v1/functions/app.echo/calls", body).json["result"] == "é"


@pytest.mark.parametrize(
    ("function", "headers", "status", "kind", "attempts"),
    [
        ("fail", {"Roost-Retries": "2"}, 500, "exception", 3),
        ("shapeless", {}, 500, "bad_result", 1),
        ("crash", {}, 502, "crash", 1),
        ("hold", {"roost-timeout-s": "0.05"}, 504, "timeout", 1),
    ],
)
def test_invoke_fails_with_a_5xx_and_obeys_headers(api, function, headers, status, kind, attempts):
    reply = invoke(api, function, None, headers)
    assert (reply.status, reply.json["error"]["kind"]) == (status, kind)
    explanation = api.get(f"/v1/calls/{reply.json['id']}/explain")
    assert explanation["call"]["attempts"] == len(explanation["earlier_attempts"]) + 1 == attempts


def test_the_memory_header_limits_the_worker(api):
    reply = invoke(api, "text", {"size": 250 * MB}, {"Roost-Memory-Mb": "32"})
    assert (reply.status, reply.json["error"]["kind"]) == (500, "memory")


def test_a_result_past_a_megabyte_is_behind_its_url(api):
    inline, large = (api.call("app.text", size=size) for size in (MB - 2, MB - 1))
    assert (len(inline["result"]), inline["result_url"]) == (MB - 2, None)
    assert large["result"] is None
    assert api.get(large["result_url"]) == "x" * (MB - 1)


def test_listings_page_and_filter(api):
    ids = [api.call("app.reverse", data=data)["id"] for data in ("ab", 5, "cd")]

    def listed(query):
        return [each["id"] for each in api.get(f"/v1/calls?function=app.reverse&{query}")["calls"]]

    assert listed("limit=3") == ids[::-1]
    assert listed(f"limit=1&before={ids[1]}") == [ids[0]]
    assert listed("status=failed") == [ids[1]]


def test_logs_are_read_by_call_or_function_and_go_on_from_a_cursor(api):
    first = api.call("app.say", words="one")["id"]
    page = api.get(f"/v1/calls/{first}/logs")
    assert ("".join(each["text"] for each in page["logs"]), page["finished"]) == ("one\n", True)
    assert api.get(f"/v1/calls/{first}/logs?after={page['cursor']}&wait=600")["logs"] == []
    second = api.spawn("app.say", words="two")
    page = api.get(f"/v1/logs?function=app.say&after={page['cursor']}&wait=60")
    assert {each["call"] for each in page["logs"]} == {second}


def test_functions_and_nodes_show_what_runs(api):
    api.call("app.echo")
    function = api.get("/v1/functions/app.echo")
    assert (function["signature"], function["summary"]) == (
        "(value=None)",
        "Gives back what it got.",
    )
    assert function["profile"]["calls"] >= 1
    # Its workers and profile can change between two requests.
    wait_for(lambda: api.get("/v1/functions/app.echo") in api.get("/v1/functions")["functions"])
    (node,) = api.get("/v1/nodes")["nodes"]
    assert node["labels"] == ["ssd"]
    assert wait_for(lambda: any(w["usage"] for w in api.get("/v1/nodes")["nodes"][0]["workers"]))


def test_a_full_queue_refuses_at_once_and_explains_those_that_wait(cramped, tmp_path):
    arguments = {"until": str(tmp_path / "go")}
    ids = [cramped.spawn("app.hold", **arguments) for _ in range(3)]
    refusal = invoke(cramped, "hold", json.dumps(arguments).encode())
    assert (refusal.status, refusal.json["error"]["code"]) == (429, "busy")
    explanation = cramped.get(f"/v1/calls/{ids[2]}/explain")
    assert (explanation["queue"]["calls_ahead"], explanation["placement"]) == (1, None)
    assert explanation["held"]["candidates"][0]["reason"]
    (tmp_path / "go").touch()
    assert [cramped.final(each)["result"] for each in ids] == ["released"] * 3
    assert len(cramped.get("/v1/calls")["calls"]) == 3


def test_no_body_is_no_arguments_whatever_its_type_says(api):
    record = api.request("POST", "/v1/functions/app.credential/calls", b"", BINARY).json
    assert record["status"] == "succeeded"
