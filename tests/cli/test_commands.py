"""The commands that talk to a running server: tables for people, JSON for programs."""

import json
import re
import signal

import pytest

from harness import wait_for


@pytest.fixture
def user(served):
    return served.user


def rows(text):
    return [re.split(r" {2,}", line.strip()) for line in text.splitlines()]


def test_call_prints_the_result_alone_on_standard_output(user):
    done = user.roost("call", "app.greet", '{"name": "Zoë"}')
    assert (done.stdout, done.stderr) == ('{"text": "hello Zoë"}\n', "greeting Zoë\n")
    record = user.json("call", "app.greet", "-", stdin='{"name": "Bo"}')
    assert (record["status"], record["result"]) == ("succeeded", {"text": "hello Bo"})
    large = user.roost(
        "call", "app.text", f"@{user.write('big.json', json.dumps({'size': 2**21}))}"
    )
    assert len(json.loads(large.stdout)) == 2**21


def test_a_failed_call_exits_with_1_and_is_listed_on_one_row(user):
    done = user.roost("call", "app.fail", "--retries", 1, status=1)
    assert done.stdout == "" and "raise ValueError" in done.stderr
    header, row = rows(user.roost("calls", "app.fail", "--status", "FAILED", "--limit", 1).stdout)
    shown = dict(zip(header, row, strict=True))
    assert shown["ERROR"] == r"ValueError: two lines \x1b[2J[bold]"
    assert f"call {shown['ID']} failed" in done.stderr
    (record,) = user.json("calls", "--limit", 1)["calls"]
    assert (record["id"], record["attempts"]) == (shown["ID"], 2)


def test_ctrl_c_cancels_the_call(user, served):
    process = user.start("call", "app.hold")
    assert process.stderr.readline() == "holding\n"
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130
    assert served.final(process.stderr.read().split()[-1])["status"] == "cancelled"


def test_a_queued_call_is_explained_and_cancelled(user, served):
    running = served.spawn("app.hold")
    queued = user.roost("call", "app.greet", "--no-wait").stdout.strip()
    text = user.roost("explain", queued).stdout
    assert f"Call {queued} of app.greet: queued" in text
    assert "It is waiting for: workers" in text and "rejected (workers)" in text
    assert user.json("cancel", queued)["status"] == "cancelled"
    assert user.roost("cancel", running).stdout == f"Call {running} is cancelled.\n"


def test_a_finished_call_is_explained(user, served):
    record = served.call("app.greet")
    table = rows(user.roost("explain", record["id"]).stdout)
    assert ["THIS CALL", "USUAL"] in table
    times = {row[0]: row[1:] for row in table}
    for label in ("queued", "starting", "running", "on a CPU"):
        assert [bool(re.fullmatch(r"[\d.]+ m?s\+?", cell)) for cell in times[label]] == [True] * 2
    assert times["NODE"][:2] == ["SCORE", "happiness"] and times[record["node"]][-1] == "chosen"
    explanation = user.json("explain", record["id"])
    assert (explanation["call"], explanation["placement"]["policy"]) == (record, "happiness")


def test_following_a_call_shows_output_as_it_comes_and_ends_with_it(user, served, tmp_path):
    call_id = served.spawn("app.hold", until=str(tmp_path / "go"))
    process = user.start("logs", call_id, "--follow")
    assert process.stdout.readline() == "holding\n"
    (tmp_path / "go").touch()
    assert (process.stdout.read(), process.wait(60)) == ("released\n", 0)
    chunks = user.json("logs", call_id)["logs"]
    assert "".join(each["text"] for each in chunks if each["stream"] == "stderr") == "released\n"


def test_following_a_function_labels_each_line_until_ctrl_c(user, served):
    call_id = served.call("app.greet", name="before")["id"]
    process = user.start("logs", "app.greet", "-f")
    assert f"{call_id} app.greet | greeting before\n" in iter(process.stdout.readline, "")
    call_id = served.call("app.greet", name="after")["id"]
    assert process.stdout.readline().startswith(f"{call_id} app.greet | greeting")
    process.send_signal(signal.SIGINT)
    assert (process.wait(60), process.stderr.read()) == (130, "")


def test_functions(user, served):
    served.call("app.greet")
    (function,) = user.json("functions", "app.greet")["functions"]
    header, *table = rows(user.roost("functions", "app").stdout)
    assert [row[0] for row in table[:4]] == ["app.fail", "app.greet", "app.hold", "app.text"]
    shown = dict(zip(header, table[1], strict=True))
    assert (int(shown["CALLS"]), shown["VERSION"]) == (
        function["profile"]["calls"],
        function["version"],
    )


def test_nodes(user, served):
    wait_for(lambda: served.get("/v1/nodes")["nodes"][0]["overhead_cores"] is not None)
    (node,) = user.json("nodes")["nodes"]
    shown = dict(zip(*rows(user.roost("nodes").stdout), strict=True))
    assert (shown["NODE"], shown["LABELS"]) == (node["name"], "ssd")
    assert float(shown["ROOST"]) >= 0 and 0 < float(shown["HAPPINESS"]) <= 1


def test_doctor(user, served):
    checks = {each["name"]: each for each in user.json("doctor")["checks"]}
    assert served.url in checks["server"]["detail"] and "memory limits" in checks
    blocked = {"ROOST_HOME": str(user.folder / "app.py")}
    table = rows(user.roost("doctor", env=blocked, status=1).stdout)
    assert [row[0] for row in table] == ["CHECK", *checks]
    assert ["home", "failed"] in [row[:2] for row in table]


def test_a_failed_deploy_shows_why_and_leaves_the_version_before(user, served):
    source = "import roost\n@roost.function\ndef one(): return 1\n"
    said = user.roost("deploy", user.write("first.py", source), "--name", "shop").stdout
    assert re.fullmatch(r"Deployed shop as version \w+:\n  shop.one\n", said)
    said = user.roost("deploy", user.write("shop.py", source + "one.remote()"), status=1).stderr
    assert "line 4" in said and "move the call into main()" in said
    assert served.call("shop.one")["result"] == 1


def test_a_reader_that_leaves_early_is_no_error(user):
    process = user.start("call", "app.text", json.dumps({"size": 500_000}))
    process.stdout.read(1)
    process.stdout.close()
    assert (process.wait(60), process.stderr.read()) == (0, "")
