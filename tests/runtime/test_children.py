"""A call's child processes count in its record and its function's profile."""

import pytest

from harness import wait_for
from runtime.support import MB, Gate, call_with, deploy_app, result, spawn_with, workers

APP = """
    import multiprocessing, subprocess

    def hold(gate, size_mb):
        own = b"x" * (size_mb << 20)
        wait_at(gate)

    @roost.function
    def pool(gate, size_mb):
        shared = b"y" * (size_mb << 20)
        with multiprocessing.get_context("fork").Pool(4) as children:
            children.starmap(hold, [(gate, size_mb)] * 4, chunksize=1)

    @roost.function
    def crowd():
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        spin = "import time\\nwhile time.process_time() < 0.15: pass"
        for child in [subprocess.Popen([sys.executable, "-S", "-c", spin]) for _ in range(4)]:
            child.wait()
"""


@pytest.fixture(scope="module")
def family(confined):
    deploy_app(confined, "family", APP)
    return confined


def busy_bytes(server):
    return sum(each["memory_bytes"] for each in workers(server) if each["state"] == "busy")


@pytest.mark.long
def test_a_pools_memory_is_that_of_all_its_processes(family, gate):
    # Until it has a profile, its worker is shown with all of its limit.
    Gate(f"{gate}-first").open()
    result(call_with(family, "family.pool", {"memory_mb": 1000}, gate=f"{gate}-first", size_mb=0))
    call = spawn_with(family, "family.pool", {"memory_mb": 999}, gate=gate, size_mb=40)
    gate.reached(4)
    # While it grows, it is shown with the room that is kept for it.
    wait_for(lambda: 200 * MB < busy_bytes(family) < 999 * MB)
    gate.open()
    result(family.final(call))
    profile = family.get("/v1/functions/family.pool")["profile"]
    assert 200 * MB < profile["peak_memory_bytes"] < 260 * MB


@pytest.mark.long
def test_children_that_wait_for_a_cpu_want_it_and_are_not_asleep(family):
    record = call_with(family, "family.crowd", {"memory_mb": 1000})
    assert record["usage"]["cpu_wait_s"] > record["usage"]["cpu_s"]
    assert family.get("/v1/functions/family.crowd")["profile"]["cpu_cores"] > 1
    lines = family.user.roost("explain", record["id"]).stdout.splitlines()
    assert [line.split()[-2:] for line in lines if "asleep" in line] == [["-", "-"]]
