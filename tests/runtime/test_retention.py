"""Old records go, with their logs and blobs. A server sweeps soon after it starts."""

import os
import sqlite3
import time
from contextlib import closing

from harness import wait_for
from roost.store.pruning import REPLY_S
from runtime.support import MB, output, result, serve_work, status


def make_calls(server, count):
    """Each leaves a log, and a result in the blob store."""
    ids = [server.call("work.text", size=2 * MB, fill=str(n))["id"] for n in range(count)]
    for call_id in ids:
        server.get(f"/v1/calls/{call_id}/result")
    return ids


def age_blobs(user):
    """New blobs are spared, in case a record is about to refer to them."""
    for blob in (user.home / "blobs").iterdir():
        os.utime(blob, (0, 0))


def wait_until_deletable(user):
    """A sweep spares a call whose reply may still be on its way, and the next comes much later."""
    ((latest,),) = query(user, "SELECT max(finished_at) FROM calls")
    wait_for(lambda: time.time() > latest + REPLY_S)


def large_blobs(user):
    with os.scandir(user.home / "blobs") as entries:
        return {entry.name for entry in entries if entry.is_file()} - archives(user)


def archives(user):
    return {
        name
        for (name,) in query(user, "SELECT json_extract(version, '$.code.archive') FROM versions")
    }


def query(user, text):
    with closing(sqlite3.connect(user.home / "roost.db")) as db:
        return db.execute(text).fetchall()


def stored_ids(user):
    return [f"{call_id:016x}" for (call_id,) in query(user, "SELECT id FROM calls ORDER BY id")]


def assert_only_these_remain(server, ids, gone):
    wait_for(lambda: len(large_blobs(server.user)) == len(ids))
    assert stored_ids(server.user) == ids
    assert {chunk["call"] for chunk in server.get("/v1/logs")["logs"]} == set(ids)
    for call_id in ids:
        assert len(server.get(f"/v1/calls/{call_id}/result")) == 2 * MB
        assert output(server, call_id) == f"made {2 * MB}\n"
    for call_id in gone:
        assert server.request("GET", f"/v1/calls/{call_id}").status == 404
    # The app's code is a blob too.
    assert result(server.call("work.echo", value=1)) == 1


def restart_with_five_calls(user, *flags):
    server = serve_work(user)
    ids = make_calls(server, 5)
    server.stop()
    age_blobs(user)
    wait_until_deletable(user)
    return user.serve(*flags), ids


def test_records_past_the_count_go_oldest_first(user):
    server, ids = restart_with_five_calls(user, "--max-records", 2)
    assert_only_these_remain(server, ids[3:], gone=ids[:3])


def test_records_past_the_size_go_oldest_first(user):
    server, ids = restart_with_five_calls(user, "--max-store-gb", 5 / 1024)
    assert_only_these_remain(server, ids[3:], gone=ids[:3])


def test_finished_records_past_the_age_go_but_a_running_call_stays(user, gate):
    server = serve_work(user, "--retention-days", 0.00001)
    running = server.spawn("work.hold", gate=gate)
    ids = make_calls(server, 2)
    # That a job has been read does not keep it past the age either.
    user.python("import roost; list(roost.Function.lookup('work.echo').spawn_map([1]).results())")
    wait_for(lambda: stored_ids(user) == [running])
    age_blobs(user)
    wait_for(lambda: not large_blobs(user))
    assert server.get("/v1/logs")["logs"] == []
    assert server.request("GET", f"/v1/calls/{ids[0]}").status == 404
    assert status(server, running) == "running"


def test_an_embedded_server_keeps_what_serve_was_told_to_keep(user, gate):
    server = serve_work(user)
    ids = [server.call("work.echo")["id"] for _ in range(5)]
    server.stop()
    wait_until_deletable(user)
    # Once it has swept, the calls that follow are left for the next server to sweep.
    server = user.serve("--max-records", 2)
    wait_for(lambda: stored_ids(user) == ids[3:])
    ids = [server.call("work.echo")["id"] for _ in range(3)]
    server.stop()
    assert len(stored_ids(user)) == 5
    wait_until_deletable(user)

    source = f"""
        import os, time

        def main():
            while not os.path.exists({gate + ".open"!r}):
                time.sleep(0.02)
    """
    run = user.start("run", user.write("idle.py", source))
    wait_for(lambda: stored_ids(user) == ids[1:])
    gate.open()
    assert run.wait(60) == 0
