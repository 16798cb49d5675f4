"""A server whose store holds many delayed calls, beside one whose store holds none.

    python benchmarks/delays.py [--calls 1000000]

Both run at once and take turns. At the end all the calls fall due together.
"""

import argparse
import asyncio
import http.client
import json
import sqlite3
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from rig import Roost, compare, describe_machine, roost_server
from roost.records.calls import Batch, StoredCall
from roost.store.pruning import Pruning
from roost.store.sqlite.store import SqliteStore

BATCH_CALLS = 10_000
WARM_CALLS = 300
DUE_FOR_S = 5.0
CALLS_PATH = "/v1/functions/bench.echo/calls"


def request(server: Roost, method: str, path: str, times: int = 1, **headers: str) -> Any:
    headers |= server.headers | {"Content-Type": "application/json"}
    with closing(http.client.HTTPConnection(server.url.removeprefix("http://"))) as connection:
        for _ in range(times):
            connection.request(method, path, b"{}" if method == "POST" else None, headers)
            reply = connection.getresponse()
            body = reply.read()
            assert reply.status < 300, body
    return json.loads(body)


def resident_mb(server: Roost) -> float:
    return int(Path(f"/proc/{server.pid}/statm").read_text().split()[1]) / 256


async def fill(home: Path, total: int) -> None:
    """With copies of a real delayed call, each with a key as the SDK's have."""
    with roost_server(home=home) as server:
        server.deploy("echo.py", "bench")
        if not total:
            return
        made = request(server, "POST", CALLS_PATH, **{"Roost-Delay-S": "86400"})
    store = SqliteStore(home / "roost.db")
    (sample,) = await store.delayed.get(first_id := int(made["id"], 16))
    for start in range(1, total, BATCH_CALLS):
        ids = range(first_id + start, first_id + min(total, start + BATCH_CALLS))
        records = (replace(sample.record, id=n, idempotency_key=f"{n:032x} ") for n in ids)
        await store.write(Batch([StoredCall(each, sample.arguments) for each in records]), False)
    await store.close()


async def took_ms(work: Callable[[], object]) -> float:
    began_s = time.perf_counter()
    work()
    return 1000 * (time.perf_counter() - began_s)


async def start_ms(home: Path) -> float:
    began_s = time.perf_counter()
    with roost_server(home=home):
        return 1000 * (time.perf_counter() - began_s)


async def sweep_ms(home: Path) -> float:
    store = SqliteStore(home / "roost.db")
    # A limit so low that the census is taken in both stores.
    rules, began_s = Pruning(0.0, 10**9, 1), time.perf_counter()
    await store.prune(rules)
    await store.referenced_blobs()
    await store.versions_that_may_run()
    took_s = time.perf_counter() - began_s
    await store.close()
    return 1000 * took_s


async def measure(full: Path, empty: Path) -> None:
    print("| | With delayed calls | With none | Ratio | |\n|---|---|---|---|---|")
    for label, timed in (("A sweep with its census, ms", sweep_ms), ("A start, ms", start_ms)):
        await compare(label, partial(timed, full), partial(timed, empty), 3, "")
    with roost_server(home=full) as ours, roost_server(home=empty) as bare:
        for label, asked in {
            f"{WARM_CALLS} warm calls, ms": ("POST", CALLS_PATH, WARM_CALLS),
            "20 listings, ms": ("GET", "/v1/calls?function=bench.echo", 20),
        }.items():
            sides = [partial(took_ms, partial(request, each, *asked)) for each in (ours, bare)]
            await compare(label, sides[0], sides[1], 7, "")
        ours_mb, bare_mb = resident_mb(ours), resident_mb(bare)
        print(f"| Memory, MB | {ours_mb:.0f} | {bare_mb:.0f} | {ours_mb / bare_mb:.2f} | |")


def fall_due(home: Path) -> None:
    count = "SELECT sum(calls) FROM delayed_counts"
    with closing(sqlite3.connect(home / "roost.db", isolation_level=None)) as db:
        db.execute("UPDATE delayed_calls SET due_at = 1")
        with roost_server(home=home) as server:
            (before,), most_mb = db.execute(count).fetchone(), 0.0
            until_s = time.monotonic() + DUE_FOR_S
            while time.monotonic() < until_s:
                time.sleep(0.1)
                most_mb = max(most_mb, resident_mb(server))
            rate = (before - (db.execute(count).fetchone()[0] or 0)) / DUE_FOR_S
    print(f"All due at once: {rate:,.0f} calls/s, in at most {most_mb:.0f} MB")


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1_000_000)
    total = parser.parse_args().calls
    with tempfile.TemporaryDirectory(prefix="roost-bench-", dir="/var/tmp") as folder:
        full, empty = Path(folder, "full"), Path(folder, "empty")
        await fill(full, total)
        await fill(empty, 0)
        size_mb = (full / "roost.db").stat().st_size / 2**20
        print(f"{total:,} delayed calls in {size_mb:,.0f} MB, on {describe_machine()}")
        await measure(full, empty)
        fall_due(full)


if __name__ == "__main__":
    asyncio.run(main())
