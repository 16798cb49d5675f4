"""Timeouts, retries and cancellation, and calls whose caller has gone."""

import json
import socket
from urllib.parse import urlsplit

import pytest

from harness import is_alive, wait_for
from runtime.support import (
    call_with,
    cancel,
    deploy,
    explain,
    failure,
    gated_import,
    result,
    serve_work,
    spawn_with,
    status,
)


def test_a_pending_call_has_a_record_at_once(work, gate):
    call_id = work.spawn("work.hold", gate=gate)
    assert status(work, call_id) in ("queued", "running")
    gate.reached()
    record = work.get(f"/v1/calls/{call_id}")
    assert (record["status"], record["finished_at"]) == ("running", None)


def test_a_call_outlives_its_http_request(work, gate):
    address, body = urlsplit(work.url), json.dumps({"gate": gate})
    with socket.create_connection((address.hostname, address.port)) as connection:
        connection.sendall(
            f"POST /v1/functions/work.draw/calls HTTP/1.1\r\nHost: {address.netloc}\r\n"
            f"Authorization: Bearer {work.token}\r\n"
            f"Content-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        gate.reached()
    (record,) = work.get("/v1/calls?function=work.draw")["calls"]
    assert record["status"] == "running"
    gate.open()
    assert 0 <= result(work.final(record["id"])) < 1


def test_a_timeout_records_what_the_call_had_used(work, gate):
    record = call_with(work, "work.spin", {"timeout_s": 0.3}, gate=gate)
    assert failure(record)["kind"] == "timeout"
    assert "0.3 s" in record["error"]["message"]
    assert record["timing"]["run_s"] >= 0.3
    assert record["usage"]["cpu_s"] > 0


def test_a_timeout_does_not_follow_the_worker_to_its_next_call(work):
    result(call_with(work, "work.nap", {"timeout_s": 0.5}, seconds=0))
    record = work.call("work.nap", seconds=0.7)
    assert (record["status"], record["start"]) == ("succeeded", "warm")


@pytest.mark.parametrize("how", ["exception", "crash", "timeout"])
def test_a_failed_call_is_retried_if_it_asks(work, gate, how):
    options = {"retries": 3, "timeout_s": 0.5 if how == "timeout" else 60}
    record = call_with(work, "work.flaky", options, gate=gate, how=how, failures=2)
    assert (result(record), record["attempts"], record["error"]) == (3, 3, None)
    assert [each["kind"] for each in explain(work, record["id"])["earlier_attempts"]] == [how] * 2


@pytest.mark.parametrize("retries", [0, 2])
@pytest.mark.parametrize("how", ["exception", "crash"])
def test_a_call_runs_no_more_often_than_its_retries_allow(work, gate, how, retries):
    record = call_with(work, "work.flaky", {"retries": retries}, gate=gate, how=how, failures=9)
    assert failure(record)["kind"] == how
    assert record["attempts"] == len(gate.visits) == retries + 1


def test_a_result_that_cannot_be_sent_is_not_retried(work, gate):
    record = call_with(work, "work.flaky", {"retries": 2}, gate=gate, how="bad_result", failures=9)
    assert (failure(record)["kind"], len(gate.visits)) == ("bad_result", 1)


def test_cancelling_a_running_call_kills_it_and_does_not_retry(work, gate):
    call_id = spawn_with(work, "work.hold", {"retries": 2}, gate=gate)
    (pid,) = gate.reached()
    record = cancel(work, call_id)
    assert (record["status"], record["attempts"], record["error"]) == ("cancelled", 1, None)
    assert not is_alive(pid)
    assert gate.visits == [pid]


def test_cancelling_a_finished_call_changes_nothing(work):
    record = work.call("work.echo", value=1)
    assert cancel(work, record["id"]) == record


def test_a_cancelled_queued_call_never_runs(user, gate):
    server = serve_work(user, "--max-workers", 1)
    first, second, third = (server.spawn("work.hold", gate=gate) for _ in range(3))
    gate.reached()
    record = cancel(server, second)
    assert (record["status"], record["attempts"], record["started_at"]) == ("cancelled", 0, None)
    gate.open()
    assert {server.final(each)["status"] for each in (first, third)} == {"succeeded"}
    assert len(gate.visits) == 2


def test_a_call_cancelled_while_its_worker_starts_never_runs(server, gate):
    deploy(server, server.user.write("starting.py", gated_import(gate, fork=False)))
    never, later = server.user.folder / "never", server.user.folder / "later"
    call_id = server.spawn("starting.touch", path=str(never))
    gate.reached(2)
    assert cancel(server, call_id)["status"] == "cancelled"
    call_id = server.spawn("starting.touch", path=str(later))
    gate.open()
    assert server.final(call_id)["start"] == "cold"
    assert later.exists() and not never.exists()


def test_cancelling_a_parent_cancels_its_children(work, gate, other_gate):
    gate.open()
    call_id = work.spawn("work.parent", gate=gate, child_gate=other_gate)
    (child_pid,) = other_gate.reached()
    assert cancel(work, call_id)["status"] == "cancelled"
    (child,) = work.get(f"/v1/calls?parent={call_id}")["calls"]
    assert work.final(child["id"])["status"] == "cancelled"
    wait_for(lambda: not is_alive(child_pid))
