"""Fills a store with copies of its latest records.

They span a day, with 1% failed, a job of 10 in every hundred, and the oldest tenth in one job.
"""

from pathlib import Path

from msgspec.structs import replace

from roost.model.calls import Failure, format_id
from roost.records.calls import Batch, StoredCall
from roost.records.entities import Job
from roost.store.filters import CallFilter
from roost.store.sqlite.store import SqliteStore

FUNCTIONS = 50
BATCH_RECORDS = 5000
DAY_S = 86_400


def copies(samples: list[StoredCall], numbers: range, total: int, end: float) -> Batch:
    calls, jobs = [], {}
    for n in numbers:
        job = "large" if n < total // 10 else f"small-{n // 100}" if n % 100 < 10 else None
        sample = samples[0 if job else n % FUNCTIONS]
        at, failed = end - DAY_S * (1 - n / total), n % 100 == 57
        record = replace(
            sample.record, id=int(at * 1e9), created_at=at, started_at=at, finished_at=at + 0.02,
            job=job, status="failed" if failed else "succeeded",
            failure=Failure("exception", str(n), "KeyError", "Traceback") if failed else None,
        )  # fmt: skip
        calls.append(StoredCall(record, None, None if failed else sample.value))
        if job is not None and (n == 0 or job != "large"):
            size = total // 10 if job == "large" else 10
            jobs[job] = Job("default", job, record.function, record.version, at, total=size)
    return Batch(calls, jobs=list(jobs.values()))


async def fill(home: Path, url: str | None, total: int) -> str:
    """Gives the id of one of the oldest calls."""
    if url is None:
        store = SqliteStore(home / "roost.db")
    else:
        from roost.store.postgres.store import open_postgres

        store = await open_postgres(url, alone=True)
    await store.take_over()
    pages = await store.call_pages(CallFilter("default"), FUNCTIONS)
    samples = await store.list_calls([call_id for page in pages for call_id in page])
    end = samples[-1].record.created_at - 1
    for first in range(0, total, BATCH_RECORDS):
        numbers = range(first, min(total, first + BATCH_RECORDS))
        await store.write(copies(samples, numbers, total, end))
    await store.close()
    return format_id(int((end - DAY_S) * 1e9))
