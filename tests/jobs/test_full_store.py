"""What a store at its limits keeps, waits for and refuses."""

import json
import os
import sys
from base64 import b64decode
from contextlib import suppress
from subprocess import PIPE

import pytest

from harness import wait_for
from jobs.rig import client, effects, once_each, script, source
from stress.limited import serve_with

MB = 2**20

MORE = """
    @roost.function
    def make(size):
        return os.urandom(size)

    @roost.function
    def drop(_=None):
        pass

    def wait_for_gate(tag):
        while not os.path.exists(f"{FOLDER}/{tag}.open"):
            time.sleep(0.01)

    @roost.function
    def grow(data):
        wait_for_gate("grow")
        time.sleep(0.02)
        return data + data[:50_000]

    @roost.function(max_workers=1)
    def late(size, tag):
        wait_for_gate(tag)
        time.sleep(0.001 + size / 2e7)
        return os.urandom(size)
"""
LOOKUPS = """
names = ("make", "drop", "grow", "late")
make, drop, grow, late = (roost.Function.lookup(f"app.{name}") for name in names)
"""

pytestmark = pytest.mark.long


@pytest.fixture
def serve(user, flags):
    def start(*limits):
        server = user.serve(*flags(), *limits)
        server.deploy(source(user) + MORE)
        return server

    return start


def blob_bytes(user):
    total = 0
    for entry in os.scandir(user.home / "blobs"):
        with suppress(FileNotFoundError):
            total += entry.stat().st_size
    return total


def paused(server, job_id):
    job = server.get(f"/v1/jobs/{job_id}")
    return job["paused"] and not job["running"] and job


def is_gone(server, call_id):
    return server.request("GET", f"/v1/calls/{call_id}/logs").status == 404


def test_a_count_of_records_takes_only_what_nobody_needs_and_refuses_nothing(user, serve):
    server = serve("--max-records", 20)

    def pay():
        body, key = {"value": 1, "tag": "paid"}, {"Idempotency-Key": "order-17"}
        return server.request("POST", "/v1/functions/app.note/calls", body, key).json["result"]

    receipt = pay()
    long_call = server.spawn("app.work", number=1, tag="long", gated=True)
    unread = client(user, 'show([work.spawn(n, "unread").id for n in range(30)])')
    read = server.spawn("app.work", number=1, tag="read")
    server.final(read)
    forgotten = [server.spawn("app.drop") for _ in range(120)]
    wait_for(lambda: all(is_gone(server, each) for each in (read, *forgotten[:90])))

    (user.folder / "long.open").touch()
    server.final(long_call)
    forgotten += [server.spawn("app.drop") for _ in range(10)]
    results = client(user, f"show([roost.Call.from_id(each).result() for each in {unread}])")
    assert results == [2 * n for n in range(30)]
    assert (pay(), effects(user, "paid")) == (receipt, {"x": 1})
    assert not is_gone(server, long_call)


def test_a_shared_argument_counts_once_and_a_map_waits_for_its_reader(user, serve):
    server = serve("--max-store-gb", 40 / 1024)
    first = server.call("app.drop")["id"]
    code = """
data = os.urandom(8 * 2**20)
show([call.result() for call in [note.spawn(data, "shared") for _ in range(12)]])
"""
    assert len(client(user, code)) == 12
    assert not is_gone(server, first)

    code = """
results = make.map([2 * 2**20] * 60)
show(len(next(results)))
input()
show(sum(map(len, results)))
"""
    reader = user.start("-c", script(LOOKUPS + code), command=[sys.executable], stdin=PIPE)
    assert int(reader.stdout.readline()) == 2 * MB

    def is_paused():
        job = server.get("/v1/jobs?limit=1")["jobs"][0]
        return job["succeeded"] >= 15 and not job["running"] and job

    assert wait_for(is_paused)["queued"] > 15
    wait_for(lambda: blob_bytes(user) < 60 * MB)
    assert int(reader.communicate("\n", timeout=100)[0]) == 59 * 2 * MB
    wait_for(lambda: blob_bytes(user) <= 40 * MB)


def test_a_tenant_that_is_full_is_slowed_then_refused_and_no_other_is(user, serve):
    server = serve("--max-store-gb", 6 / 1024)
    token = server.request("POST", "/v1/namespaces", {"name": "other"}).json["token"]
    user.roost("deploy", user.folder / "app.py", env={"ROOST_NAMESPACE": "other"})
    path, theirs = "/v1/functions/app.drop/calls", {"Authorization": f"Bearer {token}"}
    their_first = server.request("POST", path, {}, theirs).json["id"]
    unread = [server.call("app.make", size=3 * MB)["id"] for _ in range(2)]

    assert server.request("POST", path, {}).status == 429
    refusal = user.python(script(LOOKUPS + "drop.spawn()"), status=1).stderr
    assert "the namespace default may keep 6.0 MB" in refusal
    assert "8.0 MB of unread results" in refusal
    reply = server.request("POST", path, {})
    assert (reply.status, reply.json["error"]["code"]) == (507, "store_full")
    assert (server.causes(), server.causes(theirs)) == ({"store_full"}, set())
    assert server.request("POST", path, {}, theirs).status == 200
    assert server.request("GET", f"/v1/calls/{their_first}", None, theirs).status == 200

    for call_id in unread:
        assert len(b64decode(server.get(f"/v1/calls/{call_id}/result"))) == 3 * MB
    wait_for(lambda: server.request("POST", path, {}).status == 200)
    assert server.causes() == set()


@pytest.mark.parametrize(
    "begin",
    ["work.spawn_map(*what, **how).wait()", "list(work.map(*what, **how, **keyed))"],
    ids=["spawn_map", "key"],
)
def test_a_job_of_small_calls_and_its_retry_end_although_they_alone_overfill_the_store(
    user, serve, begin
):
    server = serve("--max-store-gb", 0.001, "--max-records", 10)
    code = f"""
what, how = [range(3000)], dict(kwargs=dict(tag="job", every=100))
keyed = dict(key="nightly", return_exceptions=True)
{begin}
show(None)
"""
    client(user, code)
    (job,) = server.get("/v1/jobs")["jobs"]
    assert (job["succeeded"], job["failed"]) == (2970, 30)
    wait_for(lambda: server.request("POST", "/v1/functions/app.drop/calls", {}).status == 429)
    (user.folder / "job.mended").touch()
    user.roost("retry", job["id"])
    assert client(user, f"show(sum(roost.Job.from_id({job['id']!r}).results()))") == 2999 * 3000
    assert effects(user, "job") == once_each(3000)


def test_a_job_of_large_results_pauses_says_why_and_goes_on_once_another_is_deleted(user, serve):
    server = serve("--max-store-gb", 24 / 1024)
    code = """
old = make.spawn_map([2**19] * 40)
old.wait()
new = make.spawn_map([2**19] * 40, max_concurrency=1)
show([old.id, new.id])
new.wait()
show(sum(map(len, new.results())))
"""
    waiter = user.start("-c", script(LOOKUPS + code), command=[sys.executable], stderr=PIPE)
    old, new = json.loads(waiter.stdout.readline())
    assert f"job {new} is paused, since the store is full" in waiter.stderr.readline()

    def is_paused():
        # Between two counts of the store, the sizes are estimates.
        job = server.get(f"/v1/jobs/{new}")
        return f"largest jobs: {old} (20." in (job["paused"] or "") and job

    job = wait_for(is_paused)
    assert (job["status"], job["queued"] > 0) == ("running", True)
    assert "unread" not in job["paused"]
    # The same results may have the namespace's new calls refused too.
    wait_for(lambda: server.causes() - {"store_full"} == {"unread_results"})
    wait_for(lambda: "It is paused" in user.roost("jobs", new).stdout)
    assert server.request("DELETE", f"/v1/jobs/{new}").status == 400

    user.roost("jobs", old, "--delete")
    assert server.request("GET", f"/v1/jobs/{old}").status == 404
    assert server.get(f"/v1/calls?job={old}")["calls"] == []
    assert waiter.communicate(timeout=60) == (f"{20 * MB}\n", "")


def test_waiting_inputs_count_for_a_job_whose_results_are_larger(user):
    server = user.serve("--max-store-gb", 16 / 1024)
    server.deploy(source(user) + MORE)
    code = "show(grow.spawn_map((os.urandom(100_000) for _ in range(140)), max_concurrency=1).id)"
    job = client(user, LOOKUPS + code)
    user.write("grow.open", "")
    assert wait_for(lambda: paused(server, job))["succeeded"] < 100


def test_small_calls_and_accepted_ones_pause_at_the_end_of_the_overdraft(user):
    lowering = "from roost.policy import store_parts; store_parts.MAX_OVERDRAFT_BYTES = 2 * 2**20"
    server = serve_with(user, lowering, "--max-store-gb", 0.001)
    server.deploy(source(user) + MORE)
    calls = [server.spawn("app.late", size=MB, tag="single") for _ in range(20)]
    user.write("single.open", "")

    def count(status):
        return len(server.get(f"/v1/calls?status={status}")["calls"])

    wait_for(lambda: count("succeeded") >= 2 and not count("running"))
    assert count("queued") > 0
    for call_id in calls:
        assert len(b64decode(server.get(server.final(call_id)["result_url"]))) == MB

    wait_for(lambda: server.request("POST", "/v1/functions/app.drop/calls", {}).status == 200)
    job = client(user, LOOKUPS + 'show(late.spawn_map([2500] * 2000, kwargs=dict(tag="job")).id)')
    user.write("job.open", "")
    assert wait_for(lambda: paused(server, job))["succeeded"] < 1800


def test_a_map_that_was_left_frees_its_results_and_a_key_gives_all_of_its_own(user):
    user.serve("--max-store-gb", 8 / 1024).deploy(source(user) + MORE)
    code = """
from roost.sdk.transport import get
def latest():
    return get("/v1/jobs", limit=1)["jobs"][0]
results = make.map([2 * 2**20] * 3)
next(results)
roost.Job(latest()["id"]).wait()
results.close()
first = make.spawn_map([2**19] * 10, key="k")
first.wait()
counts = []
for _ in range(2):
    counts.append(0)
    try:
        for _ in make.map([2**19] * 300, key="k", max_concurrency=1):
            counts[-1] += 1
    except roost.Unavailable as error:
        assert "--delete" in str(error)
first.delete()
drop.remote()
show(counts)
"""
    once, again = client(user, LOOKUPS + code)
    assert 15 <= once == again < 40
