"""Warm, forked and cold starts, and how long workers stay."""

import os
import signal
import time

import pytest

from harness import is_alive, wait_for
from runtime.support import (
    call_with,
    deploy,
    explain,
    failure,
    result,
    serve_work,
    spawn_with,
    workers,
)

IMPORT_S = 0.5
SLOW_IMPORT = f"""
    import time, roost
    time.sleep({IMPORT_S})

    @roost.function
    def forked(): pass

    @roost.function(fork=False)
    def fresh(): pass
"""


def test_import_time_is_recorded_as_start_and_not_as_run(user):
    server = user.serve()
    deploy(server, user.write("slow.py", SLOW_IMPORT))
    server.stop()
    server = user.serve()
    for function, reason in [("forked", "not loaded"), ("fresh", "fork=False")]:
        record = server.call(f"slow.{function}")
        timing = record["timing"]
        assert record["start"] == "cold"
        assert timing["start_s"] >= IMPORT_S > timing["run_s"]
        assert 0 <= timing["queue_s"] < timing["start_s"]
        assert reason in explain(server, record["id"])["start_reason"]


def test_the_first_call_forks_and_the_next_reuses_its_worker(work):
    deploy(work)
    first, second = work.call("work.whoami"), work.call("work.whoami")
    assert (first["start"], second["start"]) == ("fork", "warm")
    assert result(first)["pid"] == result(second)["pid"]
    assert second["timing"]["start_s"] == 0


def test_an_app_that_starts_a_thread_pool_at_import_starts_cold_and_works(server):
    source = """
        from concurrent.futures import ThreadPoolExecutor
        import roost

        pool = ThreadPoolExecutor(1)
        pool.submit(int).result()

        @roost.function(timeout_s=20)
        def double(n):
            return pool.submit(lambda: 2 * n).result()
    """
    assert "thread" in deploy(server, server.user.write("pooled.py", source))["fork_hazard"]
    record = server.call("pooled.double", n=21)
    assert (result(record), record["start"]) == (42, "cold")
    assert "thread" in explain(server, record["id"])["start_reason"]
    assert server.call("pooled.double", n=1)["start"] == "warm"


def test_forks_draw_different_random_numbers(work, gate):
    ids = [work.spawn("work.draw", gate=gate) for _ in range(2)]
    gate.reached(2)
    gate.open()
    records = [work.final(each) for each in ids]
    assert [record["start"] for record in records] == ["fork", "fork"]
    assert result(records[0]) != result(records[1])


def test_numpy_workers_get_their_grant_of_threads_and_their_own_random_stream(server, gate):
    pytest.importorskip("threadpoolctl")
    source = """
        import os, time
        import numpy.random, roost, threadpoolctl

        def look():
            numpy.ones((200, 200)) @ numpy.ones((200, 200))
            pools = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
            return pools, len(os.listdir("/proc/self/task")), numpy.random.random()

        @roost.function(cpu_cores=1)
        def one(gate):
            with open(gate + ".visits", "a") as visits:
                print(os.getpid(), file=visits)
            while not os.path.exists(gate + ".open"):
                time.sleep(0.02)
            return look()

        @roost.function(cpu_cores=2)
        def two():
            return look()
    """
    deploy(server, server.user.write("blas.py", source))
    ids = [server.spawn("blas.one", gate=gate) for _ in range(8)]
    gate.reached(8)
    gate.open()
    pools, threads, draws = zip(*(result(server.final(each)) for each in ids), strict=True)
    assert {size for each in pools for size in each} == set(threads) == {1}
    assert len(set(draws)) == 8
    assert set(result(server.call("blas.two"))[0]) == {min(2, len(os.sched_getaffinity(0)))}


def test_the_keep_alive_frees_idle_workers_and_their_zygote_but_no_busy_one(user, gate):
    server = serve_work(user, "--keep-alive-s", 0.2)
    busy = server.spawn("work.hold", gate=gate)
    (busy_pid,) = gate.reached()
    # This worker falls idle later than the busy one was last given anything.
    idle = result(server.call("work.whoami"))
    wait_for(lambda: not is_alive(idle["pid"]))
    time.sleep(0.3)
    assert is_alive(busy_pid)
    gate.open()
    assert result(server.final(busy)) == busy_pid

    wait_for(lambda: not is_alive(busy_pid) and not is_alive(idle["zygote"]))
    wait_for(lambda: not workers(server))
    assert server.call("work.whoami")["start"] == "cold"


def test_calls_succeed_when_nothing_is_kept_alive(user):
    server = serve_work(user, "--keep-alive-s", 0)
    deadline_s = time.monotonic() + 0.5
    while time.monotonic() < deadline_s:
        assert result(server.call("work.echo", value=1)) == 1


def test_an_idle_worker_that_is_killed_is_replaced(work):
    pid = result(work.call("work.whoami"))["pid"]
    os.kill(pid, signal.SIGKILL)
    record = work.call("work.whoami")
    assert result(record)["pid"] != pid
    assert record["attempts"] == 1


def test_a_killed_zygote_fails_its_running_calls_and_is_replaced(work, gate):
    idle = result(work.call("work.whoami"))
    once = work.spawn("work.hold", gate=gate)
    retried = spawn_with(work, "work.hold", {"retries": 1}, gate=gate)
    pids = gate.reached(2)
    os.kill(idle["zygote"], signal.SIGKILL)

    error = failure(work.final(once))
    assert error["kind"] == "crash" and "zygote" in error["message"]
    wait_for(lambda: not any(map(is_alive, [idle["pid"], *pids])))
    gate.open()
    assert result(work.final(retried)) not in pids
    assert len(gate.visits) == 3
    assert result(work.call("work.whoami"))["zygote"] != idle["zygote"]


@pytest.mark.parametrize(
    ("name", "breakage", "kind", "text"),
    [
        ("raises", "raise OSError('no database')", "exception", "no database"),
        ("exits", "os._exit(7)", "crash", "status 7"),
    ],
)
def test_an_import_that_breaks_after_the_deploy_fails_the_call(
    server, gate, name, breakage, kind, text
):
    source = f"""
        import os, roost
        if os.path.exists({gate + ".open"!r}):
            {breakage}

        @roost.function(fork=False)
        def f(): pass
    """
    deploy(server, server.user.write(f"{name}.py", source))
    gate.open()
    record = call_with(server, f"{name}.f", {"retries": 1})
    assert (failure(record)["kind"], record["attempts"]) == (kind, 2)
    assert text in record["error"]["message"]
