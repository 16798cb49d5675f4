"""SLOs, classes and tenants, from a request to the weight that the kernel has for a worker."""

import os
import re
from pathlib import Path

import pytest

from harness import User, wait_for
from runtime.support import Gate, cancel, deploy_app, explain, result, write_app

APP = """
    def sleep(seconds=0.0):
        time.sleep(seconds)

    nap = roost.function(name="nap", refuse_late=True)(sleep)
    lenient = roost.function(name="lenient", slo="p99<40ms")(sleep)
    strict = roost.function(name="strict", slo="p99<250ms", refuse_late=True)(sleep)

    @roost.function(slo="p99<10s")
    def promised(gate=None):
        return wait_at(gate) if gate else spin.remote(None)

    @roost.function(max_workers=1)
    def single(gate=None, note=None):
        return wait_at(gate) if gate else time.monotonic()

    def busy(gate):
        if gate:
            visit(gate)
        while gate and not os.path.exists(gate + ".open"):
            sum(range(10_000))

    spin = roost.function(name="spin")(busy)
    live = roost.function(name="live", utility="real-time")(busy)
    floor = roost.function(name="floor", min_cores=1)(busy)
"""


@pytest.fixture(scope="module")
def app(server):
    deploy_app(server, "app", APP)
    return server


def ask(server, function, slo, path="calls", **arguments):
    return server.request("POST", f"/v1/functions/{function}/{path}", arguments, {"Roost-Slo": slo})


def kernel_weight(pid):
    """Relative to an ordinary process, by its cgroup or its nice value."""
    for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if "roost-" in path and "cpu" in controllers.split(","):
            return int(Path(f"/sys/fs/cgroup/{controllers}{path}/cpu.shares").read_text()) / 1024
        if "worker-" in path and (file := Path(f"/sys/fs/cgroup{path}/cpu.weight")).exists():
            return int(file.read_text()) / 100
    return 1.25 ** (os.nice(0) - os.getpriority(os.PRIO_PROCESS, pid))


@pytest.mark.parametrize("slo", ["fast", "p100<1s", "p99<250", "p99>1s", "5"])
def test_a_malformed_slo_is_refused_with_an_example_or_the_range(app, slo):
    reply = ask(app, "app.nap", slo)
    assert reply.status == 400 and "SLO" in reply.json["error"]["message"]


def test_an_impossible_slo_is_refused_with_one_that_is_then_accepted(app):
    for _ in range(3):
        app.call("app.nap", seconds=0.05)
    before = app.get("/v1/calls?function=app.nap")["calls"]
    reply = ask(app, "app.nap", "p90<20ms", seconds=0.05)
    error = reply.json["error"]
    assert (reply.status, error["code"]) == (412, "slo_refused")
    assert "cannot be met" in error["message"] and error["would_fit"] in error["message"]
    assert app.get("/v1/calls?function=app.nap")["calls"] == before
    assert ask(app, "app.nap", error["would_fit"], seconds=0.05).json["status"] == "succeeded"

    seen = app.user.python("""
        import roost
        nap = roost.Function.lookup("app.nap")
        try:
            list(nap.options(slo="p90<20ms").map([0.05] * 3))
        except roost.SloRefused as error:
            print(list(nap.options(slo=error.would_fit).map(x for x in [0.05] * 3)))
    """)
    assert seen.stdout == "[None, None, None]\n"
    (job,) = app.get("/v1/jobs")["jobs"]
    call = app.get(f"/v1/calls?job={job['id']}")["calls"][0]
    assert explain(app, call["id"])["shares"]["grant"]["fanout"] == 3
    slos = {each["slo"]: each for each in app.get("/v1/functions/app.nap")["slos"]}
    assert (slos["p90<20ms"]["refused"], slos["p90<20ms"]["jobs"]) == (2, 0)


def test_a_call_that_will_miss_its_target_is_served_and_counted_as_a_miss(app):
    for _ in range(5):
        result(app.call("app.lenient", seconds=0.05))
    assert ask(app, "app.lenient", "p99<1us").json["status"] == "succeeded"
    slos = {each["slo"]: each for each in app.get("/v1/functions/app.lenient")["slos"]}
    assert [slos["p99<40ms"][key] for key in ("jobs", "refused", "percent_in_time")] == [5, 0, 0]


@pytest.mark.long
def test_refusals_end_with_the_first_quick_call(app):
    def status(seconds):
        return app.request("POST", "/v1/functions/app.strict/calls", {"seconds": seconds}).status

    wait_for(lambda: status(0.3) == 412)
    # A trial that is still slow opens nothing.
    wait_for(lambda: status(0.3) == 200, timeout_s=10)
    assert status(0) == 412
    wait_for(lambda: status(0) == 200, timeout_s=10)
    assert {status(0) for _ in range(40)} == {200}


def test_the_commands_show_target_attainment_budget_and_grant(app):
    last = [app.call("app.promised") for _ in range(3)][-1]
    text = app.user.roost("explain", last["id"]).stdout
    for start in ("Target: p99<10s", "Attained: p99 is", "Budget: ", "Grant: at least"):
        assert f"\n{start}" in text
    assert re.search(r"app.promised +p99<10s .* 100.0% +3 +0 ", app.user.roost("functions").stdout)
    (child,) = app.get(f"/v1/calls?parent={last['id']}")["calls"]
    assert explain(app, child["id"])["shares"]["grant"]["basis"] == "inherited"


def test_the_queue_goes_by_deadline_and_best_effort_comes_last(app, gate):
    app.call("app.single")
    app.call("app.single")
    held = app.spawn("app.single", gate=gate)
    gate.reached()
    ids = {
        slo: ask(app, "app.single", slo, "calls?wait=0").json["id"]
        for slo in ("p99<3min", "p99<1min", "p99<2min")
    }
    gate.open()
    app.final(held)
    assert sorted(ids, key=lambda slo: result(app.final(ids[slo]))) == sorted(ids)


@pytest.mark.parametrize("flags", [[], ["--no-cgroups"]], ids=["cgroups", "nice"])
def test_weights_follow_minimums_classes_and_tenants(tmp_path, flags):
    user = User(tmp_path)
    gates = {name: Gate(tmp_path / name) for name in ("spin", "live", "floor", "other")}
    try:
        one_cpu = {min(os.sched_getaffinity(0))}
        server = user.serve(*flags, preexec_fn=lambda: os.sched_setaffinity(0, one_cpu))
        deploy_app(server, "app", APP)

        def weight_over_spins(name):
            return kernel_weight(gates[name].reached()[0]) / kernel_weight(spinner)

        server.spawn("app.spin", gate=gates["spin"])
        (spinner,) = gates["spin"].reached()
        assert kernel_weight(spinner) == 1
        call = server.spawn("app.live", gate=gates["live"])
        wait_for(lambda: 3 < weight_over_spins("live") < 5)
        cancel(server, call)
        # An ordinary user may have only `nice`, and cannot take it back.
        wait_for(lambda: kernel_weight(spinner) == 1 or os.getuid())

        call = server.spawn("app.floor", gate=gates["floor"])
        wait_for(lambda: weight_over_spins("floor") > 10)
        cancel(server, call)

        server.request("POST", "/v1/namespaces", {"name": "other"})
        user.roost("namespace", "weigh", "other", 8)
        user.roost("deploy", write_app(user, "app", APP), env={"ROOST_NAMESPACE": "other"})
        body, headers = {"gate": gates["other"]}, {"Roost-Namespace": "other"}
        server.request("POST", "/v1/functions/app.spin/calls?wait=0", body, headers)
        wait_for(lambda: 6 < weight_over_spins("other") < 10)
    finally:
        for gate in gates.values():
            gate.open()
        user.close()


@pytest.mark.long
def test_a_caller_is_not_refused_for_being_slow_before_it_has_been_fused(user):
    source = """
        @roost.function
        def inner():
            from roost.sdk.context import context
            time.sleep(0 if context.is_lent else 0.015)

        @roost.function(slo="p50<40ms", refuse_late=True)
        def outer():
            return [inner.remote() for _ in range(4)]
    """
    server = user.serve()
    deploy_app(server, "app", source)
    wait_for(lambda: explain(server, server.call("app.outer")["id"])["cores"]["fused_callees"])
