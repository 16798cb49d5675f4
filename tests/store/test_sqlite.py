"""What is SQLite's own: a full disk, and the plans of queries."""

import pytest

from roost.model.errors import Unavailable
from roost.model.limits import MB
from roost.records.calls import Batch
from roost.store.filters import CallFilter, LogFilter
from roost.store.sqlite.store import SqliteStore
from stores import Blocking, call, inline, listed


@pytest.fixture
def store(tmp_path, run):
    store = Blocking(SqliteStore(tmp_path / "roost.db"), run)
    yield store
    store.close()


def test_a_write_that_fails_writes_nothing(store):
    store.inner._db.execute("PRAGMA max_page_count = 50")
    with pytest.raises(Unavailable, match="full"):
        store.write(Batch([call(1), call(2, value=inline(MB))]))
    store.write(Batch([call(3)]))
    assert listed(store) == [3]


@pytest.mark.parametrize(
    ("query", "index"),
    [
        (lambda s: s.get_calls([1], MB), "PRIMARY KEY"),
        (lambda s: s.call_pages(CallFilter("default", "app.f"), 9), "calls_by_function"),
        (lambda s: s.call_pages(CallFilter("default", "app"), 9), "calls_by_function"),
        (lambda s: s.call_pages(CallFilter("default", status="failed"), 9), "calls_by_status"),
        (lambda s: s.call_pages(CallFilter("default", job="j"), 9), "calls_by_job"),
        (lambda s: s.call_pages(CallFilter("default", parent=1), 9), "calls_by_parent"),
        (lambda s: s.call_pages(CallFilter("default", before=1), 9), "PRIMARY KEY"),
        (lambda s: s.list_calls([1]), "PRIMARY KEY"),
        (lambda s: s.unfinished_calls(), "calls_by_status"),
        (lambda s: s.referenced_blobs(), "calls_with_blobs"),
        (lambda s: s.read_logs(LogFilter("default", call=1), 0, 9), "logs_by_call"),
        (lambda s: s.read_logs(LogFilter("default", function="a.f"), 0, 9), "logs_by_function"),
        (lambda s: s.read_logs(LogFilter("default", version="v1"), 5, 9), "PRIMARY KEY"),
    ],
)
def test_queries_use_their_indexes(store, query, index):
    statements = []
    for connection in (store.inner._db, store.inner._reader):
        connection.set_trace_callback(statements.append)
    query(store)
    plan = store.inner._db.execute(f"EXPLAIN QUERY PLAN {statements[0]}").fetchall()
    assert index in next(s[-1] for s in plan if s[-1].startswith(("SCAN", "SEARCH"))), plan
