"""Delayed calls, spawning from a forking server, and calls between apps."""

import json
import signal

import pytest

from cluster.machines import wait_until_ready
from harness import wait_for

pytestmark = pytest.mark.long

APP = """
    import roost

    @roost.function
    def echo(value=None):
        return [{release}, value]

    @roost.function
    def size(data):
        return len(data)
"""
OLD = """
    @roost.function
    def dropped():
        return "still here"
"""
HOUR = {"Roost-Delay-S": "3600"}


def delay(server, function, headers=HOUR, **arguments):
    reply = server.request("POST", f"/v1/functions/{function}/calls", arguments, headers)
    assert reply.status == 202, reply.body
    return reply.json


def test_a_delayed_call_is_read_awaited_cancelled_referred_to_and_keyed(server):
    server.deploy(APP.format(release=1))
    server.user.python("""
        import os, pytest, roost
        from concurrent.futures import ThreadPoolExecutor

        echo, size = map(roost.Function.lookup, ("app.echo", "app.size"))
        later = echo.options(delay_s=3600, key="once")
        far = later.spawn(1)
        assert later.spawn(1).id == far.id and roost.Call.from_id(far.id).status() == "queued"
        with pytest.raises(TimeoutError):
            far.result(0.05)
        taker = echo.options(delay_s=0).spawn(far.ref)
        with ThreadPoolExecutor() as pool:
            waiting = pool.submit(far.result)
            assert far.cancel()
            assert isinstance(waiting.exception(), roost.Cancelled)
        with pytest.raises(roost.RemoteError, match="was cancelled"):
            taker.result()

        first = echo.options(delay_s=0.2).spawn(bytes(2_000_000))
        assert size.options(delay_s=0.1).spawn(first.ref).result() == 2
        for refused in (lambda: later.remote(1), lambda: list(later.map([1]))):
            with pytest.raises(roost.InvalidInput, match="delay_s is for spawn"):
                refused()

        def spawn_from_threads():
            with ThreadPoolExecutor(4) as pool:
                calls = list(pool.map(echo.options(delay_s=0.01).spawn, range(20)))
            return [call.result() for call in calls] == [[1, n] for n in range(20)]

        if not (pid := os.fork()):
            os._exit(not spawn_from_threads())
        assert spawn_from_threads() and os.waitpid(pid, 0)[1] == 0
    """)
    path = "/v1/functions/app.echo"
    record = server.request("POST", f"{path}/calls?wait=60", {}, {"Roost-Delay-S": "0.1"}).json
    assert record["result"] == [1, None]
    assert record["created_at"] < record["due_at"] <= record["started_at"]
    assert server.request("POST", f"{path}/invoke", {}, HOUR).status == 400
    assert server.request("POST", f"{path}/calls", {}, {"Roost-Delay-S": "-1"}).status == 400


def test_delayed_calls_outlast_a_crash_and_run_the_current_code(user):
    server = user.serve("--max-queue", 5)
    server.deploy(APP.format(release=1) + OLD)
    far = user.roost("call", "app.echo", "--delay-s", 3600).stdout.strip()
    soon = {"Roost-Delay-S": "86400", "Roost-Timeout-S": "9"}
    ids = [delay(server, "app.echo", soon, value=n)["id"] for n in range(12)]
    dropped = delay(server, "app.dropped", soon)["id"]
    server.deploy(APP.format(release=2))
    listed = [each["id"] for each in server.get("/v1/calls?status=queued&function=app")["calls"]]
    assert listed == [dropped, *reversed(ids), far]
    server.stop(signal.SIGKILL)

    user.python(f"""
        import sqlite3
        with sqlite3.connect({str(user.home / "roost.db")!r}) as db:
            db.execute("UPDATE delayed_calls SET due_at = 1 WHERE id != ?", [0x{far}])
    """)
    server = user.serve("--max-queue", 5)
    assert [server.final(each)["result"] for each in ids] == [[2, n] for n in range(12)]
    assert server.final(dropped)["result"] == "still here"
    assert "cancelled 1 delayed call." in user.roost("undeploy", "app").stdout
    assert server.final(far)["status"] == "cancelled"


def test_a_run_says_which_delayed_calls_need_a_server(user):
    source = """
        import roost

        @roost.function
        def double(n):
            return 2 * n

        def main():
            assert double.options(delay_s=0.05).spawn(1).result() == 2
            return double.options(delay_s=3600).spawn(2).id
    """
    ran = user.roost("run", user.write("later.py", source))
    assert "1 delayed call will run once `roost serve` runs" in ran.stderr
    assert "is cancelled" in user.roost("cancel", ran.stdout.strip()).stdout


def test_calls_opens_the_apps_that_it_names_and_no_others(server):
    server.deploy(
        """
        import roost

        @roost.function(calls=["callee"])
        def allowed(name, **arguments):
            return roost.Function.lookup(name).remote(**arguments)

        sleep = roost.Function.lookup("callee.sleep")

        @roost.function
        def plain():
            return sleep.remote(0)
        """,
        "caller",
    )
    sleeper = "import time, roost\n@roost.function\ndef sleep(s):\n    time.sleep(s)\n    return s"
    server.deploy(sleeper, "callee")
    assert server.call("caller.allowed", name="callee.sleep", s=0)["result"] == 0
    for refused in server.call("caller.plain"), server.call("caller.allowed", name="third.f"):
        assert "give it calls=[" in json.dumps(refused["error"])

    parent = server.spawn("caller.allowed", name="callee.sleep", s=600)
    (child,) = wait_for(lambda: server.get(f"/v1/calls?parent={parent}")["calls"])
    server.request("POST", f"/v1/calls/{parent}/cancel")
    assert server.final(child["id"])["status"] == "cancelled"


def test_a_standby_runs_each_delayed_call_once(machines):
    first, second = machines.serve("first"), machines.serve("second")
    machines.join(second, "node")
    first.deploy(APP.format(release=1))
    far = delay(first, "app.echo")["id"]
    ids = [delay(first, "app.echo", {"Roost-Delay-S": f"{n}e-1"}, value=n)["id"] for n in range(30)]
    first.stop(signal.SIGKILL)
    wait_until_ready(second, "node")
    records = [second.final(each) for each in ids]
    assert [(each["result"], each["attempts"]) for each in records] == [
        ([1, n], 1) for n in range(30)
    ]
    assert [each["id"] for each in second.get("/v1/calls?status=queued")["calls"]] == [far]
    assert second.request("POST", f"/v1/calls/{far}/cancel").json["status"] == "cancelled"
