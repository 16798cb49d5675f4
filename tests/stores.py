"""Records for the stores' tests, and a way to call a store without `await`."""

from roost.model.calls import LogChunk, Payload
from roost.records.calls import Record, StoredCall
from roost.store.filters import CallFilter
from roost.store.key import StoreKey

ARGUMENTS = Payload("json", 2, b"{}")
PLENTY = 10**12
KEY = StoreKey("made-up-key-of-every-store-in-the-tests", "the tests")


class Blocking:
    def __init__(self, store, run):
        self.inner, self.run = store, run

    def __getattr__(self, name):
        return lambda *values: self.run(getattr(self.inner, name)(*values))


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
    pages = store.call_pages(CallFilter("default", **which), limit)
    return [call_id for page in pages for call_id in ids(store.list_calls(page))]
