"""The server's own log: its events, its two formats, and what must never be in it."""

import re

import pytest

from monitoring.reading import entries
from roost.controller.metrics import MAX_EVENTS
from runtime.support import deploy_app, failure

TOKEN = "the-servers-own-token-0123456789"
SECRET = "open-sesame-4711"

APP = """
    @roost.function(secrets=["KEY"])
    def fail(value):
        print(value, os.environ["KEY"], file=sys.stderr)
        raise KeyError(value, os.environ["KEY"])
"""

LOGGING = """
    import logging, threading
    from roost.model import events
    from roost.server.logs import log_to_stderr

    log_to_stderr({!r}, "info")
    events.debug("unseen")
    logging.getLogger("chatty").info("unseen")
    events.info("named", name="a b\\n\\x1b[2J\\u2028\\udc80", long="x" * 100_000)
    logging.getLogger("db").warning("nats://me:hunter2@host, password=hunter2, Bearer hunter2")
    threading.Thread(target=lambda: 1 / 0).start()
"""


@pytest.mark.long
def test_a_servers_life_in_json_holds_no_credential_and_nothing_of_a_call(user):
    server = user.serve("--log-format", "json", "--log-level", "debug", env={"ROOST_TOKEN": TOKEN})
    server.request("PUT", "/v1/secrets/KEY", {"value": SECRET})
    made = server.request("POST", "/v1/tokens", {"app": "app"}).json["token"]
    server.request("GET", "/v1/calls", headers={"Authorization": "Bearer mistyped"})
    version = deploy_app(server, "app", APP)
    records = [server.call("app.fail", value="confidential") for _ in range(3 * MAX_EVENTS)]
    assert "confidential" in failure(records[0])["message"]
    assert server.stop() == 0

    text = server.log.read_text()
    assert not [word for word in (TOKEN, SECRET, made, "mistyped", "confidential") if word in text]
    by_event = {}
    for entry in entries(text):
        by_event.setdefault(entry["event"], []).append(entry)
    assert by_event["started"][0]["url"] == server.url
    assert by_event["node_joined"][0]["node"] == "node-1"
    assert by_event["deployed"][0]["version"] == version
    first = {"level": "warning", "call": records[0]["id"], "kind": "exception", "type": "KeyError"}
    assert first.items() <= by_event["call_failed"][0].items()
    left_out = sum(entry["count"] for entry in by_event["suppressed"])
    assert len(by_event["call_failed"]) + left_out == len(records)
    assert list(by_event)[-1] == "stopped"


@pytest.mark.long
@pytest.mark.parametrize("command", [["serve", "--nodes", 10_000], ["node", "--join", "no-ticket"]])
def test_why_it_cannot_start_is_json_too(user, command):
    (entry,) = entries(user.roost(*command, "--log-format", "json", status=2).stderr)
    assert (entry["level"], entry["event"]) == ("error", "stderr")
    assert re.match("roost: .*(nodes|ticket)", entry["message"])


def test_an_unknown_format_is_refused(user):
    said = user.roost("serve", "--log-format", "xml", status=2).stderr
    assert said == "roost: --log-format is one of text, json, not 'xml'\n"


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_an_event_is_one_printable_line_of_bounded_length_with_passwords_masked(user, log_format):
    named, library, uncaught = user.python(LOGGING.format(log_format)).stderr.splitlines()
    assert named.isprintable() and len(named) < 7000
    assert r'"a b\n\u001b[2J\u2028\udc80"' in named
    assert "nats://***@host, password=*** Bearer ***" in library
    assert "uncaught_exception" in uncaught and "ZeroDivisionError" in uncaught
