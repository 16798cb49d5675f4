"""A node keeps its workers within its memory, also when calls take more than was expected."""

import os
import signal
from pathlib import Path

import pytest

from harness import is_alive, wait_for
from runtime.support import cancel, deploy_app, failure, result, spawn_with

pytestmark = pytest.mark.long

BUDGET_MB = 600
APP = """
    import subprocess

    def fill(mb):
        # At a pace that a busy test machine can follow.
        held = []
        for _ in range(mb // 4):
            held.append(b"x" * (4 << 20))
            time.sleep(0.01)
        return held

    def note(gate, word):
        with open(gate + ".log", "a") as log:
            print(word, file=log)

    def hold(mb, gate):
        held = fill(mb)
        note(gate, "full")
        wait_at(gate)
        note(gate, "done")
        return len(held) * 4

    @roost.function
    def grow(mb, gate, start=None):
        if start:
            wait_at(start)
        return hold(mb, gate)

    @roost.function
    def in_child(mb, gate, start):
        wait_at(start)
        code = f"import big; big.hold({mb}, {gate!r})"
        subprocess.run([sys.executable, "-c", code], cwd=os.path.dirname(__file__), check=True)
        return mb

    @roost.function
    def other(mb, gate, start=None):
        if start:
            wait_at(start)
        return hold(mb, gate)

    @roost.function
    def parent(mb, child_mb, gate):
        held = fill(mb)
        return len(held) * 4 + grow.remote(child_mb, gate)

    @roost.function
    def fan_out(gate):
        held = fill(80)
        return len(held) * 4 + sum(grow.map([200] * 3, kwargs={"gate": gate}, max_concurrency=1))

    @roost.function
    def in_steps(start):
        wait_at(start)
        held = fill(140)
        time.sleep(1)
        return len(held + fill(260)) * 4

    KEPT = []

    @roost.function
    def keep(mb):
        KEPT.extend(fill(mb))
        return os.getpid()

    @roost.function
    def echo(value):
        return value
"""


@pytest.fixture
def node(user):
    server = user.serve("--memory-mb", BUDGET_MB, "--keep-alive-s", 600)
    deploy_app(server, "big", APP)
    return server


@pytest.fixture
def start(gate):
    return type(gate)(f"{gate}-start")


def is_stopped(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "T"


def pause_second(node, gate, start, **options):
    """Have one call hold most of the memory, and another be paused. Returns both, and its pid."""
    first = node.spawn("big.grow", mb=400, gate=gate)
    gate.reached()
    second = spawn_with(node, "big.other", options, mb=400, gate=gate, start=start)
    (pid,) = start.reached()
    start.open()
    wait_for(lambda: is_stopped(pid))
    return first, second, pid


@pytest.mark.parametrize("function", ["grow", "in_child"])
@pytest.mark.parametrize("flags", [(), ("--no-cgroups",)])
def test_large_first_calls_that_begin_together_end_one_by_one(user, gate, start, function, flags):
    node = user.serve("--memory-mb", BUDGET_MB, *flags)
    deploy_app(node, "big", APP)
    calls = [node.spawn(f"big.{function}", mb=400, gate=gate, start=start) for _ in range(3)]
    start.reached(3)
    start.open()
    gate.reached()
    gate.open()
    records = [node.final(call) for call in calls]
    assert [result(each) for each in records] == [400] * 3
    assert Path(f"{gate}.log").read_text().split() == ["full", "done"] * 3
    assert [each["paused_s"] > 0 for each in records].count(True) >= 2
    assert "Paused for" in user.roost("explain", calls[-1]).stdout


def test_large_calls_that_small_ones_have_not_foretold_end_one_by_one(node, gate, start):
    (earlier := type(gate)(f"{gate}-earlier")).open()
    for _ in range(6):
        result(node.call("big.grow", mb=12, gate=earlier))
    calls = [node.spawn("big.grow", mb=400, gate=gate, start=start) for _ in range(3)]
    start.reached(3)
    start.open()
    gate.reached()
    gate.open()
    assert [result(node.final(call)) for call in calls] == [400] * 3
    assert Path(f"{gate}.log").read_text().split() == ["full", "done"] * 3


def test_calls_that_fit_together_are_full_together(node, gate, start):
    calls = [node.spawn("big.grow", mb=80, gate=gate, start=start) for _ in range(4)]
    start.reached(4)
    start.open()
    gate.reached(4)
    gate.open()
    assert [result(node.final(call)) for call in calls] == [80] * 4


def test_a_pause_does_not_count_towards_the_timeout(node, gate, start):
    _, second, _ = pause_second(node, gate, start, timeout_s=4)
    # A later call with the same timeout shows that the time has passed.
    clock = spawn_with(node, "big.grow", {"timeout_s": 4}, mb=0, gate=gate)
    assert failure(node.final(clock))["kind"] == "timeout"
    gate.open()
    record = node.final(second)
    assert result(record) == 400
    assert record["timing"]["queue_s"] >= record["paused_s"] > 0
    # It is also queued for memory for as long as the first call counts as growing, and other load
    # on the machine can make it wait for a CPU.
    assert {*node.explained(second)} - {"memory", "start", "cpu_wait"} == {"memory_pause"}
    assert record["timing"]["run_s"] < 4 < record["timing"]["run_s"] + record["paused_s"]


def test_a_paused_call_can_be_cancelled(node, gate, start):
    first, second, pid = pause_second(node, gate, start)
    assert cancel(node, second)["status"] == "cancelled"
    assert not is_alive(pid)
    gate.open()
    assert result(node.final(first)) == 400


def test_a_paused_worker_does_not_outlive_its_server(node, gate, start):
    _, _, pid = pause_second(node, gate, start)
    node.stop(signal.SIGKILL)
    wait_for(lambda: not is_alive(pid))


def test_a_paused_call_goes_on_when_the_other_dies(node, gate, start):
    _, second, _ = pause_second(node, gate, start)
    os.kill(gate.visits[0], signal.SIGKILL)
    gate.reached(2)
    gate.open()
    assert result(node.final(second)) == 400


def test_a_call_is_not_paused_for_its_own_caller(node, gate):
    gate.open()
    assert result(node.call("big.parent", mb=300, child_mb=320, gate=gate)) == 620


def test_no_call_waits_for_another_calls_parent(node, gate):
    gate.open()
    calls = [node.spawn("big.fan_out", gate=gate) for _ in range(3)]
    assert [result(node.final(call)) for call in calls] == [680] * 3


def test_first_calls_that_grow_in_two_steps_all_end(node, start):
    calls = [node.spawn("big.in_steps", start=start) for _ in range(3)]
    start.reached(3)
    start.open()
    assert [result(node.final(call)) for call in calls] == [400] * 3


def test_an_idle_worker_goes_before_any_call_is_killed(node, gate):
    pid = result(node.call("big.keep", mb=400))
    gate.open()
    assert result(node.call("big.grow", mb=480, gate=gate)) == 480
    assert not is_alive(pid)


def test_a_call_too_large_for_its_node_is_killed_unless_it_has_asked_for_that_much(node, gate):
    gate.open()
    # What the first kills teach its profile must not let it through.
    for _ in range(3):
        error = failure(node.call("big.grow", mb=900, gate=gate))
        assert error["kind"] == "memory"
    assert int(error["message"].split()[1]) > BUDGET_MB
    assert "has 600 MB" in error["message"] and "memory_mb" in error["message"]
    assert result(node.call("big.echo", value=1)) == 1
    allowed = spawn_with(node, "big.other", {"memory_mb": 1000}, mb=880, gate=gate)
    assert result(node.final(allowed)) == 880
