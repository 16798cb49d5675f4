"""Calls take other calls' results, and values that were put, without the client touching them."""

import pytest

from harness import wait_for
from stress.limited import serve_with
from values.rig import APP, Rig

pytestmark = pytest.mark.long


def test_a_put_value_is_stored_once_as_it_was(rig):
    rig.run("""
        before, was = blobs(), table.copy()
        ref = roost.put(table)
        table[:] = 0
        assert list(app.lookup.map(range(30), kwargs={"table": ref})) == list(was[:30])
        assert app.scribble.remote(0, ref) == was.sum()
        assert app.file_behind.remote(ref) in blobs()
        assert (ref.get() == was).all() and (asyncio.run(ref.get_async()) == was).all()
        assert len(blobs().keys() - before.keys()) == 1
    """)


def test_a_reference_arrives_as_its_value_only_at_the_top_or_directly_inside(rig):
    rig.run("""
        import collections, urllib.parse
        one, none = roost.put([1]), app.same.spawn().ref
        ordered, named = collections.OrderedDict(a=one), urllib.parse.DefragResult(one, "x")
        given = [one, 2]
        args, kwargs = app.same.remote(one, given, (one,), ordered, named, [[one]], key={"b": none})
        assert args == ([1], [[1], 2], ([1],), {"a": [1]}, ([1], "x"), [[one]])
        assert (type(args[3]), type(args[4])) == (type(ordered), type(named))
        assert args[0] is args[1][0] and kwargs == {"key": {"b": ((), {})}}
        assert given[0] is one
        call = app.same.spawn()
        assert isinstance(app.same.remote(call)[0][0], roost.Call)
    """)


def test_a_call_waits_for_its_input_without_a_worker(rig):
    ids = rig.run("""
        first = app.gated.spawn(os.path.abspath("waits.gate"), 3)
        print(app.total.spawn(app.double.spawn(first.ref).ref, table * 0 + 1).id)
    """)
    record = rig.server.get(f"/v1/calls/{ids.strip()}")
    assert (record["status"], record["attempts"], record["node"]) == ("queued", 0, None)
    assert "it waits for the result of call" in rig.user.roost("explain", ids.strip()).stdout
    rig.user.write("waits.gate", "")
    assert rig.server.final(ids.strip())["result"] == 7 * 500_000


def test_stages_of_jobs_follow_each_other_in_order(rig):
    rig.run("""
        made = app.make.spawn_map(range(12))
        doubled = app.double.spawn_map(made.refs())
        assert list(app.total.map(doubled.refs())) == [n * 1_000_000 for n in range(12)]
    """)


def test_a_call_takes_hundreds_of_results_of_every_size(rig):
    rig.run("""
        counts = [(1, 3_000, 10_000, 140_000)[n % 4] for n in range(600)]
        job = app.make.spawn_map(range(600), counts)
        expected = sum(n * count for n, count in enumerate(counts))
        assert app.total.remote(list(job.refs())) == expected
    """)


def test_a_failed_input_fails_the_chain_with_its_exception_and_is_named(rig):
    rig.run("""
        import traceback
        first = app.gated.spawn(os.path.abspath("fails.gate"), KeyError("no such row"))
        last = app.total.spawn(app.double.spawn(first.ref).ref)
        open("fails.gate", "w").close()
        for error in (raised(last.result), raised(app.double.remote, first.ref)):
            assert repr(error) == "KeyError('no such row')"
            text = "".join(traceback.format_exception(error))
            assert f"its input, call {first.id} of app.gated, failed" in text
        assert last.status() == "failed"
    """)


def test_cancelling_goes_down_a_chain_and_not_up(rig):
    rig.run("""
        first = app.gated.spawn("/nowhere", 1)
        second, third = app.double.spawn(first.ref), app.double.spawn(first.ref)
        assert second.cancel() and isinstance(raised(second.result), roost.Cancelled)
        assert first.status() in ("queued", "running") and first.cancel()
        error = raised(third.result)
        assert error.kind == "input"
        assert str(error) == f"its input, call {first.id} of app.gated, was cancelled"
    """)


def test_retrying_both_stages_mends_the_second(rig):
    rig.run("""
        kwargs = {"table": table, "mended": os.path.abspath("m")}
        first = app.picky.spawn_map(range(4), kwargs=kwargs)
        second = app.double.spawn_map(first.refs())
        assert (first.wait(), second.wait()) == ("failed", "failed")
        open("m", "w").close()
        first.retry()
        second.retry()
        assert list(second.results()) == list(2 * table[:4])
    """)


def test_references_pass_between_functions_and_processes(rig):
    rig.run("pickle.dump(app.put_inside.remote(4), open('stored', 'wb'))")
    rig.run("""
        stored = pickle.load(open("stored", "rb"))
        assert app.lookup.remote(0, stored["ref"]) == app.get_inside.remote({"deep": stored}) == 4
        assert app.get_inside.remote({"deep": {"ref": roost.put([5])}}) == 5
        assert app.total.remote(app.make_unkept.spawn(2).ref) == 1_000_000
    """)


def test_a_result_of_an_http_call_can_be_taken(rig):
    call = rig.server.spawn("app.lookup", index=1, table=[1, 2.5])
    rig.run(f"assert app.double.remote(roost.Call.from_id({call!r}).ref) == 5")


def test_a_key_matches_what_was_put_by_its_value(rig):
    rig.run("""
        first, again = (
            app.lookup.options(key="put").spawn(0, roost.put(table.copy())) for _ in range(2)
        )
        assert first.id == again.id
    """)


def test_a_reference_belongs_to_its_namespace(rig):
    rig.run("pickle.dump(roost.put([1]), open('own', 'wb'))")
    rig.user.roost("namespace", "create", "strangers")
    env = {"ROOST_NAMESPACE": "strangers"}
    rig.user.roost("deploy", "app.py", env=env)
    rig.run(
        """
        ref = pickle.load(open("own", "rb"))
        for error in (raised(ref.get), raised(app.lookup.remote, 0, ref)):
            assert isinstance(error, roost.NotFound) and "namespace strangers" in str(error)
        """,
        env=env,
    )


def test_what_was_put_is_listed_and_explained(rig):
    ref = rig.run("print(roost.put([1]).id)").strip()
    assert "roost.put()" in rig.user.roost("calls").stdout
    assert "succeeded" in rig.user.roost("explain", ref).stdout


def test_references_work_inline(user):
    user.python("""
        import roost

        @roost.function
        def add(numbers):
            return sum(numbers)

        with roost.inline():
            job = add.spawn_map([[1, roost.put(2)], [3]])
            assert add.remote([*job.refs(), add.spawn([4]).ref]) == 10
            failed = add.spawn([add.spawn(["x"]).ref])
            assert failed.status() == "failed"
    """)


@pytest.mark.parametrize("store", ["sqlite", pytest.param("postgres", marks=pytest.mark.long)])
def test_a_waiting_call_outlasts_a_crash(user, store, request):
    options = ()
    if store == "postgres":
        options = ("--store", request.getfixturevalue(store).new_database())
    server = user.serve(*options)
    server.deploy(APP)
    call = Rig(user, server).run("""
        slow = app.gated.options(retries=1).spawn(os.path.abspath("gate"), 1)
        quick = app.make.options(retries=1).spawn(4)
        print(app.total.spawn(roost.put(table * 0 + 2), slow.ref, quick.ref).id)
    """)
    server.stop(9)
    server = user.serve(*options)
    user.write("gate", "")
    assert server.final(call.strip())["result"] == 7 * 500_000


def test_a_full_store_deletes_dropped_intermediates_and_keeps_what_is_held(user):
    server = user.serve("--max-store-gb", 0.05)
    server.deploy(APP)
    Rig(user, server).run("""
        from roost.sdk.transport import get
        held, read = roost.put(table), app.make.spawn(-1)
        peeked, reused = app.make.spawn(-3).ref, app.make.spawn(-4)
        held.get(), read.result(), peeked.get(), reused.result(), app.total.remote(reused.ref)
        early, read_path = app.make.spawn(-2), f"/v1/calls/{read.id}"
        early.result()
        waiting = app.total.spawn(app.gated.spawn(os.path.abspath("gate"), 0, 1).ref, early.ref)
        # At least five times what the store holds. What has just been read is spared.
        for number in itertools.count():
            if number > 32 and isinstance(raised(lambda: get(read_path) / 0), roost.NotFound):
                break
            doubled = app.double.spawn(roost.put(np.full(500_000, number + 0.1)))
            # It is stored, since it is waited for, but not read.
            get(f"/v1/calls/{doubled.id}", wait=60)
            assert round(app.total.remote(doubled.ref)) == number * 1_000_000 + 100_000
        for each in (raised(read.ref.get), raised(app.double.remote, read.ref)):
            assert f"the reference {read.id} has expired" in str(each)
        open("gate", "w").close()
        assert waiting.result() == -1_000_000 and (held.get() == table).all()
        assert app.total.remote(peeked, reused.ref) == -3_500_000
    """)


def test_a_full_store_keeps_values_that_were_read_through_their_references(user):
    server = user.serve("--max-store-gb", 0.15)
    server.deploy(APP)
    Rig(user, server).run("""
        import pickle
        from roost.sdk.transport import get
        held = [app.make.spawn(n).ref for n in range(12)]
        held += [pickle.loads(pickle.dumps(app.make.spawn(n).ref)) for n in range(12, 15)]
        for ref in held:
            ref.get()
        (last := app.make.spawn(-1)).result()
        for number in itertools.count(100):
            if isinstance(raised(lambda: get(f"/v1/calls/{last.id}") / 0), roost.NotFound):
                break
            app.make.remote(number)
        assert [ref.get()[0] for ref in held] == list(range(15))
    """)


def test_dropped_values_make_room_while_their_client_or_worker_is_idle(user):
    server = user.serve("--max-store-gb", 0.02)
    server.deploy(APP)
    Rig(user, server).run("""
        import collections
        from roost.sdk.transport import get
        def stored():
            return collections.Counter(call["function"] for call in get("/v1/calls")["calls"])
        def wait_until_deleted(most):
            deadline_s = time.monotonic() + 60
            while stored()["roost.put()"] > most:
                assert time.monotonic() < deadline_s
                time.sleep(0.1)

        refs = [roost.put(np.full(4_000_000, 1.0))]
        del refs
        wait_until_deleted(0)
        assert app.use_a_put.remote(2) == 8_000_000
        wait_until_deleted(0)
    """)


def test_waiting_calls_leave_room_for_the_calls_that_their_input_makes(user):
    server = user.serve("--max-queue", 3)
    server.deploy(APP)
    Rig(user, server).run("""
        first = app.total_after.spawn(os.path.abspath("gate"))
        waiting = [app.total.spawn(first.ref) for _ in range(3)]
        open("gate", "w").close()
        assert [each.result(60) for each in waiting] == [5] * 3
    """)


def test_what_a_program_has_put_is_released_when_it_ends(user):
    server = user.serve("--max-store-gb", 0.02)
    server.deploy(APP)
    for _ in range(8):
        Rig(user, server).run(
            "ref = roost.put(table); assert app.lookup.remote(0, ref) == table[0]"
        )
    wait_for(lambda: len(list((user.home / "blobs").iterdir())) < 8)


def test_a_result_that_is_not_kept_lasts_while_a_call_waits_for_it(user):
    lowering = "from roost.controller.records import transient_payloads as t; t.HELD_S = 2.0"
    server = serve_with(user, lowering)
    server.deploy(APP)
    Rig(user, server).run("""
        from roost.sdk.transport import get
        slow, held = app.gated.spawn(os.path.abspath("gate"), 1), app.make_unkept.spawn(2)
        total = app.total.spawn(slow.ref, held.ref)
        get(f"/v1/calls/{held.id}", wait=60)
        # It ends later, so once it has expired the other's own time is over too.
        idle = app.make_unkept.spawn(3)
        while get(f"/v1/calls/{idle.id}", wait=60)["result_url"]:
            time.sleep(0.1)
        open("gate", "w").close()
        assert total.result() == 1_500_000
    """)
