"""What a start costs beside a new interpreter, and what an idle server takes."""

import asyncio
import itertools
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import aiohttp

from rig import APPS, Roost, compare, environment, roost_server
from roost.invoker.variables import worker_environment
from roost.worker.linux.proctree import descendants

# Before each start, Roost's or the peer's, so that both find the machine at rest.
SETTLE_S = 0.5


async def call(roost: Roost, name: str = "echo", headers: dict[str, str] | None = None) -> Any:
    async with (
        aiohttp.ClientSession(headers={**roost.headers, **(headers or {})}) as session,
        session.post(f"{roost.url}/v1/functions/bench.{name}/calls") as reply,
    ):
        return await reply.json()


async def fresh_interpreter_ms(file: str) -> float:
    """From launch until the app is imported, in a worker's environment. Its exit is not counted."""
    code = f"import {Path(file).stem}, time; print(time.monotonic())"
    env = worker_environment(environment())
    await asyncio.sleep(SETTLE_S)
    began_s = time.monotonic()
    done = subprocess.run([sys.executable, "-c", code], cwd=APPS, env=env, capture_output=True)
    return 1000 * (float(done.stdout) - began_s)


async def forked_start_ms(roost: Roost, numbers: Iterator[int], headers: dict[str, str]) -> float:
    await asyncio.sleep(SETTLE_S)
    record = await call(roost, f"unused_{next(numbers)}", headers)
    assert record["start"] == "fork", record
    return float(1000 * record["timing"]["start_s"])


async def cold_start_ms(roost: Roost, *, spare: bool) -> float:
    # Until only the node's spare interpreter is left.
    while len(descendants(roost.pid)) > 1:
        await asyncio.sleep(0.05)
    await asyncio.sleep(SETTLE_S)
    if not spare:
        # As for the second of two cold starts at once.
        for pid in descendants(roost.pid):
            os.kill(pid, signal.SIGKILL)
        await asyncio.sleep(SETTLE_S)
    record = await call(roost)
    assert record["start"] == "cold", record
    return float(1000 * record["timing"]["start_s"])


async def compare_starts(file: str, imports: str, rounds: int) -> None:
    """A start is the record's `start_s`: from the node's getting the call to its first line."""
    peer = partial(fresh_interpreter_ms, file)
    with roost_server() as roost:
        roost.deploy(file, "bench")
        numbers = itertools.count()
        for limit, headers in (("", {}), (", with a memory limit", {"Roost-Memory-Mb": "512"})):
            ours = partial(forked_start_ms, roost, numbers, headers)
            await compare(f"Forked start, ms, {imports}{limit}", ours, peer, rounds, "≤ 0.2")
    with roost_server("--keep-alive-s", 0) as roost:
        roost.deploy(file, "bench")
        for note, spare in (("", True), (", without the spare interpreter", False)):
            ours = partial(cold_start_ms, roost, spare=spare)
            await compare(f"Cold start, ms, {imports}{note}", ours, peer, rounds, "≤ 1.3")


def memory_mb(pid: int, field: str) -> float:
    total_kb = 0
    for each in (pid, *descendants(pid)):
        rollup = Path(f"/proc/{each}/smaps_rollup").read_text()
        total_kb += int(rollup.partition(f"\n{field}:")[2].split()[0])
    return total_kb / 1024


async def idle_memory() -> None:
    with roost_server() as roost:
        for label in ("nothing deployed", "one app and its warm worker"):
            await asyncio.sleep(2)
            sizes = f"{memory_mb(roost.pid, 'Rss'):.0f} RSS, {memory_mb(roost.pid, 'Pss'):.0f} PSS"
            print(f"| Idle memory of all processes, MB, {label} | {sizes} | | | < 120 MB |")
            roost.deploy("echo.py", "bench")
            await call(roost)
