"""A map's unread results may overfill the store, and its reader's other calls go on."""

import sys
from subprocess import PIPE

import pytest

from harness import wait_for
from jobs.rig import client, latest_job, script, source

APP = """
    @roost.function
    def make(size):
        return os.urandom(size)

    @roost.function
    def drop(_=None):
        pass

    @roost.function
    def map_inside():
        return len(list(drop.map(range(3))))

    @roost.function
    def make_later(size, tag):
        while size and not os.path.exists(f"{FOLDER}/{tag}.open"):
            time.sleep(0.05)
        return os.urandom(size)
"""
# Any two of the results overfill the store.
READER = """
import asyncio
from roost.sdk.transport import get
names = ("make", "drop", "map_inside", "make_later")
make, drop, map_inside, make_later = (roost.Function.lookup(f"app.{name}") for name in names)
SIZES = [3 * 2**20] * 6
def overfill(sizes, tag):
    results = make_later.map(sizes, kwargs=dict(tag=tag))
    if sizes[0]:
        open(f"{tag}.open", "w").close()
    next(results)
    open(f"{tag}.open", "w").close()
    job = get("/v1/jobs", limit=1)["jobs"][0]["id"]
    # Waiting for a call that is paused lets it run.
    for call in reversed(get("/v1/calls", job=job)["calls"]):
        get(f"/v1/calls/{call['id']}", wait=60)
    return results
"""

pytestmark = pytest.mark.long


@pytest.fixture
def server(user, flags):
    server = user.serve(*flags(), "--max-store-gb", 5 / 1024)
    server.deploy(source(user) + APP)
    return server


def call_status(server):
    return server.request("POST", "/v1/functions/app.drop/calls", {}).status


@pytest.mark.parametrize("sizes", ["SIZES", "[0, *SIZES[1:]]"], ids=["large", "first-small"])
def test_every_kind_of_call_goes_on_in_the_loop_of_a_map(server, sizes):
    code = f"""
results = overfill({sizes}, "loop")
show([
    drop.remote(1),
    drop.remote(os.urandom(2**20)),
    drop.spawn().result(),
    drop.options(key="once").remote(),
    asyncio.run(drop.remote_async()),
    sum(map(len, make.map(SIZES))) // 2**20,
    sum(map(len, make.map([2**19] * 3, key="inner"))) // 2**19,
    make.spawn_map([2**19] * 3, max_concurrency=1).wait(60),
    map_inside.remote(),
    len(list(drop.map(results))),
])
"""
    assert client(server.user, READER + code) == [*[None] * 5, 18, 3, "succeeded", 3, 5]


def test_a_map_without_a_reader_fills_the_store(server):
    code = READER + "results = overfill(SIZES, 'killed'); show(None); input()"
    reader = server.user.start("-c", script(code), command=[sys.executable], stdin=PIPE)
    reader.stdout.readline()
    assert latest_job(server)["succeeded"] == 6
    assert call_status(server) == 200
    reader.kill()
    wait_for(lambda: call_status(server) == 507)


def test_a_reader_that_fills_the_store_with_results_that_it_never_reads_is_refused(server):
    code = """
results = overfill(SIZES, "hoard")
try:
    for count in range(30):
        get(f"/v1/calls/{make.spawn(2**20).id}", wait=60)
except roost.Unavailable as error:
    assert "the store is full" in str(error)
show([count, len(list(results))])
"""
    count, rest = client(server.user, READER + code)
    assert (4 <= count <= 7, rest) == (True, 5)


def test_a_reader_goes_on_after_a_restart(user):
    limit = ("--max-store-gb", 5 / 1024)
    server = user.serve(*limit)
    server.deploy(source(user) + APP)
    code = """
results = overfill(SIZES, "restart")
show(None)
input()
show([drop.remote() for _ in [None, *results]])
"""
    reader = user.start("-c", script(READER + code), command=[sys.executable], stdin=PIPE)
    reader.stdout.readline()
    server.stop()
    user.serve(*limit)
    assert reader.communicate("\n", timeout=60)[0].count("null") == 6
