"""Secrets reach the workers of their own function, and nothing else."""

import json

import pytest

from harness import is_alive, wait_for
from runtime.support import deploy_app, failure, output, refusal, refused_deploy, result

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
