"""`roost doctor` makes a real call, and says why if that fails or hangs."""

import pytest

from faults.bugs import Bugs, names

pytestmark = pytest.mark.long

STARTING = "host.boards:new_board"


def call_check(user, *flags, **options):
    checks = user.json("doctor", *flags, **options)["checks"]
    (check,) = [each for each in checks if each["name"] == "call"]
    return check["status"], check["detail"]


def test_with_no_server_it_calls_an_embedded_one_and_leaves_nothing(user):
    bugs = Bugs(user, [STARTING])
    before = set(user.folder.iterdir())
    status, detail = call_check(user)
    assert status == "ok" and "embedded" in detail
    with bugs.at(STARTING):
        status, detail = call_check(user, status=1)
    assert status == "failed" and names(detail, "invoker", STARTING)
    assert set(user.folder.iterdir()) == before


def test_it_calls_the_running_server_and_leaves_one_record(user):
    bugs = Bugs(user, [STARTING])
    server = user.serve()
    bugs.expect_tracebacks()
    status, detail = call_check(user)
    assert status == "ok" and server.url in detail
    assert server.get("/v1/apps")["apps"] == [] and user.json("functions")["functions"] == []
    assert [each["status"] for each in server.get("/v1/calls")["calls"]] == ["succeeded"]
    with bugs.at(STARTING):
        status, detail = call_check(user, status=1)
    assert status == "failed" and names(detail, "invoker", STARTING)

    status, detail = call_check(user, env={"ROOST_TOKEN": "not this server's"})
    assert status == "ok" and "embedded" in detail


def test_a_call_that_does_not_end_is_reported_and_cancelled(user, tmp_path):
    server = user.serve("--max-workers", 1)
    server.deploy("import roost, time\n@roost.function\ndef hog(): time.sleep(600)")
    server.spawn("app.hog")
    status, detail = call_check(user, "--timeout", 5, status=1)
    assert status == "failed" and "no result within 5 s" in detail and "still queued" in detail
    assert server.get("/v1/calls?status=queued")["calls"] == []
