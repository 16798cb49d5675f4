"""Triggers, rules and the alarm feeds, also across a restart."""

import json
import signal
import time
from datetime import UTC, datetime

import pytest
from wsk import Wsk, pairs

from harness import wait_for

ECHO = "def main(args):\n    return args\n"


def joined(wsk, trigger="t"):
    wsk.action("echo", ECHO, params={"a": "action", "b": "action"})
    wsk.ok("PUT", f"triggers/{trigger}", {"parameters": pairs({"b": "trigger", "c": "trigger"})})
    return wsk.ok("PUT", "rules/r", {"trigger": f"/_/{trigger}", "action": "/_/echo"})


def feed(wsk, event, name="alarm", status=200, **settings):
    arguments = {"lifecycleEvent": event, "triggerName": "/_/t", "authKey": wsk.auth}
    return wsk.result(f"/whisk.system/alarms/{name}", arguments | settings, status)


def echoes(wsk):
    return wsk.get("activations?name=echo&docs=true")


def test_a_firing_invokes_each_active_rule(wsk):
    rule = joined(wsk)
    assert (rule["status"], rule["trigger"]) == ("active", {"path": wsk.namespace, "name": "t"})
    wsk.action("gone", ECHO)
    wsk.ok("PUT", "rules/broken", {"trigger": rule["trigger"], "action": "gone"})
    wsk.ok("DELETE", "actions/gone")
    fired = wsk.activation(wsk.ok("POST", "triggers/t", {"c": "event"}, 202)["activationId"])
    assert fired["response"]["result"] == {"b": "trigger", "c": "event"}
    good, bad = map(json.loads, fired["logs"])
    assert (good["success"], good["rule"]) == (True, f"{wsk.namespace}/r")
    assert (bad["success"], bad["action"]) == (False, f"{wsk.namespace}/gone")
    invoked = wsk.activation(good["activationId"])
    assert invoked["response"]["result"] == {"a": "action", "b": "trigger", "c": "event"}
    assert invoked["cause"] == fired["activationId"]


def test_without_an_active_rule_nothing_is_recorded(wsk):
    joined(wsk)
    wsk.ok("POST", "rules/r", {"status": "inactive"})
    assert wsk.get("triggers/t")["rules"][f"{wsk.namespace}/r"]["status"] == "inactive"
    assert wsk.ok("POST", "triggers/t", status=204) is None
    wsk.ok("POST", "rules/r", {"status": "active"})
    wsk.ok("DELETE", "triggers/t")
    wsk.ok("PUT", "triggers/t")
    wsk.ok("POST", "triggers/t", status=204)
    assert wsk.get("activations") == []


def test_an_alarm_fires_until_it_is_deleted(wsk):
    joined(wsk)
    feed(wsk, "CREATE", cron="* * * * * *", trigger_payload={"c": "alarm"})
    assert wait_for(lambda: echoes(wsk))[0]["response"]["result"]["c"] == "alarm"
    (listed,) = wsk.native("GET", "/v1/schedules").json["schedules"]
    assert listed["last_call"]["scheduled_at"] and len(listed["next"]) == 3

    feed(wsk, "UPDATE", cron="30 4 1 1 *", timezone="Asia/Tokyo")
    config = feed(wsk, "READ")["config"]
    assert (config["cron"], config["payload"]) == ("30 4 1 1 *", {"c": "alarm"})
    (listed,) = wsk.native("GET", "/v1/schedules").json["schedules"]
    assert listed["next"][0].endswith("-01-01T04:30:00+09:00")
    feed(wsk, "PAUSE")
    assert feed(wsk, "READ")["status"]["active"] is False
    feed(wsk, "UNPAUSE")
    assert "already" in feed(wsk, "CREATE", status=502, cron="* * * * *")["error"]
    wsk.ok("DELETE", "triggers/t")
    assert "no alarm" in feed(wsk, "READ", status=502)["error"]
    assert feed(wsk, "DELETE") == {"status": "success"}


def test_a_single_firing_can_take_its_trigger_and_rules_along(wsk):
    joined(wsk)
    at_ms = int(time.time() * 1000) + 1500
    feed(wsk, "CREATE", "once", date=at_ms, trigger_payload="hi", deleteAfterFire="rules")
    (invoked,) = wait_for(lambda: echoes(wsk))
    assert invoked["start"] >= at_ms and invoked["response"]["result"]["payload"] == "hi"
    wait_for(lambda: wsk.get("triggers") == wsk.get("rules") == [])


def test_empty_settings_are_left_out_and_month_6_is_june(wsk):
    wsk.ok("PUT", "triggers/t")
    empty = dict.fromkeys(["timezone", "startDate", "stopDate", "maxTriggers"], "")
    feed(wsk, "CREATE", cron="0 0 1 6 *", **empty)
    (listed,) = wsk.native("GET", "/v1/schedules").json["schedules"]
    assert listed["next"][0].endswith("-06-01T00:00:00+00:00")
    feed(wsk, "DELETE")


def test_an_interval_runs_from_its_start_to_its_stop(wsk):
    joined(wsk)
    stop_ms = datetime(2200, 1, 1, 2, tzinfo=UTC).timestamp() * 1000
    feed(
        wsk, "CREATE", "interval", minutes="90", startDate="2200-01-01T00:00:00Z", stopDate=stop_ms
    )
    (listed,) = wsk.native("GET", "/v1/schedules").json["schedules"]
    assert listed["next"] == ["2200-01-01T00:00:00+00:00", "2200-01-01T01:30:00+00:00"]


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("alarm", {}, "needs the parameter cron"),
        ("alarm", {"cron": "61 * * * *"}, "cannot fire"),
        ("alarm", {"cron": "0 0 1 0,6 *"}, "OpenWhisk's January"),
        ("alarm", {"cron": "0 0 0 1 0-5/2 *"}, "OpenWhisk's January"),
        (
            "alarm",
            {"cron": "0 0 1 jun *", "startDate": "2200-01-01", "stopDate": "2200-05-01"},
            "no firing before stopDate",
        ),
        ("alarm", {"cron": 5}, "text"),
        ("alarm", {"cron": "* * * * *", "timezone": "Mars"}, "unknown timezone"),
        ("alarm", {"cron": "* * * * *", "stopDate": "2001-01-01"}, "in the future"),
        ("alarm", {"cron": "* * * * *", "triggerName": "missing"}, "does not exist"),
        ("interval", {"minutes": 0}, "whole number"),
        ("once", {"date": "tomorrow"}, "milliseconds since 1970"),
        ("once", {"date": 1e300}, "milliseconds since 1970"),
    ],
)
def test_a_bad_alarm_names_its_fault(wsk, name, settings, cause):
    wsk.ok("PUT", "triggers/t")
    assert cause in feed(wsk, "CREATE", name, 502, **settings)["error"]
    assert wsk.native("GET", "/v1/schedules").json == {"schedules": []}


@pytest.mark.long
def test_a_killed_server_keeps_entities_and_alarms_and_no_key(user):
    wsk = Wsk(user.serve(), "kept")
    joined(wsk)
    wsk.action("hold", "import time\ndef main(args):\n    time.sleep(50)\n")
    wsk.sequence("s", "hold", "echo")
    wsk.action("own-feed", "def main(args):\n    return {}\n")
    wsk.invoke("own-feed", {"lifecycleEvent": "CREATE", "authKey": wsk.auth})
    feed(wsk, "CREATE", cron="* * * * * *")
    sequence = wsk.ok("POST", "actions/s", {}, 202)["activationId"]
    wait_for(lambda: echoes(wsk))
    before = [wsk.get(path) for path in ("actions", "actions/echo", "triggers/t", "rules/r")]
    wsk.server.stop(signal.SIGKILL)
    secret = wsk.auth.partition(":")[2].encode()
    assert not any(secret in f.read_bytes() for f in user.home.rglob("*") if f.is_file())

    wsk.server, restarted_ms = user.serve(), time.time() * 1000
    assert [
        wsk.get(path) for path in ("actions", "actions/echo", "triggers/t", "rules/r")
    ] == before
    assert wsk.activation(sequence)["response"]["status"] == "whisk internal error"
    wait_for(lambda: echoes(wsk)[0]["start"] > restarted_ms)
    firings = wsk.native("GET", "/v1/calls?function=wsk:t.trigger").json["calls"]
    assert len({each["scheduled_at"] for each in firings}) == len(firings) > 1


def test_a_list_of_rules_says_what_each_joins(wsk):
    rule = joined(wsk)
    assert wsk.get("rules") == [rule] and rule["action"]["name"] == "echo"


def test_an_interval_without_a_start_begins_within_a_minute(wsk):
    wsk.ok("PUT", "triggers/t")
    feed(wsk, "CREATE", "interval", minutes=1440)
    (listed,) = wsk.native("GET", "/v1/schedules").json["schedules"]
    first, second, _ = (datetime.fromisoformat(each).timestamp() for each in listed["next"])
    assert first < time.time() + 60 and second - first == pytest.approx(86_400, abs=1)
    feed(wsk, "DELETE")


@pytest.mark.long
def test_the_alarms_of_a_namespace_have_a_limit(wsk):
    def create(n, status=200):
        wsk.ok("PUT", f"triggers/t{n}?overwrite=true")
        large = {"date": "2200-01-01", "trigger_payload": "x" * 990_000}
        return feed(wsk, "CREATE", "once", status, triggerName=f"t{n}", **large)

    for n in range(16):
        create(n)
    assert "16 MB" in create(16, 502)["error"]
    wsk.ok("DELETE", "triggers/t0")
    create(16)
