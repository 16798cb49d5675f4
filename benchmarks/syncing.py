"""What syncing commits costs: the default and `--fsync`, each beside a server that never syncs.

The three take turns. A ratio is the median of the paired ratios.
"""

import os
import statistics
import tempfile
import time
from contextlib import ExitStack
from functools import partial

import uvloop

from contenders import roost_client
from http_load import LeanClient, calls_per_s, median_ms
from rig import Measure, Roost, describe_machine, roost_server

SHORT_TURNS = 15
LONG_TURNS = 5
MAPPED = 20_000
QUIET = ("--log-level", "error")

# No option turns syncing off.
NEVER_SYNCING = """
import runpy
from roost.store.blobs import files
from roost.store.sqlite.store import SqliteStore

assert SqliteStore._sync_wal and files.sync_path
SqliteStore._sync_wal = files.sync_path = lambda _: None
runpy.run_module("roost", run_name="__main__")
"""


def fdatasync_ms() -> float:
    took_ms = []
    with tempfile.TemporaryFile(dir="/var/tmp", buffering=0) as file:
        for _ in range(200):
            os.pwrite(file.fileno(), os.urandom(4096), 0)
            began_s = time.perf_counter()
            os.fdatasync(file)
            took_ms.append(1000 * (time.perf_counter() - began_s))
    return statistics.median(took_ms)


def http_client(server: Roost) -> partial[LeanClient]:
    headers = server.headers | {"Content-Type": "application/json"}
    return partial(LeanClient, f"{server.url}/v1/functions/bench.echo/calls", headers)


async def row(label: str, measures: list[Measure], turns: int) -> None:
    # The first turn warms up.
    taken = [[await measure() for measure in measures] for _ in range(turns + 1)][1:]
    base = statistics.median(turn[0] for turn in taken)
    ratios = (statistics.median(turn[side] / turn[0] for turn in taken) for side in (1, 2))
    shown = f"{base:,.0f}" if base >= 100 else f"{base:.3g}"
    print(f"| {label} | {shown} | {' | '.join(f'{each:.2f}' for each in ratios)} |", flush=True)


async def main() -> None:
    print(f"{describe_machine()}; fdatasync takes {fdatasync_ms():.2f} ms\n")
    print(f"| Measure | Never synced | Default | `--fsync` |\n{'|---' * 4}|")
    with ExitStack() as stack:
        starts = (
            roost_server(*QUIET, program=("-c", NEVER_SYNCING)),
            roost_server(*QUIET),
            roost_server(*QUIET, "--fsync"),
        )
        servers = [stack.enter_context(each) for each in starts]
        for server in servers:
            server.deploy("echo.py", "bench")
        for unit, measure in (("median ms", median_ms), ("calls/s", calls_per_s)):
            measures: list[Measure] = [partial(measure, http_client(each)) for each in servers]
            await row(f"Warm HTTP call, {unit}", measures, SHORT_TURNS)
        clients = [stack.enter_context(roost_client(each)) for each in servers]
        await row(
            "`remote`, median ms", [c.measure("round_trip", 0.5) for c in clients], SHORT_TURNS
        )
        maps = [client.measure("empty", MAPPED) for client in clients]
        await row("`map` of empty calls, calls/s", maps, LONG_TURNS)


if __name__ == "__main__":
    uvloop.run(main())
