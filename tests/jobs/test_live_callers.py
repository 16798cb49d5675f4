"""A job that lacks inputs is running for as long as its caller lives, and no longer."""

import os
import signal
import sys
from subprocess import PIPE

import pytest

from harness import wait_for
from jobs.rig import client, effects, latest_job, once_each, script, source

# Twice as long as the server waits for a caller that has no connection.
SILENCE_S = 2.0

CALLER = """
import ctypes
def numbers():
    time.sleep(0.03)
    yield 0
    {pause}
    yield 1
what, how = [numbers()], dict(kwargs=dict(tag=sys.argv[1]))
show(list({begin}))
"""
MAP = "work.map(*what, **how)"
# Waits for a line without giving up the GIL.
HOLD_THE_GIL = "ctypes.PyDLL(None).getchar()"


def start(server, tag, pause="input()", begin=MAP):
    """A caller whose generator has paused, and its job."""
    code = script(CALLER.format(pause=pause, begin=begin))
    caller = server.user.start("-c", code, tag, command=[sys.executable], stdin=PIPE)
    wait_for(lambda: effects(server.user, tag) and latest_job(server)["succeeded"])
    return caller, latest_job(server)["id"]


def status(server, job, wait_s=0):
    return server.get(f"/v1/jobs/{job}?wait={wait_s}")["status"]


@pytest.mark.long
@pytest.mark.parametrize(
    ("tag", "pause", "begin"),
    [
        ("plain", "input()", MAP),
        ("gil", HOLD_THE_GIL, MAP),
        ("keyed", "input()", "work.map(*what, **how, key='paused')"),
        ("stored", "input()", "work.spawn_map(*what, **how).results()"),
    ],
    ids=["plain", "gil", "keyed", "stored"],
)
def test_a_job_whose_generator_pauses_is_running_to_all(shop, tag, pause, begin):
    user = shop.user
    caller, job = start(shop, tag, pause, begin)
    code = f"job = roost.Job.from_id({job!r}); show([list(job.results()), job.wait()])"
    reader = user.start("-c", script(code), command=[sys.executable])
    assert status(shop, job, SILENCE_S) == "running"
    assert "is still running" in user.roost("retry", job, status=2).stderr
    assert "is still running" in user.roost("jobs", job, "--delete", status=2).stderr
    assert caller.communicate("\n", timeout=60)[0] == "[0, 2]\n"
    assert reader.communicate(timeout=60) == ('[[0, 2], "succeeded"]\n', "")


def test_a_fork_does_not_keep_a_killed_callers_job_running(shop):
    caller, job = start(shop, "forked", "show(os.fork() or os._exit(len(input()))); input()")
    child = int(caller.stdout.readline())
    caller.kill()
    try:
        assert status(shop, job, 5) == "incomplete"
    finally:
        os.kill(child, signal.SIGKILL)


@pytest.mark.long
def test_a_fork_that_exits_leaves_the_job_and_its_calls_alone(shop):
    pause = "os.waitpid(os.fork() or sys.exit(), 0); show('reaped'); input()"
    caller, job = start(shop, "exited", pause)
    caller.stdout.readline()
    assert status(shop, job, SILENCE_S) == "running"
    assert caller.communicate("\n", timeout=60)[0] == "[0, 2]\n"


def test_a_map_that_is_left_is_incomplete_at_once_and_leaves_no_thread(shop):
    code = """
        import itertools, threading
        from roost.sdk.transport import get
        small = {threading.active_count() for _ in work.map(range(5), kwargs=dict(tag="small"))}
        slowly = (time.sleep(0.03) or number for number in itertools.count())
        results = work.map(slowly, kwargs=dict(tag="left"))
        next(results)
        results.close()
        job = roost.Job(get("/v1/jobs", limit=1)["jobs"][0]["id"])
        show([*small, threading.active_count(), job.wait(20)])
    """
    assert client(shop.user, code) == [1, 1, "incomplete"]


@pytest.mark.long
@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["stop", "crash"])
def test_a_restarted_server_tells_live_callers_from_killed_ones(user, flags, how):
    store = flags()
    server = user.serve(*store)
    server.deploy(source(user))
    killed, dead = start(server, "dead")
    killed.kill()
    assert status(server, dead, 5) == "incomplete"
    ending, ended = start(server, "ended")
    dying, died = start(server, "died")
    unseen, lost = start(server, "lost")
    server.stop(how)
    unseen.kill()

    server = user.serve(*store)
    assert [status(server, job) for job in (dead, ended)] == ["incomplete", "running"]
    assert status(server, lost, 20) == "incomplete"
    assert [status(server, job) for job in (ended, died)] == ["running", "running"]
    dying.kill()
    assert status(server, died, 5) == "incomplete"
    assert ending.communicate("\n", timeout=60)[0] == "[0, 2]\n"
    assert (status(server, ended), effects(user, "ended")) == ("succeeded", once_each(2))
