"""Secrets reach the workers of their own function, and nothing else."""

import json
import sqlite3
from contextlib import closing

import pytest

from harness import is_alive, wait_for
from runtime.support import deploy_app, failure, output, refusal, refused_deploy, result, write_app

APP = """
    def seen():
        return {name: value for name, value in os.environ.items() if name.startswith("KEY_")}

    AT_IMPORT = seen()

    @roost.function(secrets=["KEY_A"])
    def a():
        return [AT_IMPORT, seen()]

    @roost.function(secrets=["KEY_B"])
    def b():
        return [AT_IMPORT, seen()]

    @roost.function
    def neither():
        return [AT_IMPORT, seen()]
"""


def set_secret(server, name, value):
    reply = server.request("PUT", f"/v1/secrets/{name}", {"value": value})
    assert reply.status == 200, reply.body


def test_a_worker_has_its_own_functions_secrets_from_before_the_import(server):
    set_secret(server, "KEY_A", "alpha")
    set_secret(server, "KEY_B", "beta")
    deploy_app(server, "own", APP)
    assert result(server.call("own.a")) == [{"KEY_A": "alpha"}] * 2
    assert result(server.call("own.b")) == [{"KEY_B": "beta"}] * 2
    assert result(server.call("own.neither")) == [{}, {}]
    assert "own.a needs KEY_A" in refusal(server.request("DELETE", "/v1/secrets/KEY_A"))


@pytest.mark.parametrize("value", ["hunter2-plain", "hunter2\"é\\'\n-odd"])
def test_a_value_is_in_no_listing_record_log_or_error(server, value):
    set_secret(server, "LEAKED", value)
    deploy_app(
        server,
        "leaky",
        """
        @roost.function(secrets=["LEAKED"], retries=1)
        def leak():
            print("using", os.environ["LEAKED"])
            raise ValueError("refused " + os.environ["LEAKED"])
        """,
    )
    record = server.call("leaky.leak")
    assert failure(record)["message"] == "refused [secret LEAKED]"
    assert "using [secret LEAKED]\n" in output(server, record["id"])
    routes = ["secrets", "functions", "apps", "nodes", "calls", "logs"]
    routes += [f"calls/{record['id']}{part}" for part in ("", "/logs", "/explain")]
    for route in routes:
        assert "hunter2" not in json.dumps(server.get(f"/v1/{route}")), route
    assert "hunter2" not in server.log.read_text()


def test_a_setup_that_fails_does_not_show_the_value(server):
    set_secret(server, "IN_SETUP", "hunter2")
    message = refused_deploy(
        server,
        "unready",
        """
        def connect():
            print(os.environ["IN_SETUP"])
            raise ValueError(os.environ["IN_SETUP"])

        @roost.function(secrets=["IN_SETUP"], setup=connect)
        def f(): ...
        """,
    )
    assert "ValueError: [secret IN_SETUP]" in message
    assert "hunter2" not in message


@pytest.mark.parametrize("options", ["min_warm=0", "min_warm=2", "concurrency=4"])
def test_rotation_replaces_workers_and_lets_a_running_call_finish(server, gate, options):
    set_secret(server, "ROTATED", "old")
    deploy_app(
        server,
        "rotated",
        f"""
        @roost.function(secrets=["ROTATED"], {options})
        async def read(gate=None):
            if gate:
                await await_at(gate)
            return [os.environ["ROTATED"], os.getpid()]
        """,
    )
    running = server.spawn("rotated.read", gate=gate)
    (running_pid,) = gate.reached()
    value, warm_pid = result(server.call("rotated.read"))
    assert value == "old"

    set_secret(server, "ROTATED", "new")
    assert [result(server.call("rotated.read"))[0] for _ in range(3)] == ["new"] * 3
    gate.open()
    assert result(server.final(running)) == ["old", running_pid]
    assert result(server.call("rotated.read"))[0] == "new"
    wait_for(lambda: not is_alive(running_pid) and not is_alive(warm_pid))
    if options == "min_warm=2":
        wait_for(lambda: server.get("/v1/functions/rotated.read")["warm_workers"] >= 2)


def test_a_missing_secret_refuses_the_deploy(server):
    source = "@roost.function(secrets={})\ndef f(): return 1"
    version = deploy_app(server, "needy", source.format([]))
    assert "roost secret set UNSET" in refused_deploy(server, "needy", source.format(["UNSET"]))
    assert server.call("needy.f")["version"] == version


@pytest.mark.parametrize("options", ["", "concurrency=2"])
def test_a_value_is_masked_when_escaped_or_split_and_other_output_is_prompt(server, gate, options):
    set_secret(server, "SPLIT", 'hunter2 "é/&\nhunter3')
    deploy_app(
        server,
        "split",
        f"""
        import json, urllib.parse

        @roost.function(secrets=["SPLIT"], {options})
        async def leak(gate):
            value = os.environ["SPLIT"]
            print(json.dumps([value]), urllib.parse.urlencode(dict(key=value)))
            print("hunt", "for h", end="", flush=True)
            print(value[:5], end="", file=sys.stderr, flush=True)
            wait_at(gate)
            print(value[5:], file=sys.stderr)
            print("ours: hunte", end="")
        """,
    )
    call = server.spawn("split.leak", gate=gate)
    shown = '["[secret SPLIT]"] key=[secret SPLIT]\nhunt for h'
    wait_for(lambda: output(server, call) == shown)
    gate.open()
    result(server.final(call))
    assert output(server, call, "stdout") == shown + "ours: hunte"
    assert output(server, call, "stderr") == "[secret SPLIT]\n"


def test_a_value_is_masked_across_a_pipes_chunks_and_the_cut_in_a_long_log(server):
    set_secret(server, "FLOOD", "QUIET-" + "SECRET-" * 8)
    source = """
        @roost.function(secrets=["FLOOD"])
        def flood():
            print((os.environ["FLOOD"] + "." * 41) * 30_000)
    """
    deploy_app(server, "flood", source)
    chunks, cursor = [], ""
    path = f"/v1/calls/{server.call('flood.flood')['id']}/logs"
    while (page := server.get(path + cursor))["logs"]:
        chunks += (chunk["text"] for chunk in page["logs"])
        cursor = f"?after={page['cursor']}"
    assert "bytes of output cut" in (text := "".join(chunks))
    assert "[secret FLOOD]" in text and "-" not in text


NEEDY = """
    @roost.function(secrets={})
    def read():
        return os.environ.get("NEEDED")

    @roost.function
    def later(gate):
        wait_at(gate)
        return read.remote()

    def main(gate):
        wait_at(gate)
        print(read.remote())
"""


def delete(server):
    return server.request("DELETE", "/v1/secrets/NEEDED")


def test_a_secret_stays_while_an_old_version_has_calls_and_then_that_is_refused(server, gate):
    set_secret(server, "NEEDED", "value")
    old = deploy_app(server, "old", NEEDY.format(["NEEDED"]))
    call = server.spawn("old.later", gate=gate)
    deploy_app(server, "old", NEEDY.format([]))
    assert f"old.read needs NEEDED in version {old}, which has unfin" in refusal(delete(server))
    gate.open()
    assert result(server.final(call)) == "value"
    assert delete(server).status == 200
    assert "roost secret set NEEDED" in refusal(server.request("POST", "/v1/apps/old/rollback"))


@pytest.mark.long
def test_a_secret_stays_for_a_run_and_a_retry_is_refused_without_it(server, gate):
    user = server.user
    set_secret(server, "NEEDED", "value")
    run = user.start("run", write_app(user, "running", NEEDY.format(["NEEDED"])), gate)
    gate.reached()
    assert "is being run" in refusal(delete(server))
    gate.open()
    assert run.communicate()[0] == "value\n"

    source = "@roost.function(secrets={})\ndef f(x): return 1 / x"
    deploy_app(server, "retried", source.format(["NEEDED"]))
    user.python("import roost; [*roost.Function.lookup('retried.f').map([0])]", status=1)
    deploy_app(server, "retried", source.format([]))
    assert delete(server).status == 200
    job = server.get("/v1/jobs")["jobs"][0]["id"]
    assert "roost secret set NEEDED" in user.roost("retry", job, "--same-version", status=2).stderr


@pytest.mark.long
def test_a_queued_call_keeps_its_secret_through_a_restart_and_never_runs_without(user):
    server = user.serve()
    set_secret(server, "NEEDED", "value")
    source = "@roost.function(secrets={}, labels={})\ndef f(): return os.environ.get('NEEDED')"
    deploy_app(server, "app", source.format(["NEEDED"], ["absent"]))
    call = server.spawn("app.f")
    deploy_app(server, "app", source.format([], []))
    server.stop()
    assert "has unfinished calls" in user.roost("secret", "delete", "NEEDED", status=2).stderr

    # As an earlier release allowed.
    wait_for(lambda: not (user.home / "server.json").exists())
    with closing(sqlite3.connect(user.home / "roost.db")) as db, db:
        db.execute("DELETE FROM entities WHERE kind = 'secret'")
    server = user.serve("--label", "absent")
    assert "roost secret set NEEDED" in failure(server.final(call))["message"]
