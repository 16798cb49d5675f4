"""What the store keeps, finds and prunes."""

from asyncio import run

import pytest

from roost.model.apps import Code, FunctionSpec, Version
from roost.model.calls import Failure, LogChunk, Payload, Timing
from roost.model.errors import Unavailable
from roost.model.limits import KB, MB
from roost.model.nodes import Candidate, Placement
from roost.model.usage import Usage
from roost.policy.nodes.profile import Profile
from roost.store.records import Batch, CallFilter, LogFilter, Record, StoredCall
from roost.store.sqlite import SqliteStore

ARGUMENTS = Payload("json", 2, b"{}")
PLENTY = 10**12


@pytest.fixture
def store(tmp_path):
    store = SqliteStore(tmp_path / "roost.db")
    yield store
    run(store.close())


def call(call_id, function="app.f", status="succeeded", value=None, namespace="default", **fields):
    if status not in ("queued", "running"):
        fields.setdefault("finished_at", 100.0)
    record = Record(call_id, namespace, function, "v1", 1.0, "json", status, **fields)
    return StoredCall(record, ARGUMENTS, value)


def inline(size_bytes):
    return Payload("bytes", size_bytes, bytes(size_bytes))


def chunk(chunk_id, call_id, function="app.f", version="v1"):
    return LogChunk(chunk_id, call_id, "default", function, version, "stdout", "é\0\n")


def ids(calls):
    return [each.record.id for each in calls]


def listed(store, limit=10_000, **which):
    return ids(run(store.list_calls(CallFilter("default", **which), limit)))


def test_everything_survives_closing(tmp_path):
    candidates = [Candidate("a", -0.5, {"disk": -0.5}, "fork"), Candidate("b", limit="cpu")]
    full = call(
        2**62, "app.größe", "failed", Payload("pickle", 3, b"\0\xff\0"), job="j", parent=1,
        failure=Failure("exception", "é", "ValueError", "trace"), timing=Timing(0.1, None, 0.3),
        earlier=(("a", "crash", "gone"),), usage=Usage(0.1, None, 0, 2**40, 5, ("net_bytes",)),
        placement=Placement("happiness", candidates, 1.0, 0.1, True),
    )  # fmt: skip
    full.view = b"[1]"
    profiles = {("default", "app.f"): Profile(3, 0.5, partial=("io_bytes",))}
    version = Version("default", Code("v1", "app", "0", ("app",)), 1.0, {"f": FunctionSpec("f")})
    store = SqliteStore(tmp_path / "roost.db", durable=True)
    assert run(store.last_id()) == 0
    run(store.write(Batch([full], [chunk(2**62 + 1, 2**62)], list(profiles.items()))))
    run(store.add_version(version))
    run(store.close())

    store = SqliteStore(tmp_path / "roost.db")
    full.arguments = None
    assert run(store.get_calls([2**62, 7], MB)) == [full]
    assert run(store.read_logs(LogFilter("default"), None, 9)) == [chunk(2**62 + 1, 2**62)]
    assert run(store.load_profiles()) == profiles
    assert run(store.load_versions()) == ([version], {"v1"})
    assert run(store.last_id()) == 2**62 + 1
    run(store.close())


def test_unfinished_calls_come_oldest_first_with_their_arguments(store):
    calls = [call(1, status="running"), call(2, status="queued"), call(3, status="running")]
    run(store.write(Batch([*calls, call(4, status="failed")])))
    assert run(store.unfinished_calls()) == calls
    run(store.write(Batch([call(1)])))
    assert run(store.unfinished_calls()) == calls[1:]


def test_a_write_that_fails_writes_nothing(store):
    store._db.execute("PRAGMA max_page_count = 50")
    with pytest.raises(Unavailable, match="full"):
        run(store.write(Batch([call(1), call(2, value=inline(MB))])))
    run(store.write(Batch([call(3)])))
    assert listed(store) == [3]


def test_an_ephemeral_version_is_never_current(store):
    for name, ephemeral in (("v1", False), ("v2", False), ("v3", True)):
        code = Code(name, "app", "0", ())
        run(store.add_version(Version("default", code, 1.0, ephemeral=ephemeral)))
    run(store.write(Batch([call(1)])))
    assert run(store.versions_with_calls()) == {"v1"}
    run(store.delete_versions(["v1"]))
    versions, current = run(store.load_versions())
    assert ([each.id for each in versions], current) == (["v2", "v3"], {"v2"})


def test_listings_filter_and_page(store):
    calls = [call(1, job="j"), call(2, "app.g", "failed", parent=1), call(3, "app2.f")]
    run(store.write(Batch([*calls, call(4, "app-x.f"), call(5, namespace="other")])))
    assert listed(store) == [4, 3, 2, 1]
    assert listed(store, 2, before=4) == [3, 2]
    assert listed(store, function="app") == [2, 1]
    assert listed(store, function="app.f") == listed(store, job="j") == [1]
    assert listed(store, status="failed") == listed(store, parent=1) == [2]
    assert listed(store, status="succeeded") == [4, 3, 1]
    assert listed(store, function="%") == listed(store, job="' OR ''='") == []


def test_reads_of_large_values_are_bounded(store):
    run(store.write(Batch([call(n, value=inline(n * 3 * KB)) for n in (1, 2, 3)])))
    assert ids(run(store.get_calls([3, 2, 1], 5 * KB))) == [1, 2]
    assert ids(run(store.get_calls([3], 1))) == [3]
    values = [each.value for each in run(store.list_calls(CallFilter("default"), 9))]
    assert values == [None, None, inline(3 * KB)]


def test_logs_are_read_from_the_end_or_after_a_cursor(store):
    chunks = [chunk(10, 1), chunk(11, 2, "app.g"), chunk(12, 1), chunk(13, 3, "web.f", "v2")]
    run(store.write(Batch([], chunks)))

    def read(after=None, limit=9, **which):
        found = run(store.read_logs(LogFilter("default", **which), after, limit))
        return [each.id for each in found]

    assert (read(limit=2), read(0, limit=2), read(13)) == ([12, 13], [10, 11], [])
    assert read(call=1) == read(function="app.f") == [10, 12]
    assert read(function="app") == read(version="v1") == [10, 11, 12]


def test_pruning_by_age_goes_by_the_end_of_a_call_and_takes_its_logs(store):
    calls = [call(1, status="running"), call(2, finished_at=10.0), call(3, finished_at=90.0)]
    run(store.write(Batch(calls, [chunk(10 + n, n) for n in (1, 2, 3)])))
    run(store.prune(50.0, PLENTY, PLENTY))
    assert listed(store) == [3, 1]
    assert [each.call for each in run(store.read_logs(LogFilter("default"), 0, 9))] == [1, 3]


def test_pruning_by_count_keeps_the_newest_and_the_unfinished(store):
    run(store.write(Batch([call(1, status="queued"), *map(call, range(2, 1301))])))
    run(store.prune(0.0, 3, PLENTY))
    assert listed(store) == [1300, 1299, 1298, 1]


def test_pruning_by_size_counts_rows_and_blobs(store):
    blobs = [call(n, value=Payload("bytes", 10 * MB, b"", f"blob{n}")) for n in (1, 2, 3)]
    run(store.write(Batch([*blobs, *(call(n, value=inline(MB)) for n in range(4, 9))])))
    run(store.prune(0.0, PLENTY, 16 * MB))
    assert run(store.referenced_blobs()) == {"blob3"}
    run(store.prune(0.0, PLENTY, 5 * MB // 2))
    assert (listed(store), run(store.referenced_blobs())) == ([8, 7], set())


@pytest.mark.parametrize(
    ("query", "index"),
    [
        (lambda s: s.get_calls([1], MB), "PRIMARY KEY"),
        (lambda s: s.list_calls(CallFilter("default", "app.f"), 9), "calls_by_function"),
        (lambda s: s.list_calls(CallFilter("default", "app"), 9), "calls_by_function"),
        (lambda s: s.list_calls(CallFilter("default", status="failed"), 9), "calls_by_status"),
        (lambda s: s.list_calls(CallFilter("default", job="j"), 9), "calls_by_job"),
        (lambda s: s.list_calls(CallFilter("default", parent=1), 9), "calls_by_parent"),
        (lambda s: s.list_calls(CallFilter("default", before=1), 9), "PRIMARY KEY"),
        (lambda s: s.unfinished_calls(), "calls_by_status"),
        (lambda s: s.referenced_blobs(), "calls_with_blobs"),
        (lambda s: s.read_logs(LogFilter("default", call=1), 0, 9), "logs_by_call"),
        (lambda s: s.read_logs(LogFilter("default", function="a.f"), 0, 9), "logs_by_function"),
        (lambda s: s.read_logs(LogFilter("default", version="v1"), 5, 9), "PRIMARY KEY"),
    ],
)
def test_queries_use_their_indexes(store, query, index):
    statements = []
    for connection in (store._db, store._reader):
        connection.set_trace_callback(statements.append)
    run(query(store))
    plan = store._db.execute(f"EXPLAIN QUERY PLAN {statements[0]}").fetchall()
    assert index in plan[0][-1], plan
