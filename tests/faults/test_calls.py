"""An error in Roost's own code fails the calls that it meets, names the cause, and ends there."""

import os

import pytest

from faults.bugs import Bugs, check_crashed, names, part_of, tracebacks, wait_until_nothing_runs
from harness import User, is_alive, needs_two_cores, wait_for
from runtime.support import Gate, deploy_app, write_app

pytestmark = pytest.mark.long

APP = """
    @roost.function
    def warm(value=1):
        return 1

    @roost.function(keep_alive_s=0)
    def fresh():
        return 1

    @roost.function(concurrency=4)
    async def shared():
        return 1

    @roost.function
    def chatty():
        print("hello")
        time.sleep(0.1)
        return 1

    @roost.function(timeout_s=30, memory_mb=200, keep_alive_s=0)
    def outlasts():
        while any(":" in name for name in os.listdir(os.environ["PYTHONPATH"])):
            time.sleep(0.01)
        return 1

    @roost.function
    def large():
        return "x" * 2_000_000

    @roost.function(retries=1, retry_backoff_s=0.01)
    def retried():
        return 1

    @roost.function
    def hold(gate):
        wait_at(gate)
        return 1

    @roost.function
    def is_fused():
        return roost.sdk.context.context.is_lent

    @roost.function
    def fuses(gate):
        while not is_fused.remote():
            pass
        wait_at(gate)
        return is_fused.remote()
"""

# The function to call, and the function of Roost's that raises. `outlasts` runs for as long as a
# bug is planted, since a quick call may be over before the invoker comes to the place.
ON_A_CALLS_PATH = [
    ("warm", "worker.measuring.meter:Meter.begin"),
    ("warm", "worker.measuring.meter:Meter.end"),
    ("warm", "worker.arguments:ArgumentDecoder.decode"),
    ("warm", "worker.results:encode_result"),
    ("warm", "worker.runner:Runner._send"),
    ("fresh", "worker.forking.watch:ImportWatch.reseed"),
    ("fresh", "worker.channel:Channel.receive"),
    ("shared", "worker.measuring.overlap:Overlap.end"),
    ("shared", "worker.measuring.meter:Meter.end"),
    ("warm", "invoker.invoker:Invoker._dispatch"),
    ("warm", "invoker.workers.link:WorkerLink.post"),
    ("warm", "invoker.workers.link:WorkerLink.frames"),
    ("warm", "invoker.workers.watchdog:Watchdog.watch"),
    ("warm", "invoker.workers.results:take_frame"),
    ("shared", "invoker.workers.modes.overlapping:Overlapping._bring_forward"),
    ("fresh", "host.boards:new_board"),
    ("fresh", "invoker.process.zygotes:Zygotes.provide"),
    ("outlasts", "invoker.process.sandbox:ProcessSandbox.on_forked"),
    ("chatty", "invoker.workers.logs.output:OutputPipes._read"),
    ("outlasts", "invoker.workers.watchdog:Watchdog._enforce"),
    ("large", "invoker.process.sandbox:ProcessSandbox.take_result"),
    ("warm", "scheduler.calls.queues:enqueue"),
    ("warm", "scheduler.profiles:Profiles.predict"),
    ("warm", "scheduler.shares:Shares.claim"),
    ("fresh", "scheduler.workers.pool:worker_spec"),
    ("warm", "scheduler.calls.progress:_end_attempt"),
    ("warm", "scheduler.profiles:Profiles.counts_only"),
]
# These end the zygote, and so all its workers.
IN_A_ZYGOTE = ["worker.starting.zygote:Zygote._fork", "invoker.process.zygote:Zygote._on_event"]
ON_AN_IMPORTS_PATH = [
    "worker.forking.watch:ImportWatch.hazard",
    "worker.starting.startup:enter_app",
    "invoker.process.zygotes:Zygotes.describe",
    "invoker.apps.folders:AppFolders._unpack",
    "invoker.process.zygote:Zygote.on_loaded",
    "scheduler.workers.nodes:on_imported",
]
IN_A_FUSED_CALL = ["worker.fused:FusedCallee._answer", "invoker.workers.loan:Loan.begin"]
STORING = "store.sqlite.store:SqliteStore.start_write"


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    user = User(tmp_path_factory.mktemp("faults"))
    places = [place for _, place in ON_A_CALLS_PATH]
    bugs = Bugs(user, [*places, *IN_A_ZYGOTE, *ON_AN_IMPORTS_PATH, *IN_A_FUSED_CALL, STORING])
    server = user.serve()
    deploy_app(server, "app", APP)
    yield server, bugs
    bugs.expect_tracebacks()
    user.close()


@pytest.mark.parametrize(
    ("function", "place"), [*ON_A_CALLS_PATH, *(("outlasts", place) for place in IN_A_ZYGOTE)]
)
def test_a_bug_fails_each_call_that_meets_it_and_no_later_one(planted, function, place):
    server, bugs = planted
    assert server.call(f"app.{function}")["status"] == "succeeded"
    with bugs.at(place):
        for _ in range(2):
            check_crashed(server.call(f"app.{function}"), part_of(place), place)
    assert tracebacks(server.log, place) in (1, 2)
    assert server.call(f"app.{function}")["status"] == "succeeded"
    wait_until_nothing_runs(server)


@pytest.mark.parametrize(
    "place",
    [
        "invoker.workers.link:WorkerLink.post",
        "invoker.workers.link:WorkerLink.frames",
        "scheduler.profiles:Profiles.predict",
    ],
)
def test_a_queue_of_calls_that_all_meet_a_bug_ends_without_filling_the_log(planted, place):
    server, bugs = planted
    before = tracebacks(server.log, place)
    with bugs.at(place):
        for call in [server.spawn("app.warm") for _ in range(20)]:
            check_crashed(record := server.final(call), part_of(place), place)
            assert record["attempts"] <= 1
    assert tracebacks(server.log, place) <= before + 1
    wait_until_nothing_runs(server)


@needs_two_cores
@pytest.mark.parametrize(
    "place", ["worker.measuring.meter:Meter.end", "invoker.workers.link:WorkerLink.post"]
)
def test_a_call_with_retries_gets_past_a_bug_and_a_running_one_is_left_alone(
    planted, place, tmp_path
):
    server, bugs = planted
    held = server.spawn("app.hold", gate=(gate := Gate(tmp_path / "gate")))
    gate.reached()
    with bugs.at(place, "once"):
        record = server.call("app.retried")
    gate.open()
    assert (record["status"], record["attempts"]) == ("succeeded", 2)
    assert server.final(held)["status"] == "succeeded"


def test_a_worker_that_the_invoker_gives_up_is_killed_and_its_descriptors_are_closed(
    planted, tmp_path
):
    server, bugs = planted
    held = server.spawn("app.hold", gate=(gate := Gate(tmp_path / "gate")))
    (pid,) = gate.reached()
    with bugs.at(place := "invoker.workers.link:WorkerLink.frames"):
        gate.open()
        check_crashed(server.final(held), "invoker", place)
        wait_for(lambda: not is_alive(pid))
    descriptors = f"/proc/{server.process.pid}/fd"
    before = len(os.listdir(descriptors))
    for place in ("host.boards:new_board", "invoker.workers.link:WorkerLink.frames"):
        with bugs.at(place):
            for _ in range(10):
                check_crashed(server.call("app.fresh"), "invoker", place)
    wait_for(lambda: len(os.listdir(descriptors)) < before + 10)


@pytest.mark.parametrize("place", ON_AN_IMPORTS_PATH)
def test_a_bug_in_an_import_fails_the_deploy_and_the_run(planted, place):
    server, bugs = planted
    user = server.user
    app = write_app(user, "other", "@roost.function\ndef one(): pass\ndef main(): one.remote()")
    with bugs.at(place):
        for command in ("deploy", "run"):
            assert names(user.roost(command, app, status=1).stderr, part_of(place), place)
    assert tracebacks(server.log, place) == 1
    assert server.call("app.fresh")["status"] == "succeeded"


@needs_two_cores
@pytest.mark.parametrize("place", IN_A_FUSED_CALL)
def test_a_bug_in_a_fused_call_leaves_nothing_running(planted, place, tmp_path):
    server, bugs = planted
    parent = server.spawn("app.fuses", gate=(gate := Gate(tmp_path / "gate")))
    gate.reached()
    with bugs.at(place, "once"):
        gate.open()
        record = server.final(parent)
    if part_of(place) == "worker":
        # The call had not begun, so it went by way of the controller.
        assert record["status"] == "succeeded"
    else:
        check_crashed(record, "invoker", place)
    wait_for(lambda: tracebacks(server.log, place) == 1)
    wait_for(lambda: not server.get("/v1/calls?status=running")["calls"])
    wait_until_nothing_runs(server)


def test_a_bug_in_a_commit_is_tried_again_and_is_named_while_it_lasts(planted):
    server, bugs = planted
    with bugs.at(STORING, "once"):
        assert server.call("app.warm")["status"] == "succeeded"
    with bugs.at(STORING):
        reply = server.request("POST", "/v1/functions/app.warm/calls", {})
        assert reply.status == 503 and names(reply.json["error"]["message"], "controller", STORING)
        assert server.request("GET", "/healthz").status == 503
    wait_for(lambda: server.request("GET", "/healthz").status == 200)
    assert not server.get("/v1/calls?status=running")["calls"]


def test_what_the_app_raises_through_no_frame_of_its_own_is_not_put_on_roost(planted):
    server, _ = planted
    for function in ("warm", "shared"):
        # As a pickle, since JSON arguments are checked before the function is called.
        spawn = f"import roost; print(roost.Function.lookup('app.{function}').spawn(unknown=1).id)"
        error = server.final(server.user.python(spawn).stdout.strip())["error"]
        assert (error["kind"], error["type"]) == ("exception", "TypeError")
