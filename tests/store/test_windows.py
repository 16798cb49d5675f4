"""The dashboard's reads: that they find what is there, and that their work is bounded."""

from dataclasses import replace
from random import Random

import pytest

from roost.api.dashboard import search
from roost.api.dashboard.search import Search, find_calls
from roost.model.calls import Failure
from roost.records.calls import Batch
from roost.records.entities import Job
from roost.store.sqlite.store import SqliteStore
from roost.store.windows import WindowFilter
from stores import call

pytestmark = pytest.mark.long

ALL = WindowFilter("default")
RECORDS = 60_000
ROWS = 100
# Far less than it takes to read the half of the records that share a key.
MAX_SQLITE_STEPS = 5000
MAX_POSTGRES_PAGES = 40


def varied_calls():
    rng = Random(0)
    for n in range(1, 400):
        status = rng.choice(["succeeded", "succeeded", "failed", "running"])
        # An error can hold the very bytes by which a node is looked for.
        failure = Failure("exception", rng.choice(["Größe", "node\xa1b"]), "KeyError")
        stored = call(
            n * 10**9, rng.choice(["app.f", "app.g", "wsk:p:é.main"]), status,
            namespace=rng.choice(["default", "default", "other"]), job=rng.choice([None, "j", "k"]),
            parent=rng.choice([None, 1, 2]), node=rng.choice([None, "a", "b"]),
            start=rng.choice(["warm", "cold"]), failure=failure if status == "failed" else None,
        )  # fmt: skip
        stored.record.created_at = n
        stored.record.finished_at = None if status == "running" else n + rng.choice([0.5, 0.95, 2])
        yield stored


def test_steps_of_a_search_find_each_match_once_and_in_order(store, monkeypatch):
    monkeypatch.setattr(search, "STEP_ROWS", 40)
    monkeypatch.setattr(search, "STEP_RECORDS", 12)
    calls = list(varied_calls())
    store.write(Batch(calls))

    def slow(record):
        return not record.finished_at or record.finished_at - record.created_at > 1

    def raised(record):
        return record.failure and record.failure.message == "Größe"

    cases = [
        (Search(ALL), lambda r: True),
        (Search(replace(ALL, function="app.g")), lambda r: r.function == "app.g"),
        (Search(replace(ALL, status="succeeded")), lambda r: r.status == "succeeded"),
        (Search(replace(ALL, status="running")), lambda r: r.status == "running"),
        (Search(replace(ALL, job="j")), lambda r: r.job == "j"),
        (Search(replace(ALL, job="j", parent=2)), lambda r: (r.job, r.parent) == ("j", 2)),
        (Search(replace(ALL, parent=1), "APP.F"), lambda r: (r.parent, r.function) == (1, "app.f")),
        (
            Search(replace(ALL, node="b", start="cold")),
            lambda r: (r.node, r.start) == ("b", "cold"),
        ),
        (Search(replace(ALL, min_s=1.0)), slow),
        (Search(ALL, "app."), lambda r: r.function.startswith("app.")),
        (Search(ALL, "É", "GRÖSSE"), lambda r: "é" in r.function and raised(r)),
    ]
    for asked, matches in cases:
        found, edge = store.run(find_calls(store.inner, asked, None, 7))
        while edge is not None:
            more, edge = store.run(find_calls(store.inner, asked, edge, 7))
            found += more
        records = [each.record for each in reversed(calls) if each.record.namespace == "default"]
        expected = [record.id for record in records if matches(record)]
        assert expected and [each.id for each in found] == expected, asked


def watch_work(store, monkeypatch):
    """Gives a list that gets each query with the share that it took of the work allowed."""
    inner, shares = store.inner, []
    browse = inner._browse

    async def counted(query, *values):
        steps = []
        inner._browser.set_progress_handler(lambda: steps.append(10), 10)
        rows = await browse(query, *values)
        shares.append((sum(steps) / MAX_SQLITE_STEPS, query))
        return rows

    async def explained(query, *values):
        ((plans,),) = await browse(f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) {query}", *values)
        pages = sum(plans[0]["Plan"][f"Shared {kind} Blocks"] for kind in ("Hit", "Read"))
        shares.append((pages / MAX_POSTGRES_PAGES, query))
        return await browse(query, *values)

    monkeypatch.setattr(inner, "_browse", counted if isinstance(inner, SqliteStore) else explained)
    return shares


def test_a_tenants_calls_do_not_bury_anothers_of_the_same_function(store):
    store.write(Batch([call(1), *(call(n, namespace="other") for n in range(2, 2 * ROWS))]))
    (found,) = store.call_window(replace(ALL, function="app.f"), None, ROWS, 50).calls
    assert found.id == 1


def test_no_read_scans_however_the_records_lie(store, monkeypatch):
    """What is asked for is common but old, which tempts a planner to walk back by id."""
    half = RECORDS // 2
    old = [call(n, "app.old", "failed", job="old", parent=1) for n in range(1, half)]
    new = [call(n, "app.new", job="new", parent=2) for n in range(half, RECORDS)]
    jobs = [Job("default", str(n), "app.new", "v1", float(n)) for n in range(RECORDS // 3)]
    store.write(Batch(old + new, jobs=jobs))
    keyed = [
        replace(ALL, function="app.old"), replace(ALL, status="failed"), replace(ALL, parent=1),
        replace(ALL, job="old", status="failed"),
    ]  # fmt: skip
    fruitless = [
        *(replace(which, node="nowhere") for which in [ALL, *keyed]), WindowFilter("other"),
        replace(ALL, function="app.none"), replace(ALL, status="queued"), replace(ALL, min_s=1e9),
        replace(ALL, job="old", status="succeeded"), replace(ALL, job="new", status="failed"),
    ]  # fmt: skip
    for with_statistics in (False, True):
        if with_statistics:
            store._scan("ANALYZE")
        with monkeypatch.context() as patch:
            shares = watch_work(store, patch)
            for before in (None, half // 2):
                for which in [ALL, *keyed]:
                    assert len(store.call_window(which, before, ROWS, 50).calls) == 50
                for which in fruitless:
                    assert store.call_window(which, before, ROWS, 50).calls == []
            assert store.called_functions(10) == ["app.new", "app.old"]
            assert [job.id for job in store.job_window("default", 5000.0, 2)] == ["4999", "4998"]
        assert 0 < max(shares)[0] <= 1, max(shares)
