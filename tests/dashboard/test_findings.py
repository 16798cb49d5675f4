"""Each cause is brought about on real processes, and must then be named, with no other."""

import os
import signal
from functools import partial

import pytest
from playwright.sync_api import expect

from dashboard.sample import bearer, card, go, new_namespace
from harness import LACK_OF_CPU, wait_for
from roost.policy.nodes.admission import SLOTS_PER_CORE, VERSION_STARTS_PER_CORE
from runtime.support import cancel, deploy_app, result, spawn_with

pytestmark = pytest.mark.long

APP = """
    import hashlib, os, time
    from concurrent.futures import ThreadPoolExecutor
    import roost

    def no_database():
        while os.path.exists("OUTAGE.hangs"):
            time.sleep(0.01)
        if os.path.exists("OUTAGE"):
            raise ConnectionError("no database")

    @roost.function
    def fine():
        pass

    @roost.function(slo="p90<60s")
    def exception(n=0):
        return 1 / n

    @roost.function(setup=no_database, fork=False, keep_alive_s=0, max_workers=1)
    def setup():
        pass

    @roost.function(timeout_s=0.1)
    def timeout():
        time.sleep(60)

    @roost.function(memory_mb=64)
    def memory():
        return len(b"x" * (300 << 20))

    @roost.function
    def crash():
        os._exit(1)

    @roost.function
    def bad_result():
        return object()

    @roost.function
    def bad_arguments(needed):
        pass

    @roost.function(keep_alive_s=0, fork=False, setup=lambda: time.sleep(0.3))
    def start():
        time.sleep(0.4)

    @roost.function(max_workers=1)
    def max_workers():
        time.sleep(60)

    @roost.function(rate_limit="1/h")
    def rate_limit():
        pass

    @roost.function(labels=["far"], min_warm=0, memory_mb=77)
    def labels():
        pass

    @roost.function(retries=1, retry_backoff_s=600)
    def backoff():
        raise ValueError("not yet")

    @roost.function
    def hold(until, fails=False):
        while not os.path.exists(until):
            time.sleep(0.01)
        assert not fails

    @roost.function
    def take(value):
        pass

    @roost.function
    def cpu_wait(rounds):
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda _: hashlib.pbkdf2_hmac("sha256", b"", b"", rounds), range(4)))

    @roost.function(slo="p50<1ms")
    def slo_missed():
        time.sleep(0.01)

    @roost.function(slo="p50<10us", refuse_late=True)
    def slo_refused():
        pass
"""
FAILING = ("exception", "setup", "timeout", "memory", "crash", "bad_result", "bad_arguments")
WAITING = ("max_workers", "rate_limit", "labels", "backoff")


def causes(server, headers=None):
    findings = server.request("GET", "/v1/status", None, headers).json["findings"]
    return {(f["subject"], f["cause"]) for f in findings if f["cause"] not in LACK_OF_CPU}


def test_each_cause_is_named_until_it_has_gone(user, visitor):
    server = user.serve()
    server.deploy(APP.replace("OUTAGE", str(outage := user.folder / "outage")))
    server.call("app.fine")
    outage.touch()
    assert user.json("status") == {"findings": []}

    for name in FAILING:
        call = server.request("POST", f"/v1/functions/app.{name}/calls", {}).json["id"]
        gravest, *others = server.explained(call)
        # Each is its function's first call, which on a busy machine waits for its worker too.
        assert gravest == name and {*others} <= {"start", "cpu_wait"}
    for _ in range(3):
        for name in ("start", "slo_missed", "slo_refused"):
            server.request("POST", f"/v1/functions/app.{name}/calls", {})
    # Calls that queue behind a broken setup are that finding, and not one of max_workers.
    outage.with_suffix(".hangs").touch()
    behind_setup = [server.spawn("app.setup") for _ in range(2)]
    waiting = [(name, server.spawn(f"app.{name}")) for name in WAITING for _ in range(2)]
    names = (*FAILING, *WAITING, "start", "slo_missed", "slo_refused")
    expected = {(f"app.{name}", name) for name in names}
    wait_for(lambda: causes(server) >= expected)
    assert causes(server) == expected
    for name, call in waiting[1::2]:
        assert wait_for(partial(server.explained, call), 10) == [name]
    said = user.roost("status", status=1).stdout
    assert "Raise max_workers" in said and "backoff\n  ValueError: not yet\n" in said
    assert server.get("/v1/functions/app.backoff")["queued"] == 2
    assert "Raise max_workers" in user.roost("explain", waiting[1][1]).stdout
    assert causes(server, bearer(new_namespace(server, "other"))) == set()

    # The server's own token sees them from any namespace, and each link names its own.
    visitor.goto(f"{server.url}/#token={server.token}")
    visitor.get_by_label("Namespace").select_option("other")
    card(visitor, "Worth a look").get_by_role("link", name="default/app.bad_arguments").click()
    visitor.reload()
    expect(card(visitor, "Timeline")).to_contain_text("It refused its arguments")
    assert "ns=default" in visitor.url
    go(visitor, "functions/app.labels")
    expect(card(visitor, "Worth a look")).to_contain_text("2 calls waiting for a node with its")
    expect(card(visitor, "Settings")).to_contain_text("memory_mb77")
    go(visitor, "functions/app.labels?ns=other")
    expect(visitor.locator(".content")).to_contain_text("Not found")
    new_namespace(server, "newer")
    go(visitor, "?ns=default")
    expect(visitor.get_by_label("Namespace")).to_contain_text("newer")
    listed = len(server.get("/v1/calls?limit=1000")["calls"])
    expect(visitor.locator(".tiles")).to_contain_text(f"{listed} retained")

    for call in (*behind_setup, *(call for _, call in waiting)):
        server.request("POST", f"/v1/calls/{call}/cancel")
    server.deploy(APP + "\n    MENDED = True\n")
    assert causes(server) == set()
    assert server.get("/v1/functions/app.slo_missed")["slos"] == []
    server.request("PUT", "/v1/nodes/node-1/drain")
    assert causes(server) == {("The server", "draining")}


def test_waits_for_other_calls_and_for_a_cpu_are_named(server, tmp_path):
    server.deploy(APP)
    script = f"""
        import roost
        hold, take = (roost.Function.lookup(f"app.{{name}}") for name in ("hold", "take"))
        until = {str(tmp_path / "open")!r}
        takers = [take.spawn(hold.spawn(until, fails).ref).id for fails in (False, True)]
        print(*takers, hold.spawn_map([until] * 2, max_concurrency=1).id)
    """
    served, deprived, job = server.user.python(script).stdout.split()
    assert server.explained(served) == ["reference"]
    assert server.get("/v1/functions/app.take")["queued"] == 2
    wait_for(lambda: causes(server) == {("app.hold", "max_concurrency")})
    (second,) = server.get(f"/v1/calls?job={job}&status=queued")["calls"]
    assert server.explained(second["id"]) == ["max_concurrency"]

    (tmp_path / "open").touch()
    server.final(deprived), server.final(served)
    assert server.explained(deprived) == ["input"]
    # The queue above stood for a second, and this call waited for its input all that time.
    assert server.get(f"/v1/dashboard/call?id={served}")["phases"]["unready"] > 0.5
    server.call("app.cpu_wait", rounds=1)
    assert server.explained(server.call("app.cpu_wait", rounds=200_000)["id"]) == ["cpu_wait"]


def test_a_small_nodes_limits_are_named(user, gate, other_gate, tmp_path):
    one_cpu = partial(os.sched_setaffinity, 0, [max(os.sched_getaffinity(0))])
    server = user.serve("--memory-mb", 1000, preexec_fn=one_cpu)
    source = f"""
        @roost.function
        def spin(gate):
            while not os.path.exists(gate + ".open"):
                pass

        @roost.function
        def hold(gate):
            wait_at(gate)

        @roost.function(memory_mb=900)
        def large():
            pass

        def connect():
            while os.path.exists({str(hangs := tmp_path / "hangs")!r}):
                time.sleep(0.01)

        @roost.function(setup=connect, fork=False, keep_alive_s=0)
        def nap():
            time.sleep(0.1)
    """
    deploy_app(server, "app", source)

    def all_causes():
        return [each["cause"] for each in server.get("/v1/status")["findings"]]

    loops = [server.spawn("app.spin", gate=gate) for _ in range(SLOTS_PER_CORE)]
    assert wait_for(all_causes) == ["crowded"]
    for call in loops:
        cancel(server, call)

    # The last call would fit, but the node is making room for the large one.
    first = spawn_with(server, "app.hold", {"memory_mb": 500}, gate=other_gate)
    other_gate.reached()
    large = server.spawn("app.large")
    wait_for(lambda: causes(server) == {("app.large", "memory")})
    last = spawn_with(server, "app.hold", {"memory_mb": 100}, gate=other_gate)
    wait_for(lambda: causes(server) == {("app.large", "memory"), ("app.hold", "turn")})
    assert server.explained(last) == ["turn"]
    other_gate.open()
    assert {server.final(call)["status"] for call in (first, large, last)} == {"succeeded"}

    # Until a function is known to sleep, the CPU holds its calls back first.
    result(server.call("app.nap"))
    hangs.touch()
    naps = [server.spawn("app.nap") for _ in range(VERSION_STARTS_PER_CORE + 1)]
    try:
        wait_for(lambda: causes(server) == {("app.nap", "starts")})
        assert server.explained(naps[-1]) == ["starts"]
    finally:
        hangs.unlink()


def test_figures_outlast_a_restart_and_count_failures(user, visitor):
    def minutes():
        return server.get("/v1/dashboard/function?name=app.exception")["minutes"]

    server = user.serve("--minute-s", 1)
    server.deploy(APP)
    server.call("app.exception", n=1)
    counted = sum(minute["calls"] for minute in wait_for(minutes))
    for _ in range(9):
        server.call("app.exception")
    server.stop()
    server = user.serve("--minute-s", 1)
    (slo,) = server.get("/v1/functions/app.exception")["slos"]
    assert (slo["jobs"], slo["percent_in_time"], slo["met"]) == (10, 10, False)
    assert sum(minute["calls"] for minute in minutes()) == counted + 9
    assert causes(server) == {("app.exception", "exception"), ("app.exception", "slo_missed")}

    server.final(server.spawn("app.exception"))
    server.stop(signal.SIGKILL)
    server = user.serve()
    assert len(server.get("/v1/calls")["calls"]) == 11
    visitor.goto(f"{server.url}/#token={server.token}")
    expect(visitor.locator(".tiles")).to_contain_text("11 retained")
    expect(card(visitor, "What Roost is doing")).to_contain_text("Meeting 0 of 1 SLO")
    go(visitor, "functions/app.exception")
    expect(visitor.locator(".tiles")).to_contain_text("10 of the latest 11")
    expect(card(visitor, "SLO attainment")).to_contain_text("missed")
