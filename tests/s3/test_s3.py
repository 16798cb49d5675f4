"""`roost serve --blobs s3://…`, against a real S3 server in a network with only loopback."""

import hashlib
import re
import shutil
import signal
import sys
from contextlib import closing
from pathlib import Path

import pytest

from cluster.machines import Machines, leads, wait_until_ready
from daemons import free_port
from harness import User, wait_for
from runtime.support import MB
from s3.app import deploy, digest, make, result, trouble, value
from s3.rig import HASTY, KEY_ID, READER_ID, SECRET

pytestmark = pytest.mark.long


@pytest.fixture
def user(place, tmp_path):
    with closing(place.equip(User(tmp_path))) as user:
        yield user


@pytest.fixture
def other_user(place, tmp_path):
    (tmp_path / "other").mkdir()
    with closing(place.equip(User(tmp_path / "other"))) as user:
        yield user


def serve(user, url, *flags):
    return user.serve("--blobs", url, *flags, command=HASTY)


def refusal(user, *flags, **variables):
    process = user.start("serve", "--port", 0, *flags, command=HASTY, env=variables)
    _, said = process.communicate(timeout=60)
    assert process.returncode and "Traceback" not in said, said
    assert SECRET not in said and KEY_ID not in said
    return said.splitlines()[-1]


def lose_blobs(server):
    assert server.stop() == 0
    shutil.rmtree(server.user.home / "blobs")


def test_a_start_that_fails_names_the_cause(user, place):
    flags = ("--blobs", place.url)
    assert "no such bucket" in refusal(user, "--blobs", "s3://absent/prefix")
    assert "not know AWS_ACCESS_KEY_ID" in refusal(user, *flags, AWS_ACCESS_KEY_ID="UNKNOWN")
    assert "AWS_SECRET_ACCESS_KEY is wrong" in refusal(user, *flags, AWS_SECRET_ACCESS_KEY="wrong")
    assert re.search("cannot write to.*denied", refusal(user, *flags, AWS_ACCESS_KEY_ID=READER_ID))
    assert "AWS_REGION must be like" in refusal(user, *flags, AWS_REGION="a\nb")
    closed = f"http://127.0.0.1:{free_port()}"
    said = refusal(user, *flags, AWS_ENDPOINT_URL=closed)
    assert f"{closed}: it is unreachable: connection refused" in said
    hide = "import sys; sys.modules['obstore'] = None; from roost.cli.main import main; main()"
    said = user.roost("serve", *flags, command=[sys.executable, "-c", hide], status=2).stderr
    assert "cluster extra" in said
    assert place.paths() == set()


def test_code_arguments_and_results_survive_the_loss_of_the_folder(user, place):
    server = deploy(user.serve("--blobs", place.url))
    made = make(server, "a")
    seen = str(server.call("app.variables")["result"])
    for task in Path(f"/proc/{server.process.pid}/task").iterdir():
        for child in (task / "children").read_text().split():
            seen += "".join(Path("/proc", child, f).read_text() for f in ("environ", "cmdline"))
    before = place.paths()
    unkept = server.spawn("app.unkept", text="u" * MB)
    assert result(server, unkept) == value("u")
    assert server.stop() == 0
    assert place.paths() == before
    seen += server.log.read_text()
    assert SECRET not in seen and KEY_ID not in seen

    server = serve(user, place.url, "--nodes", 0)
    queued = server.spawn("app.size", text="x" * MB)
    lose_blobs(server)
    server = serve(user, place.url)
    assert result(server, made) == value("a")
    assert server.final(queued)["result"] == MB


def test_a_large_blob_moves_in_parts_with_flat_memory(user, place):
    size_mb = 80
    with (file := user.folder / "large").open("wb") as opened:
        for number in range(size_mb):
            opened.seek(number * MB)
            opened.write(b"%d" % number)
    # Small parts, so that a blob of many need not be huge.
    grown = user.python(f"""
        import asyncio, os, resource
        from pathlib import Path
        from roost.model import s3_address as address
        from roost.store.blobs.s3 import bucket, objects, watch
        bucket.PART_BYTES = objects.PART_BYTES = 5 * 2**20
        bucket.PARTS_AT_ONCE = objects.PARTS_AT_ONCE = 2

        async def main():
            keys = address.take_keys(os.environ)
            place = bucket.Bucket(address.parse_address({place.url!r}), keys)
            await place.check()
            before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            remote = objects.S3Objects(place, "folder", watch.Watch(None))
            await remote.put("large", Path("large"))
            await remote.get("large", Path("fetched"))
            print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) // 1024)

        asyncio.run(main())
    """)
    assert int(grown.stdout) < 0.75 * size_mb
    with file.open("rb") as sent, (user.folder / "fetched").open("rb") as fetched:
        assert len({hashlib.file_digest(each, "sha256").digest() for each in (sent, fetched)}) == 1
    # S3 ends the tag of an object that came in parts with their number.
    assert "-" in place.client.head("folder/large")["e_tag"]


def test_an_outage_shows_and_loses_nothing(user, place):
    server = deploy(serve(user, place.url))
    causes = {"cut": "broke off|unreachable", "erring": "SlowDown", "hung": "not answer in time"}
    for letter, (state, cause) in zip("abc", causes.items(), strict=True):
        place.way.state = state
        waiting = server.spawn("app.make", letter=letter)
        # The first request to fail may be a HEAD, whose reply has no body to name the cause.
        assert wait_for(lambda cause=cause: re.search(cause, trouble(server) or ""))
        refused = server.request("POST", "/v1/functions/app.size/calls", {"text": letter * MB})
        assert (refused.status, refused.headers["Retry-After"]) == (503, "1")
        assert server.call("app.size", text="small")["result"] == 5
        assert server.request("GET", "/healthz?background=0").status == 200
        wait_for(lambda: server.causes() == {"blobs"})
        assert not server.get(f"/v1/calls/{waiting}")["finished_at"]
        place.way.state = "open"
        assert result(server, waiting) == value(letter) and place.has(digest(letter))
        wait_for(lambda: not trouble(server))
    assert server.log.read_text().count("blobs_recovered") >= len(causes)

    # A stop does not wait for S3, and the next start makes up for it.
    place.way.state = "cut"
    last = server.spawn("app.make", letter="d")
    wait_for((user.home / "blobs" / digest("d")).exists)
    server.process.send_signal(signal.SIGINT)
    assert server.stop() == 0
    place.way.state = "open"
    assert result(serve(user, place.url), last) == value("d")
    wait_for(lambda: place.has(digest("d")))


def test_only_this_stores_blobs_are_deleted(user, other_user, place):
    other = deploy(serve(other_user, place.url))
    kept = make(other, "a")
    place.client.put(digest("b"), b"a stranger's")
    before = place.paths()
    server = deploy(serve(user, place.url, "--retention-days", 0.00001))
    (folder,) = {path.partition("/")[0] for path in place.paths() - before}
    place.client.put(f"{folder}/notes.txt", b"a stranger's")
    # Kept until they are read.
    calls = [make(server, letter) for letter in "ab"]
    own = {f"{folder}/{digest(letter)}" for letter in "ab"}
    assert own <= place.paths()
    for call_id in calls:
        server.request("GET", f"/v1/calls/{call_id}/result")
    wait_for(lambda: not own & place.paths())
    assert before | {f"{folder}/notes.txt"} <= place.paths()
    assert result(other, kept) == value("a")


def test_a_copy_of_a_store_leaves_the_originals_blobs_alone(user, other_user, place):
    server = deploy(serve(user, place.url))
    old = make(server, "a")
    lose_blobs(server)
    shutil.copytree(user.home, other_user.home)
    server = serve(user, place.url)
    make(server, "b")
    (mark,) = (path for path in place.paths() if path.endswith("/owner"))
    before = place.paths()

    copy = serve(other_user, place.url)
    assert result(copy, old) == value("a")
    (folder,) = {path.partition("/")[0] for path in place.paths() - before}
    place.client.put(unused := f"{folder}/{digest('c')}", b"")
    # Without its mark the folder is listed anew, and this shows that the copy has swept.
    place.client.delete(f"{folder}/owner")
    wait_for(lambda: unused not in place.paths())
    assert before <= place.paths() and not trouble(server)

    # As a copy does that is too fresh to tell from the original.
    place.client.put(mark, b"another's")
    assert "a copy of this store" in wait_for(lambda: trouble(server))
    assert bytes(place.client.get(mark).bytes()) == b"disputed"


def test_blobs_follow_a_change_of_place_or_the_start_is_refused(user, place):
    server = deploy(user.serve())
    made = make(server, "a")
    assert server.stop() == 0
    lose_blobs(serve(user, f"{place.url}/first"))
    lose_blobs(serve(user, f"{place.url}/second"))
    said = refusal(user)
    assert f"{place.url}/second/" in said and "2 of the blobs" in said

    server = serve(user, f"{place.url}/second")
    assert result(server, made) == value("a")
    lose_blobs(server)
    place.client.delete([path for path in place.paths() if path.startswith("second/")])
    assert "--accept-lost-blobs" in refusal(user, "--blobs", f"{place.url}/second")
    (code,) = (p for p in place.paths() if not p.endswith(("owner", digest("a"))))
    (user.home / "blobs" / Path(code).name).write_bytes(place.client.get(code).bytes())
    server = user.serve("--accept-lost-blobs")
    assert "blobs_lost" in server.log.read_text()
    assert server.call("app.size", text="abc")["result"] == 3


def test_a_cluster_moves_from_nats_and_outlasts_s3_and_its_leader(
    nats, postgres, place, gate, tmp_path
):
    flags = ("--bus", nats.url, "--store", postgres.new_database())
    with closing(Machines(tmp_path, *flags)) as machines:
        for name in ("first", "second", "third"):
            place.equip(machines.user(name))
        port = free_port()
        first = machines.serve("first", "--port", port)
        machines.join(first, "node", command=HASTY)
        wait_until_ready(first, "node")
        old = make(deploy(first), "a")
        lose_blobs(first)

        first = machines.serve("first", "--port", port, "--blobs", place.url, command=HASTY)
        assert place.has(digest("a"))
        second = machines.serve("second", "--blobs", place.url, command=HASTY)
        assert f"blobs are in {place.url};" in refusal(machines.user("third"), *flags)
        wait_until_ready(first, "node")

        # For longer than a controller holds the node's request.
        place.way.state = "slow"
        slow = first.spawn("app.make", letter="b")
        stored = first.user.home / "blobs" / digest("b")
        wait_for(stored.exists)
        sent = stored.stat().st_ino
        wait_for(lambda: stored.stat().st_ino != sent)
        assert not first.get(f"/v1/calls/{slow}")["finished_at"] and not trouble(first)
        place.way.state = "open"
        assert result(first, slow) == value("b")

        waiting = first.spawn("app.make", letter="c", gate=gate)
        gate.reached()
        place.way.state = "cut"
        assert first.stop() == 0
        wait_for(lambda: leads(second))
        gate.open()
        assert "S3" in wait_for(lambda: trouble(second))
        wait_for((stored := second.user.home / "blobs" / digest("c")).exists)
        sent = stored.stat().st_ino
        wait_for(lambda: stored.stat().st_ino != sent)
        assert second.request("GET", f"/v1/calls/{old}/result").status == 503
        place.way.state = "open"
        for call_id, letter in ((waiting, "c"), (slow, "b"), (old, "a")):
            assert result(second, call_id) == value(letter)
        wait_for(lambda: not trouble(second))
