"""The number of series has a limit, whatever is deployed, and names cannot break the format."""

from monitoring.reading import MANUAL, Scrape
from roost.api.metrics import nodes, render_metrics
from roost.controller import metrics
from runtime.rig import Rig, in_event_loop
from runtime.support import write_app

ODD_NAME = 'a"} 1\nroost_made_up{b="\\'


def rig_with(user, functions, *names):
    source = "".join(f"@roost.function\ndef f{n}(): pass\n" for n in range(functions))
    user.home.mkdir()
    return Rig(user.home, *names, app=write_app(user, "app", source))


async def call_and_cancel(rig, *functions):
    """A call is counted however it ends, and this way needs no worker."""
    calls = []
    for function in functions:
        calls += rig.submit(function, {})
        rig.controller.facade.calls.cancel(calls[-1])
    await rig.finals(calls)
    return Scrape(await render_metrics(rig.controller.facade))


def calls_by_function(served):
    return {s.labels["function"]: s.value for s in served.of("call_duration_seconds_count")}


@in_event_loop
async def test_functions_past_the_limit_are_counted_together(user):
    limit = metrics.MAX_FUNCTIONS
    assert f"The first {limit:,} functions" in MANUAL
    async with rig_with(user, limit + 20, "node") as rig:
        names = [f"app.f{n}" for n in range(limit + 20)]
        served = await call_and_cancel(rig, *names, "app.f0")
    own = dict.fromkeys(names[:limit], 1)
    assert calls_by_function(served) == own | {"app.f0": 2, "(other)": 20}
    # And four more if it has an SLO.
    series = sum(s.labels.get("function") == "app.f0" for s in served.samples) + 4
    assert f"at most {series} series each" in MANUAL


@in_event_loop
async def test_a_removed_function_gives_up_its_place(user, monkeypatch):
    monkeypatch.setattr(metrics, "MAX_FUNCTIONS", 2)
    async with rig_with(user, 2, "node") as rig:
        await call_and_cancel(rig, "app.f0", "app.f1")
        source = "@roost.function\ndef f0(): pass\n@roost.function\ndef new(): pass"
        await rig.deploy(write_app(user, "app", source))
        await call_and_cancel(rig, "app.new")
        for _ in range(2 * metrics.FORGET_EVERY_TICKS):
            rig.controller.facade.metrics.tick()
        served = await call_and_cancel(rig, "app.new")
    assert calls_by_function(served) == {"app.f0": 1, "app.new": 1, "(other)": 1}


@in_event_loop
async def test_nodes_past_the_limit_are_taken_together_and_names_are_escaped(user, monkeypatch):
    assert f"The first {nodes.MAX_NODES:,} by name" in MANUAL
    monkeypatch.setattr(nodes, "MAX_NODES", 1)
    user.home.mkdir()
    async with Rig(user.home, ODD_NAME, "b", "c", app=None) as rig:
        served = Scrape(await render_metrics(rig.controller.facade))
    assert {s.labels["node"]: s.value for s in served.of("node_cores")} == {
        ODD_NAME: 1,
        "(other)": 2,
    }
    assert served("node_up", node="(other)") == 1 and served("nodes", status="ready") == 3
    served.check_against_manual()
