"""Results of `keep_payloads=False` are bounded, and none that is still needed makes room."""

import json
import os
import sys
import textwrap
from contextlib import suppress
from subprocess import PIPE

import pytest

from harness import User, wait_for
from runtime.support import MB, deploy_app
from stress.limited import serve_with

pytestmark = pytest.mark.long

LOWERING = """
    from roost.controller.records import transient_payloads
    transient_payloads.MAX_HELD_BYTES = 2**20
    transient_payloads.MAX_HELD_FILE_BYTES = 20 * 2**20
    transient_payloads.PATIENCE_S = 0.5
"""
APP = """
    import os

    @roost.function(keep_payloads=False, max_workers=1)
    def make(size, gate=None):
        if gate:
            wait_at(gate)
        # Quicker calls would reach the worker in batches, and all count as running.
        time.sleep(0.02)
        return os.urandom(size)

    @roost.function(keep_payloads=False, max_workers=2, retries=1)
    def stumble(number, size):
        if number == 0 and roost.current_call().attempt == 1:
            raise ValueError
        return os.urandom(size)

    @roost.function
    def parent(gate):
        child = make.spawn(10)
        wait_at(gate)
        return len(child.result())
"""
PRELUDE = """
import json, roost
make, stumble = (roost.Function.lookup(f"app.{name}") for name in ("make", "stumble"))
def show(value): print(json.dumps(value), flush=True)
"""


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    user = User(tmp_path_factory.mktemp("unread"))
    server = serve_with(user, LOWERING, "--max-queue", 100)
    deploy_app(server, "app", APP)
    yield server
    user.close()


def start(server, code):
    source = PRELUDE + textwrap.dedent(code)
    return server.user.start("-c", source, command=[sys.executable], stdin=PIPE)


def finish(process):
    stdout, stderr = process.communicate("\n", timeout=100)
    assert process.returncode == 0, stderr
    return json.loads(stdout)


def file_bytes(server):
    total = 0
    for entry in os.scandir(server.user.home / "blobs"):
        with suppress(FileNotFoundError):
            total += entry.stat().st_size
    return total


def count(server, status):
    return len(server.get(f"/v1/calls?status={status}&limit=1000")["calls"])


@pytest.mark.parametrize("size", [300_000, 2 * MB], ids=["memory", "files"])
def test_a_caller_that_spawns_many_and_reads_later_gets_them_all(small, gate, size):
    caller = start(
        small,
        f"""
        calls = [make.spawn({size}, {str(gate)!r}) for _ in range(40)]
        show(None)
        input()
        show([len(call.result()) for call in [calls.pop(), *calls]])
        """,
    )
    caller.stdout.readline()
    gate.open()
    wait_for(lambda: count(small, "queued") <= 36 and not count(small, "running"))
    assert count(small, "queued") > 0
    assert finish(caller) == [size] * 40
    wait_for(lambda: file_bytes(small) <= 22 * MB)


def test_an_ordered_map_ends_although_its_first_result_comes_last(small):
    code = f"show([len(each) for each in stumble.map(range(40), kwargs=dict(size={2 * MB}))])"
    assert finish(start(small, code)) == [2 * MB] * 40


def test_a_caller_that_only_spawns_is_refused_at_last_and_has_lost_nothing(small):
    code = """
        calls = []
        try:
            while True:
                calls.append(make.spawn(100_000))
        except roost.Unavailable as error:
            show([str(error), len(calls), {len(call.result()) for call in calls} == {100_000}])
    """
    refusal, accepted, is_whole = finish(start(small, code))
    assert "unread results of functions with keep_payloads=False" in refusal
    assert accepted > 10 and is_whole


def test_only_a_result_that_no_map_or_parent_needs_expires_and_it_says_so(user, gate):
    lowering = "from roost.controller.records import transient_payloads as t; t.HELD_S = 1.0"
    server = serve_with(user, lowering)
    deploy_app(server, "app", APP)
    code = f"""
        results = make.map([{2 * MB}] * 3)
        show(len(next(results)))
        input()
        show([len(each) for each in results])
    """
    reader, parent = start(server, code), server.spawn("app.parent", gate=gate)
    reader.stdout.readline()
    wait_for(lambda: count(server, "succeeded") == 4)
    alone = server.spawn("app.make", size=10)
    server.final(alone)
    wait_for(lambda: not server.get(f"/v1/calls/{alone}")["result_url"])
    error = user.python(f"import roost; roost.Call.from_id({alone!r}).result()", status=1).stderr
    assert "succeeded, but its result is gone: with keep_payloads=False" in error
    gate.open()
    assert (finish(reader), server.final(parent)["result"]) == ([2 * MB] * 2, 10)


def test_a_killed_maps_results_go_with_its_job(small):
    reader = start(small, f"results = make.map([{2 * MB}] * 60); next(results); show(0); input()")
    reader.stdout.readline()
    reader.kill()
    wait_for(lambda: count(small, "queued") <= 49 and not count(small, "running"))
    waiting = small.spawn("app.make", size=10)
    job = small.get("/v1/jobs?limit=1")["jobs"][0]["id"]
    small.user.roost("cancel", job)
    assert small.get(f"/v1/calls/{waiting}")["status"] == "queued"
    small.user.roost("jobs", job, "--delete")
    wait_for(lambda: small.get(f"/v1/calls/{waiting}")["status"] == "succeeded")
