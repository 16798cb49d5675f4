"""`keep_payloads=False`: a call's arguments and result are soon in none of the home's files."""

import uuid

import pytest

from harness import wait_for
from runtime.support import MB, cancel, deploy_app, files_holding, result


@pytest.fixture(scope="module")
def private(server):
    deploy_app(
        server,
        "app",
        """
        @roost.function(keep_payloads=False, max_workers=1)
        def echo(text, gate=None, chars=500_000):
            if gate:
                wait_at(gate)
            return text[:chars]
        """,
    )
    return server


@pytest.fixture
def marker():
    return uuid.uuid4().hex


def wait_until_gone(server, marker):
    wait_for(lambda: not files_holding(server.user.home, marker))


def test_a_caller_that_waits_gets_a_result_that_the_record_lacks(private, marker):
    record = private.call("app.echo", text=marker)
    assert result(record) == marker
    assert private.final(record["id"])["result"] is None
    wait_until_gone(private, marker)


@pytest.mark.parametrize("size_bytes", [32, 200_000, 2 * MB])
def test_stored_arguments_are_overwritten_when_the_call_ends(private, gate, marker, size_bytes):
    text = marker * (size_bytes // len(marker))
    call = private.spawn("app.echo", text=text, gate=gate)
    gate.reached()
    # Small ones are in the store, which encrypts them.
    assert bool(files_holding(private.user.home, marker)) == (size_bytes > 32)
    gate.open()
    record = private.final(call)
    assert result(record) is None
    wait_until_gone(private, marker)
    assert private.get(record["result_url"]) == text[:500_000]


def test_so_are_those_of_calls_that_were_cancelled(private, gate, marker):
    running = private.spawn("app.echo", text=marker, gate=gate)
    queued = private.spawn("app.echo", text=marker * 100_000)
    gate.reached()
    assert [cancel(private, call)["status"] for call in (queued, running)] == ["cancelled"] * 2
    wait_until_gone(private, marker)


def test_so_is_an_argument_that_two_calls_share_when_the_older_ends_last(private, gate, marker):
    older = private.spawn("app.echo", text=marker * 100_000, gate=gate)
    cancel(private, private.spawn("app.echo", text=marker * 100_000, gate=gate))
    gate.open()
    assert private.final(older)["status"] == "succeeded"
    wait_until_gone(private, marker)


def test_a_large_result_that_is_still_held_goes_when_the_server_stops(user, marker):
    server = user.serve()
    deploy_app(server, "app", "@roost.function(keep_payloads=False)\ndef f(t): return t * 100_000")
    record = server.call("app.f", t=marker)
    assert server.get(record["result_url"]) == marker * 100_000
    server.stop()
    assert files_holding(user.home, marker) == []
