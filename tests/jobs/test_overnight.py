"""A large job ends complete through all that can happen to it in a night."""

import json
import os
import signal
import sys

import pytest

from harness import wait_for
from jobs.rig import client, effects, latest_job, script, source

# The size that takes minutes is `OVERNIGHT_INPUTS=100000`.
COUNT = int(os.environ.get("OVERNIGHT_INPUTS", 10_000))

CALLER = """
    def stalling():
        yield from range({half})
        show("half")
        time.sleep(3600)

    job = work.spawn_map({inputs}, kwargs=dict(tag="n", every=100, gated=True), key={key!r})
    show(job.id)
    job.wait()
"""

LOST = """
    lost = []
    try:
        for each in roost.Job.from_id({job!r}).results(return_exceptions=True):
            if getattr(each, "kind", "") == "node_lost":
                lost.append(each.roost_index)
    except roost.NotFound as error:
        assert "its caller never sent it" in str(error)
    show(lost)
"""


def killed_caller(user, inputs, key):
    """What the caller showed before it was killed."""
    code = CALLER.format(half=COUNT // 2, inputs=inputs, key=key)
    caller = user.start("-c", script(code), command=[sys.executable])
    shown = json.loads(caller.stdout.readline())
    caller.kill()
    return shown


@pytest.mark.long
@pytest.mark.timeout(1500)
@pytest.mark.parametrize("key", [None, "night"])
def test_no_input_is_missed_and_only_those_reported_lost_may_run_twice(user, flags, key):
    options = (*flags(), "--max-store-gb", 0.005, "--max-records", 1000)
    server = user.serve(*options)
    server.deploy(source(user))
    jobs = []
    if key:
        # With a key, also a caller that dies half way through its inputs can simply be run again.
        killed_caller(user, "stalling()", key)
        jobs.append(latest_job(server)["id"])
    job = killed_caller(user, f"range({COUNT})", key)
    jobs.append(job)
    user.write("n.open", "")

    def done():
        file = user.folder / "n.effects"
        return file.read_bytes().count(b"\n") if file.exists() else 0

    for share, how in ((0.1, signal.SIGTERM), (0.5, signal.SIGKILL)):
        wait_for(lambda: done() > share * COUNT, 300)  # noqa: B023
        server.stop(how)
        assert done() < 0.98 * COUNT
        server = user.serve(*options)

    first = server.get(f"/v1/jobs/{job}?wait=90")
    while first["status"] == "running":
        first = server.get(f"/v1/jobs/{job}?wait=90")
    assert (first["status"], first["succeeded"] + first["failed"]) == ("failed", COUNT)
    lost = [index for each in jobs for index in client(user, LOST.format(job=each))]
    if key:
        wait_for(lambda: server.get(f"/v1/jobs/{jobs[0]}")["status"] == "incomplete")

    user.write("n.mended", "")
    assert user.json("retry", job)["status"] == "succeeded"
    seen = effects(user, "n")
    assert seen.keys() == set(map(str, range(COUNT)))
    assert {int(number) for number, times in seen.items() if times > 1} <= set(lost)
    results = f"show(list(roost.Job.from_id({job!r}).results()) == list(range(0, {2 * COUNT}, 2)))"
    assert client(user, results) is True
