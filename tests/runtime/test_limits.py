"""Memory limits and the end of a worker's descendants, with cgroups and without."""

import signal

import pytest

from harness import is_alive, wait_for
from runtime.support import MB, call_with, cancel, deploy, failure, result, serve_work, spawn_with

LIMITED = {"memory_mb": 128}


@pytest.mark.parametrize("how", ["briefly", "and keeps it", "in a child"])
def test_a_call_over_its_memory_limit_fails_and_the_next_works(confined, gate, how):
    arguments = {"briefly": {}, "and keeps it": {"gate": gate}, "in a child": {"in_child": True}}
    error = failure(call_with(confined, "work.allocate", LIMITED, mb=256, **arguments[how]))
    assert error["kind"] == "memory"
    assert "128 MB" in error["message"]
    assert result(call_with(confined, "work.allocate", LIMITED, mb=64)) == 64 * MB


def test_what_the_zygote_imported_does_not_count_against_the_limit(confined):
    source = """
        import roost
        MODEL = b"x" * (100 * 2**20)

        @roost.function(memory_mb=48)
        def read():
            return MODEL.count(b"x")
    """
    deploy(confined, confined.user.write("model.py", source))
    assert result(confined.call("model.read")) == 100 * MB


def test_no_descendant_outlives_a_timeout(confined, gate):
    record = call_with(confined, "work.breed", {**LIMITED, "timeout_s": 1}, gate=gate)
    assert failure(record)["kind"] == "timeout"
    assert len(gate.visits) == 3
    assert not any(map(is_alive, gate.visits))


def test_no_descendant_outlives_a_cancellation(confined, gate):
    call_id = spawn_with(confined, "work.breed", LIMITED, gate=gate)
    pids = gate.reached(3)
    assert cancel(confined, call_id)["status"] == "cancelled"
    assert not any(map(is_alive, pids))


def test_no_descendant_outlives_a_crash(confined, gate):
    record = call_with(confined, "work.breed", LIMITED, gate=gate, then="crash")
    assert failure(record)["kind"] == "crash"
    assert len(gate.visits) == 3
    assert not any(map(is_alive, gate.visits))


@pytest.mark.parametrize("flags", [[], ["--no-cgroups"]])
def test_no_descendant_outlives_a_killed_server(user, gate, flags):
    server = serve_work(user, *flags)
    zygote = result(server.call("work.whoami"))["zygote"]
    result(call_with(server, "work.breed", LIMITED, gate=gate, then="return"))
    server.spawn("work.breed", gate=gate)
    pids = [zygote, *gate.reached(6)]
    assert all(map(is_alive, pids))
    server.stop(signal.SIGKILL)
    wait_for(lambda: not any(map(is_alive, pids)))
    if not flags:
        # The next server on the home removes the cgroups that this one left.
        assert user.serve().stop() == 0


def test_no_child_of_an_unfinished_import_outlives_a_killed_server(user, gate):
    source = f"""
        import os, subprocess, time, roost
        with open({gate + ".visits"!r}, "a") as visits:
            print(os.getpid(), subprocess.Popen(["sleep", "40"]).pid, file=visits)
        time.sleep(40)

        @roost.function
        def f(): pass
    """
    server = user.serve("--no-cgroups")
    user.start("deploy", user.write("stuck.py", source))
    pids = gate.reached(2)
    server.stop(signal.SIGKILL)
    wait_for(lambda: not any(map(is_alive, pids)))


def test_a_child_over_the_limit_fails_a_call_that_ignores_it_or_waits_for_ever(confined):
    source = """
        import multiprocessing, subprocess, sys, time
        import roost

        def grow(mb):
            data = b"x" * (mb << 20)
            time.sleep(60)

        @roost.function(memory_mb=64)
        def pooled():
            with multiprocessing.Pool(1) as pool:
                return pool.map(grow, [200])

        @roost.function(memory_mb=64)
        def unchecked():
            code = "import time; data = b'x' * (200 << 20); time.sleep(60)"
            return subprocess.run([sys.executable, "-c", code]).returncode
    """
    deploy(confined, confined.user.write("brood.py", source))
    for function in ("brood.pooled", "brood.unchecked"):
        assert failure(confined.call(function))["kind"] == "memory"
