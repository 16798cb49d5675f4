"""The warmth policy on real workers. The test moves the policy's clock, so minutes cost nothing."""

import asyncio
import time
from random import Random

import pytest

from harness import is_alive, wait_for
from roost.bus.messages import Evict
from roost.formats.traces.events import trace_of_calls
from roost.policy.warmth.choice import parse_warmth
from roost.sim.replay.replaying import decisions
from roost.sim.replay.units import units_of
from runtime.rig import Rig, in_event_loop, until
from runtime.support import MB, deploy_app, explain, result, worker_states, write_app

pytestmark = pytest.mark.long

FIRST_MINUTE = 20_000 * 1440
MINUTE_S = 60

PIDS = """
    @roost.function({})
    def f(gate=None):
        if gate:
            wait_at(gate)
        return [os.getpid(), os.getppid()]

    @roost.function
    def g():
        return [os.getpid(), os.getppid()]
"""


@pytest.fixture(autouse=True)
def quick_looks(monkeypatch):
    monkeypatch.setattr("roost.controller.warmth.warmth.LOOK_EVERY_MIN", 0.002 / MINUTE_S)


class Days(Rig):
    def __init__(self, user, policy, options="", *, minute=0, deploy=True, **settings):
        self.minute = minute
        user.home.mkdir(exist_ok=True)
        super().__init__(
            user.home,
            "node",
            app=write_app(user, "app", PIDS.format(options)) if deploy else None,
            warmth=parse_warmth(policy),
            clock=lambda: (FIRST_MINUTE + self.minute + 0.5) * MINUTE_S,
            **settings,
        )

    @property
    def zygotes(self):
        return list(self.nodes["node"].invoker._source)

    @property
    def workers(self):
        return list(self.controller.view.nodes[0].workers.values())

    async def go_to(self, minute):
        """Through every minute until then, each left once its loading and unloading is done."""
        while True:
            await until(
                lambda: self.controller.facade.warmth.minute == FIRST_MINUTE + int(self.minute)
            )
            await asyncio.sleep(0)
            await until(self._is_still)
            if self.minute >= minute:
                return
            self.minute = min(minute, int(self.minute) + 1)

    async def call(self, function="app.f", **arguments):
        (record,) = await self.finals(self.submit(function, arguments))
        assert record.status == "succeeded", record.failure
        return record

    async def call_at(self, minute, function="app.f"):
        await self.go_to(minute)
        return await self.call(function)

    def _is_still(self):
        running = [worker for zygote in self.zygotes for worker in zygote.workers.values()]
        return (
            all(zygote.loaded for zygote in self.zygotes)
            and not any(worker.starting for worker in self.workers)
            and not any(worker.ending for worker in running)
        )


def replayed_cold(policy, arrivals):
    calls = [
        (*name.split("."), (FIRST_MINUTE + at) * 60 + 30, 0.0, "http") for at, name in arrivals
    ]
    trace = trace_of_calls("test", calls)
    units = units_of(trace, "app")
    loaded = decisions(trace, units, parse_warmth(policy))
    return [
        not loaded[units.names.index((name.split(".")[0],)), FIRST_MINUTE + at - trace.first_minute]
        for at, name in arrivals
    ]


@pytest.mark.parametrize("policy", ["fixed:6", "hybrid:min_samples=3", "forecast:8"])
@in_event_loop
async def test_a_server_and_a_replay_agree_on_which_calls_were_cold(user, policy):
    rng = Random(1)
    timer = [(minute, "app.f") for minute in [*range(11, 60, 6), 72, 78]]
    random = [(minute, f"other.{rng.choice('fg')}") for minute in rng.sample(range(11, 80), 9)]
    arrivals = sorted(timer + random)
    async with Days(user, policy) as days:
        await days.deploy(write_app(user, "other", PIDS.format("")))
        live = [(await days.call_at(*each)).start == "cold" for each in arrivals]
    assert live == replayed_cold(policy, arrivals)
    assert 2 < sum(live) < len(live) - 2


@in_event_loop
async def test_it_learns_a_call_every_11_minutes_and_each_setting_overrides_that(user):
    async with Days(user, "forecast:100") as days:
        starts = [(await days.call_at(minute)).start for minute in range(11, 100, 11)]
        assert starts[0] == "cold"
        assert starts[3:] == ["warm"] * 6
        loaded = []
        for minute in range(100, 110):
            await days.go_to(minute)
            loaded.append(bool(days.zygotes))
        assert not all(loaded)

        await days.deploy(write_app(user, "app", PIDS.format("min_warm=1")))
        assert (await days.call_at(110)).start == "warm"
        (pinned,) = days.workers
        await days.go_to(114)
        assert days.workers == [pinned]

        await days.deploy(write_app(user, "app", PIDS.format("keep_alive_s=0")))
        await days.call_at(121)
        await until(lambda: not days.zygotes and not days.workers)
        record = await days.call_at(132)
        assert record.start == "cold"
        assert "keep-alive of 0 s" in record.warmth_reason
        assert (await days.call()).start != "warm"


@in_event_loop
async def test_by_default_spare_memory_keeps_a_rarely_called_app_loaded(user):
    async with Days(user, "forecast") as days:
        await days.call()
        # Later than `hybrid` would wait.
        days.minute = 300
        assert (await days.call_at(301)).start == "warm"


def test_by_default_idle_apps_give_way_when_memory_is_not_spare(user):
    server = user.serve("--memory-mb", 400, "--minute-s", 0.05)
    source = "weights = b'x' * {}\n@roost.function\ndef f(): return os.getppid()"
    for name, size_mb in [("small", 1), ("large", 352)]:
        deploy_app(server, name, source.format(size_mb * MB))
        result(server.call(f"{name}.f"))

    def loaded():
        functions = server.get("/v1/functions")["functions"]
        return [each["name"] for each in functions if each["idle_memory_bytes"]]

    # No call needs the room, so only the policy can have ended the large one.
    wait_for(lambda: loaded() == ["small.f"])
    reason = explain(server, server.call("large.f")["id"])["warmth_reason"]
    assert "the nodes' spare memory went to" in reason


@in_event_loop
async def test_what_was_learned_survives_a_restart_and_a_change_of_policy(user):
    async with Days(user, "fixed:1") as days:
        for minute in range(7, 50, 7):
            assert (await days.call_at(minute)).start == "cold"
    async with Days(user, "forecast:20", minute=52, deploy=False) as days:
        await days.go_to(53)
        assert not days.zygotes
        next_calls = await days.controller.facade.warmth.forecasts.next_calls()
        assert next_calls == {("default", "app.f"): pytest.approx((FIRST_MINUTE + 56) * MINUTE_S)}
        # Loading begins before the minute does, for a call in its first instant.
        await days.go_to(55)
        assert not days.workers
        days.minute = 55.49
        await until(lambda: days.workers)
        assert (await days.call_at(56)).start == "warm"


@in_event_loop
async def test_as_many_workers_are_loaded_as_ran_at_once_and_none_for_an_idle_sibling(user):
    async with Days(user, "forecast:20") as days:
        await days.call("app.g")
        for minute in range(5, 45, 5):
            await days.go_to(minute)
            gate = str(user.folder / f"gate-{minute}")
            calls = days.submit("app.f", *[{"gate": gate}] * 3)
            visits = user.folder / f"gate-{minute}.visits"
            await until(lambda v=visits: v.exists() and len(v.read_text().split()) >= 2)
            (user.folder / f"gate-{minute}.open").touch()
            peak = len({call.worker for call in calls if call.worker})
            await days.finals(calls)
        await days.go_to(42)
        assert not days.workers
        await days.go_to(45)
        functions = [worker.request.kind.function for worker in days.workers]
        assert set(functions) == {"app.f"} and 2 <= peak <= len(functions) <= 3
        assert (await days.call("app.g")).start == "fork"


@in_event_loop
async def test_idle_time_begins_when_a_long_call_ends(user, gate):
    async with Days(user, "fixed:2") as days:
        calls = days.submit("app.f", {"gate": gate})
        await until(lambda: gate.visits)
        await days.go_to(6)
        gate.open()
        await days.finals(calls)
        await days.go_to(8)
        assert len(days.workers) == 1
        await days.go_to(9)
        assert not days.workers and not days.zygotes


@in_event_loop
async def test_a_clock_that_jumps_either_way_does_no_harm(user):
    async with Days(user, "fixed:2") as days:
        await days.call()
        for minute in (40 * 1440, -500):
            days.minute = minute
            await days.call_at(minute)
            assert (await days.call_at(minute + 2)).start == "warm"
            assert (await days.call_at(minute + 5)).start == "cold"


def test_unloading_ends_the_processes_and_the_commands_say_why(user):
    server = user.serve("--warmth", "fixed:2", "--minute-s", 0.5)
    deploy_app(server, "app", PIDS.format(""))
    first = server.call("app.f")
    assert explain(server, first["id"])["warmth_reason"] == "it had not been called before"
    wait_for(lambda: not any(map(is_alive, result(first))))
    wait_for(lambda: server.get("/v1/functions/app.f")["idle_memory_bytes"] == 0)
    cold = server.call("app.f")
    assert cold["start"] == "cold"
    assert "fixed:2 unloads after 2 idle minutes" in user.roost("explain", cold["id"]).stdout
    assert server.get("/v1/functions/app.f")["cold_percent"] in (50, 100)


def test_a_schedule_loads_its_function_before_it_fires(user):
    server = user.serve("--warmth", "fixed:0", "--minute-s", 0.2)
    deploy_app(server, "app", PIDS.format("schedule='*/4 * * * * *'"))
    wait_for(lambda: "warm" in {call["start"] for call in server.get("/v1/calls")["calls"]})
    wait_for(lambda: server.get("/v1/functions/app.f")["idle_memory_bytes"] > MB)
    listing = user.roost("functions").stdout
    assert "NEXT CALL" in listing and "within a minute" in listing


def test_the_worker_that_saves_least_for_its_size_is_evicted(user):
    server = user.serve("--memory-mb", 400)
    source = "kept = []\n" + "".join(
        f"@roost.function\ndef {name}():\n    kept[:] = [b'x' * {mb * MB}]\n"
        for name, mb in [("small", 30), ("large", 200), ("third", 0)]
    )
    deploy_app(
        server, "app", source.replace("function\ndef third", "function(memory_mb=200)\ndef third")
    )
    for name in ("small", "large", "third"):
        result(server.call(f"app.{name}"))
    # By age alone, the small one would have gone.
    assert worker_states(server, "app.small") == ["idle"]
    assert worker_states(server, "app.large") == []
    reason = explain(server, server.call("app.large")["id"])["warmth_reason"]
    assert reason == "its worker had been evicted to make room for app.third"


def test_loading_ahead_stays_within_the_nodes_memory(user):
    server = user.serve("--memory-mb", 200, "--warmth", "fixed:600", "--minute-s", 0.3)
    source = f"weights = b'x' * {60 * MB}\n@roost.function\ndef f(): return os.getppid()"
    for name in "abcd":
        deploy_app(server, name, source)
        result(server.call(f"{name}.f"))

    def loaded_mb():
        return (
            sum(each["idle_memory_bytes"] for each in server.get("/v1/functions")["functions"]) / MB
        )

    wait_for(lambda: loaded_mb() <= 200)
    # The policy wants all four in each of these minutes.
    minute = time.time() // 0.3
    while time.time() // 0.3 < minute + 5:
        assert 60 < loaded_mb() <= 200


@in_event_loop
async def test_a_zygote_is_charged_once_it_has_loaded_without_waiting_for_a_tick(user):
    async with Days(user, "fixed:2", deploy=False) as days:
        days.nodes["node"].invoker._ticker.cancel()
        await days.deploy(write_app(user, "app", PIDS.format("")))
        (node,), (zygote,) = days.controller.view.nodes, days.zygotes
        assert node.zygote_bytes == zygote.resident_bytes > MB


@in_event_loop
async def test_a_zygote_that_stays_for_its_keep_alive_stays_charged(user):
    async with Days(user, "fixed:2", "keep_alive_s=600") as days:
        await days.call()
        (node,), (worker,) = days.controller.view.nodes, days.workers
        days.bus.to_node(node.info.name, Evict(worker.id))
        await until(lambda: not node.workers)
        await until(lambda: days.zygotes[0].is_unused)
        days.nodes["node"].fall_silent()
        await days.go_to(1)
        assert node.zygote_bytes == days.zygotes[0].resident_bytes


@in_event_loop
async def test_apps_of_unknown_size_are_not_all_loaded_ahead_at_once(user, monkeypatch):
    monkeypatch.setattr("roost.scheduler.workers.prewarm.UNKNOWN_ZYGOTE_BYTES", 8192 * MB)
    async with Days(user, "fixed:9", deploy=False) as days:
        for name in "abc":
            await days.deploy(write_app(user, name, PIDS.format("")))
            await days.call(f"{name}.f")
    # A new controller knows no sizes.
    async with Days(user, "fixed:9", minute=1, deploy=False) as days:
        while sum(zygote.loaded for zygote in days.zygotes) < 3:
            assert sum(not zygote.loaded for zygote in days.zygotes) <= 1
            await asyncio.sleep(0.001)


@in_event_loop
async def test_a_function_with_its_own_zygote_is_loaded_whatever_its_siblings_do(user):
    async with Days(user, "hybrid:min_samples=2,head_percent=40", "fork=False") as days:
        arrivals = [(m, "app.g") for m in range(0, 50, 6)] + [(m, "app.f") for m in (2, 26, 50)]
        for minute, function in sorted(arrivals):
            record = await days.call_at(minute, function)
        assert (record.function, record.start) == ("app.f", "warm")
