"""A map's options, and looking after it as a job."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

import roost
from harness import wait_for

APP = """
    import os, time
    import roost

    @roost.function
    def read(path):
        return open(path).read()

    @roost.function
    def alone(folder):
        os.mkdir(folder)
        time.sleep(0.02)
        os.rmdir(folder)

    @roost.function
    def child():
        time.sleep(3600)

    @roost.function
    def parent(_):
        child.remote()

    def main(word):
        print("started", word, flush=True)
        child.remote()
"""


@pytest.fixture(scope="module")
def server(deployed):
    deployed.deploy(APP, "batch")
    return deployed


@pytest.fixture
def batch(server, shop):
    return lambda name: roost.Function.lookup(f"batch.{name}")


def latest_job(server):
    return server.get("/v1/jobs?limit=1")["jobs"][0]


def running_child(server):
    path = "/v1/calls?function=batch.child&status=running"
    return wait_for(lambda: server.get(path)["calls"])[0]


def test_unordered_results_pass_a_slow_one(shop, tmp_path):
    results = shop("hold").map([str(tmp_path / "gate"), None], ordered=False)
    assert next(results) == "released"
    (tmp_path / "gate").touch()
    assert list(results) == ["released"]


def test_starmap_spreads_each_input_and_names_the_one_that_failed(shop):
    good, bad = shop("divide").starmap([[6, 3], (1, 0)], return_exceptions=True)
    assert (good, type(bad), bad.roost_index, bad.roost_input) == (2, ZeroDivisionError, 1, (1, 0))


def test_capped_calls_never_overlap(server, batch, tmp_path):
    assert list(batch("alone").map([tmp_path / "lock"] * 12, max_concurrency=1)) == [None] * 12
    expected = {"status": "succeeded", "total": 12, "succeeded": 12, "max_concurrency": 1}
    assert expected.items() <= latest_job(server).items()


def test_cancelling_a_job_reaches_its_children_and_its_caller(server, batch):
    with ThreadPoolExecutor(1) as thread:
        caller = thread.submit(list, batch("parent").map(range(3), max_concurrency=1))
        child = running_child(server)
        job = server.get(f"/v1/calls/{child['parent']}")["job"]
        early = server.request("POST", f"/v1/jobs/{job}/retry")
        server.user.roost("cancel", job)
        assert isinstance(caller.exception(60), roost.Cancelled)
    assert early.status == 400 and b"still running" in early.body
    assert server.final(child["id"])["status"] == "cancelled"
    assert server.get(f"/v1/jobs/{job}?wait=60")["status"] == "cancelled"


def test_each_retry_runs_only_what_has_still_not_succeeded(server, batch, tmp_path):
    paths = [tmp_path / name for name in "abc"]
    paths[0].touch()
    list(batch("read").map(paths, return_exceptions=True))
    job = latest_job(server)["id"]
    shown = server.user.roost("jobs", job).stdout
    assert [line.split()[1] for line in shown.splitlines() if "FileNotFound" in line] == ["1", "2"]

    paths[1].touch()
    second = json.loads(server.user.roost("retry", "--json", job, status=1).stdout)
    assert (second["retry_of"], second["succeeded"], second["failed"]) == (job, 1, 1)

    paths[2].write_text("mended")
    third = server.request("POST", f"/v1/jobs/{job}/retry").json
    assert server.get(f"/v1/jobs/{third['id']}?wait=60")["retry_of"] == second["id"]
    (call,) = server.get(f"/v1/calls?job={third['id']}")["calls"]
    assert (call["job_index"], roost.Call(call["id"]).result()) == (2, "mended")
    assert b"no failed or cancelled call" in server.request("POST", f"/v1/jobs/{job}/retry").body


def test_a_detached_run_has_logs_and_can_be_cancelled(server):
    run = server.user.roost("run", "--detach", "batch.py", "today").stdout.strip()
    child = running_child(server)
    assert child["parent"] == run
    follower = server.user.start("logs", "-f", run)
    assert "started today" in follower.stdout.readline()
    server.user.roost("cancel", run)
    assert [server.final(call)["status"] for call in (run, child["id"])] == ["cancelled"] * 2
    assert follower.wait(60) == 1
    assert "was cancelled" in follower.stderr.read()
