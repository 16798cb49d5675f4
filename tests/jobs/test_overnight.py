"""A large job ends complete through all that can happen to it in a night."""

import os
import signal
import sys

import pytest

from harness import wait_for
from jobs.rig import client, effects, script, source

# The size that takes minutes is `OVERNIGHT_INPUTS=100000`.
COUNT = int(os.environ.get("OVERNIGHT_INPUTS", 10_000))

LOST = """
    results = roost.Job.from_id({job!r}).results(return_exceptions=True)
    show([each.roost_index for each in results if getattr(each, "kind", "") == "node_lost"])
"""


@pytest.mark.long
@pytest.mark.timeout(900)
def test_no_input_is_missed_and_only_those_reported_lost_may_run_twice(user, flags):
    options = (*flags(), "--max-store-gb", 0.005, "--max-records", 1000)
    server = user.serve(*options)
    server.deploy(source(user))
    code = f"""
        job = work.spawn_map(range({COUNT}), kwargs=dict(tag="n", every=100, gated=True))
        show(job.id)
        job.wait()
    """
    caller = user.start("-c", script(code), command=[sys.executable])
    job = caller.stdout.readline().strip('"\n')
    caller.kill()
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
    lost = client(user, LOST.format(job=job))

    user.write("n.mended", "")
    assert user.json("retry", job)["status"] == "succeeded"
    seen = effects(user, "n")
    assert seen.keys() == set(map(str, range(COUNT)))
    assert {int(number) for number, times in seen.items() if times > 1} <= set(lost)
    results = f"show(list(roost.Job.from_id({job!r}).results()) == list(range(0, {2 * COUNT}, 2)))"
    assert client(user, results) is True
