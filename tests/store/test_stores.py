"""What a store keeps, finds and prunes, in SQLite and in PostgreSQL alike."""

import asyncio
import time

import pytest

from roost.model.apps import Code, FunctionSpec, Version
from roost.model.calls import EarlierAttempt, Failure, LogChunk, Payload, Timing
from roost.model.limits import KB, MB
from roost.model.nodes import Candidate, Placement
from roost.model.usage import Usage
from roost.policy.nodes.profile import Profile
from roost.records.calls import Batch, Hold
from roost.records.entities import Identity, Job, Secret, Ticket
from roost.store.filters import ActivationFilter, CallFilter, LogFilter
from roost.store.pruning import Pruning
from roost.store.windows import WindowFilter
from stores import PLENTY, call, chunk, ids, inline, listed


def test_everything_survives_closing(open_store):
    candidates = [Candidate("a", -0.5, {"disk": -0.5}, "fork"), Candidate("b", limit="cpu")]
    full = call(
        2**62, "app.größe", "failed", Payload("pickle", 3, b"\0\xff\0"), job="j", parent=1,
        failure=Failure("exception", "é", "ValueError", "trace"), timing=Timing(0.1, None, 0.3),
        earlier=(EarlierAttempt("a", "crash", "gone"),),
        usage=Usage(0.1, None, 0, 2**40, 5, ("net_bytes",)),
        placement=Placement("happiness", candidates, 1.0, 0.1, True),
    )  # fmt: skip
    full.view = b"[1]"
    profiles = {("default", "app.f"): Profile(3, 0.5, partial=("io_bytes",))}
    version = Version("default", Code("v1", "app", "0", ("app",)), 1.0, {"f": FunctionSpec("f")})
    store = open_store()
    assert store.last_id() == 0
    store.write(Batch([full], [chunk(2**62 + 1, 2**62)], list(profiles.items())))
    store.add_version(version)
    store.close()

    store = open_store()
    full.arguments = None
    assert store.get_calls([2**62, 7], MB) == [full]
    assert store.read_logs(LogFilter("default"), None, 9) == [chunk(2**62 + 1, 2**62)]
    assert store.load_profiles() == profiles
    assert store.load_versions() == ([version], {"v1"})
    assert store.last_id() == 2**62 + 1
    store.close()


def test_unfinished_calls_come_oldest_first_with_their_arguments(store):
    calls = [call(1, status="running"), call(2, status="queued"), call(3, status="running")]
    store.write(Batch([*calls, call(4, status="failed")]))
    assert store.unfinished_calls() == calls
    store.write(Batch([call(1)]))
    assert store.unfinished_calls() == calls[1:]


def test_an_ephemeral_version_is_never_current(store):
    for name, ephemeral in (("v1", False), ("v2", False), ("v3", True)):
        code = Code(name, "app", "0", ())
        store.add_version(Version("default", code, 1.0, ephemeral=ephemeral))
    store.write(Batch([call(1)]))
    assert store.versions_with_calls() == {"v1"}
    store.delete_versions(["v1"])
    versions, current = store.load_versions()
    assert ([each.id for each in versions], current) == (["v2", "v3"], {"v2"})


def test_listings_filter_and_page(store):
    calls = [call(1, job="j"), call(2, "app.g", "failed", parent=1), call(3, "app2.f")]
    store.write(Batch([*calls, call(4, "app-x.f"), call(5, namespace="other")]))
    assert listed(store) == [4, 3, 2, 1]
    assert listed(store, 2, before=4) == [3, 2]
    assert listed(store, function="app") == [2, 1]
    assert listed(store, function="app.f") == listed(store, job="j") == [1]
    assert listed(store, status="failed") == listed(store, parent=1) == [2]
    assert listed(store, status="succeeded") == [4, 3, 1]
    assert listed(store, function="%") == listed(store, job="' OR ''='") == []


def test_reads_of_large_values_are_bounded(store):
    store.write(Batch([call(n, value=inline(n * 3 * KB)) for n in (1, 2, 3)]))
    assert ids(store.get_calls([3, 2, 1], 5 * KB)) == [1, 2]
    assert ids(store.get_calls([3], 1)) == [3]
    values = [each.value for each in store.list_calls(listed(store))]
    assert values == [None, None, inline(3 * KB)]


def test_logs_are_read_from_the_end_or_after_a_cursor(store):
    chunks = [chunk(10, 1), chunk(11, 2, "app.g"), chunk(12, 1), chunk(13, 3, "web.f", "v2")]
    store.write(Batch([], chunks))

    def read(after=None, limit=9, **which):
        found = store.read_logs(LogFilter("default", **which), after, limit)
        return [each.id for each in found]

    assert (read(limit=2), read(0, limit=2), read(13)) == ([12, 13], [10, 11], [])
    assert read(call=1) == read(function="app.f") == [10, 12]
    assert read(function="app") == read(version="v1") == [10, 11, 12]


def test_pruning_by_age_goes_by_the_end_of_a_call_and_takes_its_logs(store):
    calls = [call(1, status="running"), call(2, finished_at=10.0), call(3, finished_at=90.0)]
    store.write(Batch(calls, [chunk(10 + n, n) for n in (1, 2, 3)]))
    store.prune(Pruning(50.0, PLENTY, PLENTY))
    assert listed(store) == [3, 1]
    assert [each.call for each in store.read_logs(LogFilter("default"), 0, 9)] == [1, 3]


def test_pruning_goes_on_while_ids_are_ahead_of_the_clock(store):
    ahead = 2**62
    store.write(Batch([call(ahead + n, finished_at=10.0 * n) for n in (1, 2, 3)]))
    store.prune(Pruning(15.0, PLENTY, PLENTY))
    assert listed(store) == [ahead + 3, ahead + 2]
    store.prune(Pruning(0.0, 1, PLENTY))
    assert listed(store) == [ahead + 3]


def test_pruning_the_oldest_reads_only_the_ids_from_before_the_cutoff(store):
    second = 10**9
    calls = [call(10 * second, finished_at=11.0), call(20 * second, finished_at=90.0)]
    store.write(Batch([*calls, call(60 * second, finished_at=12.0)]))
    store.prune_oldest(Pruning(50.0, 0, 0))
    assert listed(store) == [60 * second, 20 * second]


def test_pruning_by_count_keeps_the_newest_and_the_unfinished(store):
    store.write(Batch([call(1, status="queued"), *map(call, range(2, 1301))]))
    store.prune(Pruning(0.0, 3, PLENTY))
    assert listed(store) == [1300, 1299, 1298, 1]


def test_pruning_by_size_counts_rows_and_blobs(store):
    blobs = [call(n, value=Payload("bytes", 10 * MB, b"", f"blob{n}")) for n in (1, 2, 3)]
    store.write(Batch([*blobs, *(call(n, value=inline(MB)) for n in range(4, 9))]))
    store.prune(Pruning(0.0, PLENTY, 16 * MB))
    assert store.referenced_blobs() == {"blob3"}
    store.prune(Pruning(0.0, PLENTY, 5 * MB // 2))
    assert (listed(store), store.referenced_blobs()) == ([8, 7], set())


def blob(name, size_mb=10):
    return Payload("bytes", size_mb * MB, b"", name)


def test_a_blob_counts_once_however_many_calls_have_it(store):
    calls = [call(n, value=blob("result", 1)) for n in range(1, 26)]
    for each in calls:
        each.arguments = blob("shared")
    store.write(Batch(calls))
    assert store.prune(Pruning(0.0, PLENTY, 12 * MB)).tenants["default"].total_bytes // MB == 11
    assert len(listed(store)) == 25


def test_the_record_that_ended_last_goes_last(store):
    store.write(Batch([call(n, finished_at=100.0 - n, value=blob(str(n))) for n in range(1, 5)]))
    store.prune(Pruning(0.0, 3, PLENTY))
    assert listed(store) == [3, 2, 1]
    store.prune(Pruning(0.0, PLENTY, 15 * MB))
    assert listed(store) == [1]


def test_a_hold_lasts_until_its_time_or_its_reading_and_while_its_job_or_parent_is_in_use(store):
    later = time.time() + 1000
    holds = [
        Hold(1, None, False), Hold(2, later, False), Hold(3, later, True), Hold(4, later, True),
        Hold(5, 1.0, False), Hold(6, 1.0, True), Hold(7, 1.0, True),
    ]  # fmt: skip
    calls = [*map(call, (1, 2, 3, 4, 5, 8)), call(6, job="j"), call(7, parent=99)]
    store.write(Batch(calls, holds=holds))
    store.note_read([1, 2, 3])
    store.prune(Pruning(0.0, 0, 0, unfinished={99}, jobs_in_use={"j"}))
    assert listed(store) == [7, 6, 4, 2, 1]
    store.prune(Pruning(200.0, PLENTY, PLENTY, jobs_in_use={"j"}))
    assert listed(store) == [6]


def test_a_full_store_drops_only_the_arguments_that_no_retry_needs(store):
    calls = [call(1, value=blob("result")), call(2, status="failed")]
    calls[0].arguments, calls[1].arguments = blob("spare"), blob("input")
    store.write(Batch(calls, holds=[Hold(n, None, False) for n in (1, 2)]))
    for _ in range(2):
        assert (
            store.prune(Pruning(0.0, PLENTY, MB)).tenants["default"].needed.size_bytes // MB == 20
        )
    assert (listed(store), store.referenced_blobs()) == ([2, 1], {"result", "input"})


@pytest.mark.parametrize("limits", [(8, PLENTY), (PLENTY, 81 * MB)], ids=["records", "bytes"])
def test_tenants_share_each_limit_by_weight_and_lend_what_they_do_not_use(store, limits):
    names = ["quiet"] * 2 + ["default"] * 9 + ["heavy"] * 9
    store.write(Batch([call(n, namespace=t, value=blob(str(n))) for n, t in enumerate(names, 1)]))
    store.prune(Pruning(0.0, *limits, weights={"heavy": 2.0, "quiet": 2.0}))
    left = {name: sum(map(len, store.call_pages(CallFilter(name), 99))) for name in names}
    assert left == {"quiet": 2, "default": 2, "heavy": 4}


def test_the_first_identity_stays_and_epochs_rise(store):
    first = Identity("a", "secret", "token")
    assert store.identity(first) == store.identity(Identity("b", "", "")) == first
    assert store.take_over() < store.take_over()


def test_a_write_takes_its_records_as_they_are_when_it_begins(store, run):
    live = call(1, status="queued")

    async def change_meanwhile():
        writing = asyncio.create_task(store.inner.write(Batch([live])))
        await asyncio.sleep(0)
        live.record.status = "running"
        await writing

    run(change_meanwhile())
    assert store.get_calls([1], MB)[0].record.status == "queued"


def test_a_write_can_be_repeated_and_the_last_of_twins_wins(store):
    batch = Batch([call(1, status="queued"), call(1)], [chunk(2, 1)])
    for each in (batch, batch, Batch()):
        store.write(each)
    assert listed(store, status="succeeded") == [1]
    assert store.read_logs(LogFilter("default"), 0, 9) == [chunk(2, 1)]
    assert store.get_calls([], MB) == []


def test_calls_are_found_by_their_idempotency_key(store):
    keyed = [call(n, value=inline(1), idempotency_key="k") for n in (2, 1)]
    others = [call(3, "app.g", idempotency_key="k"), call(4, namespace="x", idempotency_key="k")]
    store.write(Batch([*keyed, *others, call(5, idempotency_key="K"), call(6)]))
    found = store.find_calls("default", "app.f", "k")
    assert [(each.record.id, each.value) for each in found] == [(1, inline(1)), (2, inline(1))]


def test_entities_come_in_the_order_of_their_last_writes(store):
    c, a, b = (Secret("default", name, "value", 1.0) for name in "cab")
    store.write(Batch(entities=[c, a, Ticket("a", "", 1.0, 2.0), b]))
    assert store.load_entities(Secret) == [c, a, b]
    store.write(Batch(entities=[c := Secret("default", "c", "new", 2.0)], scrub=True))
    store.delete_entity(a)
    assert store.load_entities(Secret) == [b, c]
    assert len(store.load_entities(Ticket)) == 1


def test_versions_keep_their_order_through_a_rollback(store):
    for name in ("b", "a", "b"):
        store.add_version(Version("default", Code(name, "app", "0", ()), 1.0))
    versions, current = store.load_versions()
    assert ([each.id for each in versions], current) == (["b", "a"], {"b"})
    store.delete_app("default", "app")
    assert store.load_versions() == (versions, set())


def test_jobs_are_counted_and_go_with_their_last_call(store):
    old, new = (Job("default", name, "app.f", "v1", at) for name, at in (("j", 1.0), ("k", 4e9)))
    calls = [call(1, job="j"), call(2, status="failed", job="j"), call(3, job="j")]
    store.write(Batch(calls, jobs=[old, new]))
    store.prune(Pruning(0.0, PLENTY, PLENTY))
    assert (store.get_job("default", "j"), store.get_job("other", "j")) == (old, None)
    assert store.job_window("default", PLENTY, 9) == [new, old]
    assert store.count_calls(old) == {"succeeded": 2, "failed": 1}
    store.prune(Pruning(0.0, 1, PLENTY))
    assert store.count_calls(old) == {"succeeded": 2, "failed": 1}
    store.prune(Pruning(0.0, 0, PLENTY))
    assert store.job_window("default", PLENTY, 9) == [new]


def test_any_text_is_kept_and_matched_exactly(store):
    odd = "a\0\\x00'?%é😀"
    job, secret = Job(odd, odd, odd, odd, 1.0), Secret(odd, odd, odd, 1.0)
    stored = call(1, f"{odd}.f", namespace=odd, job=odd, idempotency_key=odd)
    logged = LogChunk(2, 1, odd, f"{odd}.f", odd, "stderr", odd)
    store.write(Batch([stored], [logged], [((odd, odd), Profile())], [job], [secret]))
    assert [*store.call_pages(CallFilter(odd, odd, job=odd), 9)[0]] == [1]
    assert ids(store.find_calls(odd, f"{odd}.f", odd)) == [1]
    assert store.call_pages(CallFilter("a"), 9) == listed(store, function="\0") == []
    assert store.read_logs(LogFilter(odd, 1, odd, odd), None, 9) == [logged]
    assert (store.get_job(odd, odd), store.load_entities(Secret)) == (job, [secret])
    assert list(store.load_profiles()) == [(odd, odd)]
    store.delete_profile(odd, odd)
    assert store.load_profiles() == {}


def test_a_read_of_logs_is_bounded(store):
    store.write(Batch([], [chunk(n, 1)._replace(text="x" * 3 * MB) for n in (1, 2, 3)]))
    for after, expected in ((0, [1, 2]), (None, [2, 3])):
        assert [each.id for each in store.read_logs(LogFilter("default"), after, 9)] == expected


def test_pruning_by_size_stops_once_enough_has_gone(store):
    store.write(Batch([call(n, value=inline(4 * KB)) for n in range(1, 2001)]))
    for _ in range(2):
        store.prune(Pruning(0.0, PLENTY, 2 * MB))
        assert 400 < len(listed(store)) < 512


def test_large_errors_are_read_a_page_at_a_time(store):
    failure = Failure("exception", "x" * 60_000 + " the end", "ValueError", "y" * 60_000)
    calls = [call(n, "wsk:a.main", "failed", failure=failure) for n in range(1, 21)]
    store.write(Batch([*calls, call(21, "wsk:a.main")]))
    newest_first = list(range(21, 0, -1))
    assert [len(page) for page in store.call_pages(CallFilter("default"), 99)] == [5, 4, 4, 4, 4]
    assert listed(store) == newest_first
    assert ids(store.get_calls(newest_first, 300 * KB)) == [1, 2, 3]
    activations = store.list_activations(ActivationFilter("default"), 0, 99)
    summaries = store.call_window(WindowFilter("default", words=("the", "end")), None, 99, 99).calls
    assert [each.id for each in activations] == newest_first
    assert [each.id for each in summaries] == newest_first[1:]
    assert {len(each.failure.message) for each in activations[1:] + summaries} == {1000}


def test_delayed_calls_wait_apart_until_they_are_written_as_due(store):
    def delayed(call_id, due_at, **fields):
        return call(call_id, status="queued", due_at=due_at, delayed_options={}, **fields)

    late, early = delayed(1, 30.0, idempotency_key="k"), delayed(2, 20.0)
    late.arguments = Payload("json", MB, b"", "digest")
    with_reference = delayed(3, 10.0)
    with_reference.arguments = with_reference.arguments._replace(refs=(1,))
    for _ in range(2):
        store.write(Batch([late, early, with_reference]))
    waiting, key = store.inner.delayed, ("default", "app.f")
    assert store.unfinished_calls() == [with_reference]
    assert store.run(waiting.due(key, 25.0, 0, 9)) == [early]
    assert store.run(waiting.next_due_at(key, 25.0)) == 30.0
    assert listed(store) == listed(store, function="app", status="queued") == [3, 2, 1]
    assert ids(store.find_calls(*key, "k")) == ids(store.get_calls([1], MB)) == [1]
    census = store.prune(Pruning(time.time(), 0, 1))
    assert MB < census.tenants["default"].needed.delayed_bytes < MB + 4 * KB
    assert store.referenced_blobs() == {"digest"}

    store.write(Batch([call(2, due_at=20.0), delayed(3, 10.0)]))
    assert store.unfinished_calls() == []
    assert store.run(waiting.counts()) == [(*key, "v1", 2)]
    assert store.versions_that_may_run() == {"v1"}
    for call_id in (1, 3):
        store.write(Batch([call(call_id, status="cancelled", due_at=1.0, delayed_options={})]))
    assert store.run(waiting.counts()) == []
