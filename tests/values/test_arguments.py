"""Large arguments are sent once and mapped, and give the answers that copies would."""

import os

import pytest

from harness import wait_for
from values.rig import APP, Rig


def test_what_a_maps_calls_share_is_pickled_and_stored_once(rig):
    rig.run("""
        class Counted:
            times = 0
            def __reduce__(self):
                Counted.times += 1
                return np.asarray, (table,)

        for run in (
            lambda: app.lookup.map(range(50), kwargs={"table": Counted()}),
            lambda: app.lookup.map(range(50), itertools.repeat(Counted())),
            lambda: app.lookup.map(range(50), [Counted()] * 50),
            lambda: app.lookup.spawn_map(range(50), kwargs={"table": Counted()}).results(),
        ):
            table, Counted.times, before = table + 1, 0, blobs()
            assert list(run()) == list(table[:50])
            # The first two stop as soon as it is seen to be large.
            assert Counted.times == 3
            assert len(blobs().keys() - before.keys()) == 1
    """)


def test_a_shared_argument_of_a_hundred_kilobytes_is_stored_once_too(rig):
    rig.run("""
        before, small = blobs(), table[:12_000]
        assert list(app.lookup.map(range(20), kwargs={"table": small})) == list(small[:20])
        assert len(blobs().keys() - before.keys()) == 1
    """)


def test_separate_calls_see_a_change_and_do_not_send_equal_bytes_again(rig):
    rig.run("""
        assert app.lookup.remote(0, table) == table[0]
        before = blobs()
        assert app.lookup.remote(1, table=table.copy()) == table[1]
        assert blobs() == before
        table[1] = 7
        assert app.lookup.remote(1, table) == 7
        # Far from any byte of the sample by which a new value is told from a known one.
        table[250_000] = 8
        assert app.lookup.remote(250_000, table) == 8
    """)


def test_a_new_value_is_not_hashed_by_its_client_and_no_client_sends_it_again(rig):
    seeded = "table = np.random.default_rng(41).random(500_000)\n"
    rig.run(
        seeded + "from roost.sdk.calls import uploads; uploads._is_there = None; roost.put(table)"
    )
    rig.run(seeded + "before = blobs(); roost.put(table); assert blobs() == before")


def test_a_generator_may_reuse_its_buffer(rig):
    rig.run("""
        def refilled():
            for number in range(5):
                table[:] = number
                yield table

        assert list(app.lookup.map(itertools.repeat(0), refilled())) == [0, 1, 2, 3, 4]
    """)


def test_an_awaited_call_takes_its_argument_as_it_was(rig):
    rig.run("""
        async def main(lookup, was):
            task = asyncio.create_task(lookup.remote_async(-1, table))
            await asyncio.sleep(0)
            table[-1] = 7
            assert await task == was

        asyncio.run(main(app.lookup, table[-1]))
    """)


def test_arrays_and_frames_are_mapped_and_a_write_stays_private(rig):
    rig.run("""
        import pandas as pd
        frame = pd.DataFrame({"a": table})
        for value in (table, table.reshape(500, -1).T, frame, frame["a"]):
            assert app.file_behind.remote(value) in blobs()
        assert set(app.scribble.map(range(8), kwargs={"table": table})) == {table.sum()}
    """)


def test_a_result_is_taken_before_the_calls_tasks_are_cancelled(rig):
    rig.run("assert all(app.leave_a_task.remote().all() for _ in range(3))")


def test_kept_arguments_hold_no_descriptors(rig):
    rig.run("assert len({app.keep.remote(table + number) for number in range(5)}) == 1")


def test_an_object_in_two_arguments_stays_one(rig):
    rig.run("""
        small = [1]
        assert app.is_inside.remote(table, table)
        assert app.is_inside.remote(table, [table])
        assert app.is_inside.remote(small, [small, table])
        assert not app.is_inside.remote(table.copy(), [table])
        outer = {"outer": [small, table]}
        assert list(app.is_inside.map([[1], small, [1]], kwargs=outer)) == [False, True, False]
    """)


def test_slices_of_a_frame_do_not_make_it_be_sent_again(rig):
    rig.run("""
        import pandas as pd
        frame = pd.DataFrame({"a": table, "b": pd.Categorical(table > 0.5), "c": "text"})
        before, slices = blobs(), [frame.iloc[start : start + 5] for start in range(6)]
        job = app.same.spawn_map(slices, kwargs={"frame": frame})
        assert len(blobs().keys() - before.keys()) <= 1 + len(slices)
        for ((given,), kwargs), sent in zip(job.results(), slices):
            assert given.equals(sent) and kwargs["frame"].equals(frame)
        # One result for each call, and the frame.
        assert len(blobs().keys() - before.keys()) == 1 + len(slices)
    """)


def test_many_large_arguments_and_results_arrive_whole_and_writable(rig):
    rig.run("""
        sent = [table[:140_000] + number for number in range(40)]
        fixed, text = table.copy(), "ž" * 2_000_000
        fixed.flags.writeable = False
        args, kwargs = app.same.remote(*sent, fixed=fixed, text=text, data=bytearray(3_000_000))
        assert all((one == other).all() and one.flags.writeable for one, other in zip(args, sent))
        assert len(args) == 40 and not kwargs["fixed"].flags.writeable
        assert kwargs["text"] == text and kwargs["data"] == bytearray(3_000_000)
    """)


def test_a_shared_argument_that_the_server_deleted_is_sent_again(rig):
    rig.run("""
        before = blobs()
        def slowly():
            yield 0
            time.sleep(0.05)
            yield 1
            deadline_s = time.monotonic() + 30
            while blobs().keys() - before.keys():
                assert time.monotonic() < deadline_s
                time.sleep(0.01)
            yield 2

        assert list(app.unkept.map(slowly(), kwargs={"table": table})) == list(table[:3])
    """)


def test_another_namespace_is_not_told_what_is_stored(rig):
    digest = rig.server.request("POST", "/v1/sdk/blobs", b"private").json["blob"]
    rig.server.request("POST", f"/v1/sdk/samples/{digest}", b"")
    rig.user.roost("namespace", "create", "other")
    for namespace, is_there in (("default", True), ("other", False)):
        headers = {"Roost-Namespace": namespace}
        reply = rig.server.request("POST", f"/v1/sdk/blobs/{digest}/claim", b"", headers)
        assert reply.json == {"is_there": is_there}
        reply = rig.server.request("POST", f"/v1/sdk/samples/{digest}", b"", headers)
        assert reply.json == {"is_known": is_there}


@pytest.mark.parametrize("store", ["sqlite", pytest.param("postgres", marks=pytest.mark.long)])
def test_a_stored_jobs_shared_argument_outlasts_a_restart_and_serves_a_retry(user, store, request):
    options = (
        () if store == "sqlite" else ("--store", request.getfixturevalue(store).new_database())
    )
    server = user.serve(*options)
    server.deploy(APP)
    job = Rig(user, server).run("""
        kwargs = {"table": np.arange(500_000.0), "mended": os.path.abspath("mended")}
        job = app.picky.spawn_map(range(6), kwargs=kwargs)
        job.wait()
        print(job.id)
    """)
    server.stop()
    # Old enough for the sweep at the start to delete whatever nothing refers to.
    (user.home / "blobs" / ("0" * 64)).touch()
    for file in (user.home / "blobs").iterdir():
        os.utime(file, (0, 0))
    server = user.serve(*options)
    wait_for(lambda: not (user.home / "blobs" / ("0" * 64)).exists())
    user.write("mended", "")
    assert user.json("retry", job.strip())["status"] == "succeeded"
    results = f"assert list(roost.Job.from_id({job.strip()!r}).results()) == [0, 1, 2, 3, 4, 5]"
    Rig(user, server).run(results)
