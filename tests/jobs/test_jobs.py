"""A job is never called done while an input has not run, and can be finished from anywhere."""

import signal
import sys
from textwrap import dedent

import pytest

from harness import wait_for
from jobs.rig import client, effects, latest_job, once_each, script, source


def test_a_retry_does_not_succeed_for_inputs_that_were_never_sent(shop):
    user = shop.user
    user.python(script("list(work.map(range(3000), kwargs=dict(tag='cut', every=9999)))"), status=1)
    job = shop.get(f"/v1/jobs/{latest_job(shop)['id']}?wait=60")
    assert job["status"] == "incomplete"
    user.write("cut.mended", "")
    retried = user.roost("retry", job["id"], status=1).stdout
    never_sent = 3000 - len(effects(user, "cut"))
    assert never_sent > 0
    assert "incomplete" in retried
    assert f"{never_sent:,} inputs" in retried
    assert f"lacks {never_sent:,} inputs" in user.roost("retry", job["id"], status=2).stderr


def test_a_map_over_a_generator_has_succeeded_only_once_it_has_ended(shop):
    code = """
        def numbers():
            for number in range(3):
                time.sleep(0.03)
                yield number
            input()
        show(list(work.map(numbers(), kwargs=dict(tag=sys.argv[1]))))
    """
    for tag, status in (("killed", "incomplete"), ("ended", "succeeded")):
        mapper = shop.user.start("-c", script(code), tag, command=[sys.executable], stdin=-1)
        wait_for(lambda: len(effects(shop.user, tag)) == 3)  # noqa: B023
        assert latest_job(shop)["status"] == "running"
        mapper.kill() if tag == "killed" else mapper.communicate("\n")
        assert shop.get(f"/v1/jobs/{latest_job(shop)['id']}?wait=60")["status"] == status


def test_a_spawned_job_is_read_and_retried_from_other_processes(shop):
    user = shop.user
    job = client(user, "show(work.spawn_map(range(1500), kwargs=dict(tag='s', every=500)).id)")
    read = f"""
        job = roost.Job.from_id({job!r})
        results = list(job.results(return_exceptions=True))
        failed = [each.roost_index for each in results if isinstance(each, ValueError)]
        show([job.wait(), failed, results[6], len(results)])
    """
    assert client(user, read) == ["failed", [5, 505, 1005], 12, 1500]
    user.write("s.mended", "")
    again = f"job = roost.Job.from_id({job!r}); job.retry(); show([job.wait(), *job.results()])"
    assert client(user, again) == ["succeeded", *range(0, 3000, 2)]
    assert effects(user, "s") == once_each(1500)


@pytest.mark.long
def test_cancelling_stops_inputs_that_have_no_call_yet_and_a_retry_runs_them(shop):
    code = """
        job = work.spawn_map(range(1400), kwargs=dict(tag="c", gated=True), max_concurrency=1)
        try:
            job.wait(timeout_s=0)
        except TimeoutError:
            stopped = job.cancel(), job.wait()
        kinds = {type(each).__name__ for each in job.results(return_exceptions=True)}
        show([job.id, *stopped, *kinds])
    """
    job, *seen = client(shop.user, code)
    assert seen == [True, "cancelled", "Cancelled"]
    assert shop.get(f"/v1/jobs/{job}")["cancelled"] == 1400
    shop.user.write("c.open", "")
    assert shop.user.json("retry", job)["succeeded"] == 1400
    assert effects(shop.user, "c") == once_each(1400)


def test_the_edges_of_spawn_map(shop):
    code = """
        empty, large = work.spawn_map([]), note.spawn_map([bytes(2_000_000)], ["large"])
        try:
            work.spawn_map([1, lambda: 0])
        except roost.InvalidInput as error:
            refused = error.roost_index
        nested = roost.Function.lookup("app.fan_out").remote(3, "nested")
        show([empty.wait(), list(empty.results()), large.wait(), refused, nested])
    """
    assert client(shop.user, code) == ["succeeded", [], "succeeded", 1, [0, 2, 4]]


def test_a_map_with_a_key_skips_what_succeeded_also_after_new_code(shop):
    user = shop.user
    code = "show(list(work.map(range(40), kwargs=dict(tag='k', every=20), key='night'{})))"
    user.python(script(code.format(", return_exceptions=True").replace("show", "len")))
    user.write("k.mended", "")
    shop.deploy(source(user, factor=3))
    try:
        ran = user.python(script(code.format("")))
    finally:
        shop.deploy(source(user))
    assert ran.stdout == f"{[n * (3 if n % 20 == 5 else 2) for n in range(40)]}\n"
    assert "38 results under this key came from older code" in ran.stderr
    assert effects(user, "k") == once_each(40)
    job = latest_job(shop)
    assert (job["status"], job["succeeded"]) == ("succeeded", 40)


@pytest.mark.parametrize(("rerun", "skipped"), [(20, "2 inputs"), (10, "1 input")])
def test_a_retry_counts_only_the_calls_that_its_key_does_not_spare(shop, rerun, skipped):
    user, tag = shop.user, f"rerun{rerun}"
    how = f"kwargs=dict(tag={tag!r}, every=10), key={tag!r}, return_exceptions=True"
    user.python(script(f"list(work.map(range(20), {how}))"))
    first = latest_job(shop)["id"]
    user.write(f"{tag}.mended", "")
    user.python(script(f"list(work.map(range({rerun}), {how}))"))
    said = user.roost("retry", first).stderr
    assert f"Skipping {skipped} that succeeded under the job's key." in said
    assert ("No call needs to run again" if rerun == 20 else "Running 1 call again") in said
    assert effects(user, tag) == once_each(20)


@pytest.mark.long
def test_a_mended_map_does_not_wait_for_what_a_killed_one_left_queued(shop):
    user = shop.user
    code = """
        how = dict(kwargs=dict(tag="m", gated=True), key="killed", max_concurrency=1)
        show(list(work.map({}, **how)))
    """
    killed = user.start("-c", script(code.format("range(30)")), command=[sys.executable])
    wait_for(lambda: (job := latest_job(shop)) and (job["queued"], job["running"]) == (29, 1))
    killed.kill()
    old = latest_job(shop)["id"]
    shop.deploy(source(user, factor=3))
    try:
        # Its first batch has only the input that the killed map is still running.
        slowly = "(n if n else time.sleep(0.1) or n for n in range(30))"
        mended = user.start("-c", script(code.format(slowly)), command=[sys.executable])
        wait_for(lambda: shop.get(f"/v1/jobs/{old}")["cancelled"] == 29)
        user.write("m.open", "")
        assert mended.communicate(timeout=60)[0] == f"{[3 * n for n in range(30)]}\n"
    finally:
        shop.deploy(source(user))
    assert effects(user, "m") == once_each(30)


@pytest.mark.long
def test_cancelling_follows_a_retry_and_spares_another_job_with_the_key(shop):
    code = """
        how = dict(kwargs=dict(tag="two", gated=True), key="shared", max_concurrency=1)
        first = work.spawn_map(range(20), **how)
        while not get(f"/v1/jobs/{first.id}")["running"]:
            pass
        second = work.spawn_map(range(20), **how)
        first.cancel(), first.wait(), first.retry()
        show([first.id, second.id])
    """
    first, second = client(shop.user, "from roost.sdk.transport import get\n" + dedent(code))
    shop.user.roost("cancel", first)
    shop.user.write("two.open", "")
    statuses = f"show([roost.Job.from_id(each).wait() for each in {[first, second]}])"
    assert client(shop.user, statuses) == ["cancelled", "succeeded"]
    assert effects(shop.user, "two") == once_each(20)


def test_a_key_matches_inputs_by_value_and_equal_inputs_each_run(shop):
    code = """
        words = {"a", "b", "c", "d"}
        inputs = [words, 1, 1, 1.0, {"x": 1, "y": 2}]
        if os.environ["PYTHONHASHSEED"] == "2":
            inputs[-1] = {"y": 2, "x": 1}
            show(list(note.spawn_map(inputs, kwargs=dict(tag="v"), key="by value").results()))
        else:
            show(list(note.map(inputs, kwargs=dict(tag="v"), key="by value")))
    """
    first, second = (client(shop.user, code, env={"PYTHONHASHSEED": seed}) for seed in "12")
    assert first == second
    assert len(set(first)) == effects(shop.user, "v")["x"] == 5


def test_a_call_with_a_key_runs_once(shop):
    code = """
        import asyncio
        pay = note.options(key="order-17")
        results = {pay.remote({1, 2}, "p"), pay.spawn({2, 1}, "p").result()}
        results.add(asyncio.run(pay.remote_async({1, 2}, "p")))
        try:
            pay.remote({3}, "p")
        except roost.InvalidInput as error:
            show([len(results), str(error)])
    """
    count, refusal = client(shop.user, code)
    assert count == effects(shop.user, "p")["x"] == 1
    assert "other arguments" in refusal


def test_a_function_knows_its_call_attempt_and_job(shop):
    code = """
        whoami, shared = map(roost.Function.lookup, ("app.whoami", "app.whoami_async"))
        call, job = whoami.spawn(), shared.spawn_map(range(4))
        show([call.id, call.result(), job.id, list(job.results()), roost.current_call()])
    """
    call, alone, job, together, outside = client(shop.user, code)
    assert alone == {"id": call, "attempt": 2, "job": None, "job_index": None}
    assert [(each["job"], each["job_index"]) for each in together] == [(job, n) for n in range(4)]
    assert outside is None


@pytest.mark.long
def test_only_the_token_that_made_a_job_reaches_it(shop):
    own, other = ({"ROOST_TOKEN": shop.user.json("token", "create")["token"]} for _ in range(2))
    code = "job = work.spawn_map([4], ['t']); show([job.id, job.wait(), *job.results()])"
    job, *outcome = client(shop.user, code, env=own)
    assert outcome == ["succeeded", 8]
    refused = shop.user.python(script(f"roost.Job.from_id({job!r})"), env=other, status=1)
    assert "only the jobs that it made" in refused.stderr


@pytest.mark.long
def test_a_job_outlasts_its_run(user):
    user.write("app.py", source(user))
    # With no server, the run's own finishes it.
    user.roost("run", "app.py", "alone")
    assert effects(user, "alone") == once_each(5)
    interrupted = user.start("run", "app.py", "later", "--gated")
    job = interrupted.stdout.readline().strip()
    assert "waiting for 5 calls" in interrupted.stderr.readline()
    interrupted.send_signal(signal.SIGINT)
    assert f"job {job} goes on" in interrupted.communicate(timeout=60)[1]
    user.write("later.open", "")
    assert user.json("retry", job)["status"] == "succeeded"
    assert effects(user, "later") == once_each(5)

    server = user.serve()
    job = user.roost("run", "app.py", "served", "--gated").stdout.strip()
    user.write("served.open", "")
    assert server.get(f"/v1/jobs/{job}?wait=60")["status"] == "succeeded"
