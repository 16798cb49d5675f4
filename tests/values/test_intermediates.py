"""A result that only other calls need is not stored, and any other is."""

import signal

import pytest

from harness import wait_for
from values.rig import APP, Rig

pytestmark = pytest.mark.long

# The maker waits until its caller has let go of it, so that no timer decides what happens.
PIPELINE = """
        from roost.sdk.transport import get
        first, last = os.path.abspath("{tag}.first"), os.path.abspath("{tag}.last")
        made = app.gated.options(retries={retries}).spawn(first, 3)
        made_id, taker = made.id, {taker}
        del made
        app.same.remote()
        open(first, "w").close()
"""
TAKER = "app.gated_total.options(retries={retries}).spawn(last, made.ref)"


def pipeline(tag, retries=0, taker=TAKER):
    return PIPELINE.format(tag=tag, retries=retries, taker=taker.format(retries=retries))


def begin(rig, tag, retries=0):
    """The ids of a maker whose result is provisional, and of the running call that took it."""
    ids = rig.run(pipeline(tag, retries) + "        print(made_id, taker.id)").split()
    wait_for((rig.user.folder / f"{tag}.last.begun").exists)
    return ids


def test_an_intermediate_result_is_never_stored_and_its_record_says_so(rig):
    code = """
        open(last, "w").close()
        assert taker.result() == 3_000_000
        record = get(f"/v1/calls/{made_id}")
        assert (record["status"], record["intermediate"]) == ("succeeded", True)
        assert record["result_url"] is None
        again = roost.Call.from_id(made_id)
        for error in (raised(again.result), raised(app.double.remote, again.ref)):
            assert isinstance(error, roost.NotFound) and "went only to other calls" in str(error)
    """
    before = set((rig.user.home / "blobs").iterdir())
    taker = "app.gated_total.spawn(last, app.double.spawn(made.ref).ref)"
    rig.run(pipeline("gone", taker=taker) + code)
    wait_for(lambda: set((rig.user.home / "blobs").iterdir()) <= before)


def test_a_result_that_its_caller_holds_or_has_pickled_is_stored(rig):
    rig.run("""
        held, passed = app.make.spawn(1), app.make.spawn(2)
        pickled = pickle.dumps(passed.ref)
        total = app.total.spawn(held.ref, passed.ref)
        del passed
        assert total.result() == 1_500_000
        assert held.result()[0] == 1 and pickle.loads(pickled).get()[0] == 2
    """)


def test_a_result_that_another_handle_or_a_fork_may_read_is_stored(rig):
    rig.run("""
        gate = os.path.abspath("other.gate")
        forked = app.gated.spawn(gate, 1)
        if (child := os.fork()) == 0:
            while not os.path.exists("other.done"):
                time.sleep(0.02)
            os._exit(int(forked.ref.get()[0]) + 6)
        found = app.gated.spawn(gate, 2)
        again, total = roost.Call.from_id(found.id), app.total.spawn(forked.ref, found.ref)
        del forked, found
        app.same.remote()
        open(gate, "w").close()
        assert total.result() == 1_500_000
        open("other.done", "w").close()
        assert again.result()[0] == 2 and os.waitstatus_to_exitcode(os.wait()[1]) == 7
    """)


def test_a_taker_starts_before_its_input_is_final_and_a_wait_has_that_stored(rig):
    made, taker = begin(rig, "early")
    assert rig.server.final(made)["intermediate"] is False
    assert rig.server.get(f"/v1/calls/{taker}")["status"] == "running"
    rig.run(f"assert roost.Call.from_id({made!r}).result()[0] == 3")
    rig.user.write("early.last", "")
    assert rig.server.final(taker)["result"] == 1_500_000


def test_the_input_of_a_map_that_failed_is_there_for_its_retry(rig):
    rig.user.write("again.last.fail", "")
    rig.user.write("again.last", "")
    code = """
        made = app.gated.spawn(os.path.abspath("again.last"), 3)
        calls = app.gated_total.map([os.path.abspath("again.last")], kwargs={"array": made.ref})
        del made
        print(raised(list, calls).roost_job)
    """
    job = rig.run(code).strip()
    (rig.user.folder / "again.last.fail").unlink()
    rig.user.roost("retry", job)
    rig.run(f"assert list(roost.Job.from_id({job!r}).results()) == [1_500_000]")


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["stop", "crash"])
def test_a_stop_stores_a_provisional_result_and_a_crash_has_it_made_again(user, how):
    server = user.serve("--drain-s", 0.5)
    server.deploy(APP)
    made, taker = begin(Rig(user, server), "restart", retries=1)
    server.stop(how)
    server = user.serve()
    user.write("restart.last", "")
    assert server.final(taker)["result"] == 1_500_000
    assert server.final(made)["attempts"] == (1 if how == signal.SIGTERM else 2)


def test_chains_run_depth_first(user):
    server = user.serve("--max-workers", 1)
    server.deploy(APP)
    Rig(user, server).run("""
        gate = os.path.abspath("gate")
        made = (app.gated.spawn(gate, number) for number in range(8))
        chains = [app.total.spawn(app.double.spawn(each.ref).ref) for each in made]
        open(gate, "w").close()
        assert [each.result() for each in chains] == [n * 1_000_000 for n in range(8)]
    """)
    records = sorted(server.get("/v1/calls")["calls"], key=lambda each: each["started_at"])
    begun = [each["function"] for each in records]
    unfinished = [begun[:n].count("app.gated") - begun[:n].count("app.total") for n in range(24)]
    assert max(unfinished) <= 3
