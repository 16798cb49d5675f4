"""/metrics on a real server: what traffic does to it, and that the manual and promtool agree."""

from pathlib import Path

import pytest

from harness import wait_for
from monitoring.reading import scrape
from runtime.support import Gate, deploy_app, result

ADAPTING = Path(__file__).parents[1] / "components" / "adapting.py"

APP = """
    @roost.function
    def fail():
        raise ValueError

    @roost.function
    def žába():
        pass

    @roost.function(refuse_late=True)
    def nap():
        time.sleep(0.05)

    @roost.function(max_workers=1)
    def single(gate):
        wait_at(gate)

    @roost.function
    def is_fused():
        return roost.sdk.context.context.is_lent

    @roost.function
    def until_fused():
        while not is_fused.remote():
            pass
"""


@pytest.fixture(scope="module")
def app(server):
    deploy_app(server, "app", APP)
    return server


def test_calls_are_counted_by_function_with_their_times(app):
    before = scrape(app)
    records = [app.call("app.fail"), app.call("app.fail")]
    after, own = scrape(app), {"namespace": "default", "function": "app.fail"}
    assert after("calls_total", status="failed", **own) == after("calls_total", **own) == 2
    assert after("call_errors_total", kind="exception") - before("call_errors_total") == 2
    assert after("starts_total", start="warm", **own) == 1
    assert after("call_duration_seconds_bucket", le="600.0", **own) == 2
    waited_s = sum(record["timing"]["queue_s"] for record in records)
    assert after("call_queue_seconds_sum", **own) == pytest.approx(waited_s, abs=1e-4)
    assert after("call_duration_seconds_sum", **own) > waited_s


def test_only_the_servers_own_token_may_scrape(app):
    tenant = app.request("POST", "/v1/namespaces", {"name": "tenant"}).json["token"]
    for token, status in ((tenant, 403), ("wrong", 401)):
        reply = app.request("GET", "/metrics", headers={"Authorization": f"Bearer {token}"})
        assert reply.status == status
        assert scrape(app)("refusals_total", code=str(status)) == 1


def test_the_manual_lists_what_is_served(app):
    result(app.call("app.%C5%BE%C3%A1ba"))
    served = scrape(app)
    assert served("calls_total", function="app.žába") == 1
    served.check_against_manual()


@pytest.mark.slow
def test_traffic_moves_the_metrics_of_all_five_decisions_and_promtool_passes(app, tmp_path):
    # Nodes
    gate = Gate(tmp_path / "gate")
    ids = [app.spawn("app.single", gate=gate)]
    gate.reached()
    ids.append(app.spawn("app.single", gate=gate))
    wait_for(lambda: scrape(app)("held_calls") == 1)
    waiting = scrape(app)
    gate.open()
    assert waiting("queued_calls", function="app.single") == waiting("running_calls") == 1
    assert waiting("node_running_calls", node="node-1") == waiting("workers", state="busy") == 1
    assert waiting("queue_oldest_seconds") > 0 and 0 < waiting("node_happiness") <= 1
    assert [result(app.final(each)) for each in ids] == [None, None]
    assert scrape(app)("holds_total") == waiting("holds_total") + 1
    assert scrape(app)("placements_total") == waiting("placements_total") + 1

    # Warmth
    deploy_app(app, "kept", "@roost.function(min_warm=1)\ndef f(): pass")
    assert app.call("kept.f")["start"] == "warm"
    warm = scrape(app)
    assert warm("prewarms_total", what="worker") >= warm("prewarm_hits_total") >= 1

    # Cores
    result(app.call("app.until_fused"))
    wait_for(lambda: scrape(app)("fused_calls_total") == 1)
    assert scrape(app)("fusions_total") == 1

    # Shares
    for slo in ("p90<1min", "p90<1min", "p90<1min", "p90<10ms"):
        app.request("POST", "/v1/functions/app.nap/calls", {}, {"Roost-Slo": slo})
    outcomes = {each.labels["outcome"]: each.value for each in scrape(app).of("slo_jobs_total")}
    assert outcomes == {"met": 3, "missed": 0, "failed": 0, "refused": 1}

    # Split
    client = app.user.start("run", ADAPTING, "selective", stdin=-1)
    assert client.stdout.readline() == "node-1\n"
    wait_for(lambda: scrape(app)("migrations_total", to="node") == 1)
    client.communicate("", timeout=30)
    last = scrape(app)
    assert last("move_plans_total") >= 1 and last("migrated_bytes_total") > 0

    last.check_against_manual()
    last.check_with_promtool()
