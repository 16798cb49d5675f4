"""What Roost adds to a call, to a start and to a machine, with records on.

Each figure is taken in turn with its peer's, round after round, since a machine's speed drifts.
Ratios are the median of the rounds' paired ratios.
"""

import argparse
import asyncio
import itertools
import os
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import uvloop

from rig import APPS, Roost, describe_machine, environment, roost_server, running
from roost.invoker.interpreter import worker_environment
from roost.worker.proctree import descendants

BODY = b'{"message": "hello"}'
CONNECTIONS = 32
# The machine's speed drifts within seconds, so warm calls take many short turns.
ROUND_S = 0.25
WARM_TURNS_PER_ROUND = 5
# Before each start, Roost's or the peer's, so that both find the machine at rest.
SETTLE_S = 0.5

Measure = Callable[[], Awaitable[float]]
Post = Callable[[], Awaitable[None]]


class LeanClient:
    """Next to no work a request, so that the figures are the servers' own."""

    def __init__(self, url: str, headers: dict[str, str]) -> None:
        self._url = urlsplit(url)
        lines = [f"POST {self._url.path} HTTP/1.1", "Host: bench", f"Content-Length: {len(BODY)}"]
        lines += [f"{name}: {value}" for name, value in headers.items()]
        self._request = "\r\n".join([*lines, "", ""]).encode() + BODY
        self._writers: list[asyncio.StreamWriter] = []

    async def connect(self) -> Post:
        reader, writer = await asyncio.open_connection(self._url.hostname, self._url.port)
        self._writers.append(writer)

        async def post() -> None:
            writer.write(self._request)
            head = await reader.readuntil(b"\r\n\r\n")
            size_bytes = int(head.partition(b"content-length: ")[2].partition(b"\r")[0])
            assert b'"hello"' in await reader.readexactly(size_bytes), head

        return post

    async def close(self) -> None:
        for writer in self._writers:
            writer.close()


class AiohttpClient:
    """What a Python program would use."""

    def __init__(self, url: str, headers: dict[str, str]) -> None:
        self._url = url
        self._session = aiohttp.ClientSession(headers=headers)

    async def connect(self) -> Post:
        async def post() -> None:
            async with self._session.post(self._url, data=BODY) as reply:
                assert b'"hello"' in await reply.read(), reply

        return post

    async def close(self) -> None:
        await self._session.close()


async def drive(make_client: Callable[[], Any], connections: int) -> list[float]:
    """Every reply's latency, over one round."""
    client = make_client()
    posts = [await client.connect() for _ in range(connections)]
    latencies_s: list[float] = []
    until_s = time.perf_counter() + ROUND_S

    async def repeat(post: Post) -> None:
        while (began_s := time.perf_counter()) < until_s:
            await post()
            latencies_s.append(time.perf_counter() - began_s)

    await asyncio.gather(*map(repeat, posts))
    await client.close()
    return latencies_s


async def median_ms(make_client: Callable[[], Any]) -> float:
    return 1000 * statistics.median(await drive(make_client, 1))


async def calls_per_s(make_client: Callable[[], Any]) -> float:
    began_s = time.perf_counter()
    return len(await drive(make_client, CONNECTIONS)) / (time.perf_counter() - began_s)


async def compare(label: str, ours: Measure, peer: Measure, rounds: int, target: str) -> None:
    await ours(), await peer()
    pairs = [(await ours(), await peer()) for _ in range(rounds)]
    figures = [statistics.median(side) for side in zip(*pairs, strict=True)]
    shown = [f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}" for figure in figures]
    ratio = statistics.median(a / b for a, b in pairs)
    print(f"| {label} | {shown[0]} | {shown[1]} | {ratio:.2f} | {target} |", flush=True)


async def warm_calls(rounds: int) -> None:
    peer_command = [sys.executable, str(Path(__file__).with_name("bare_echo.py"))]
    with roost_server() as roost, running(peer_command, environment()) as (_, peer_url):
        roost.deploy("echo.py", "bench")
        headers = {**roost.headers, "Content-Type": "application/json"}
        for name, client in (("aiohttp", AiohttpClient), ("lean", LeanClient)):
            ours = partial(client, f"{roost.url}/v1/functions/bench.echo/calls", headers)
            peer = partial(client, f"{peer_url.strip()}/echo", headers)
            for label, measure, target in (
                ("median ms", median_ms, "≤ 2.5"),
                (f"calls/s on {CONNECTIONS} connections", calls_per_s, "≥ 0.5"),
            ):
                label = f"Warm call, {label}, {name} client"
                await compare(label, partial(measure, ours), partial(measure, peer), rounds, target)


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


async def starts(file: str, imports: str, rounds: int) -> None:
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


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9, help="at most 49")
    parser.add_argument("--only", choices=("calls", "starts", "memory"))
    options = parser.parse_args()
    print(f"{describe_machine()}\n\n| Measure | Roost | Peer | Ratio | Target |\n{'|---' * 5}|")
    if options.only in (None, "calls"):
        await warm_calls(options.rounds * WARM_TURNS_PER_ROUND)
    if options.only in (None, "starts"):
        await starts("echo.py", "importing only `roost`", options.rounds)
        await starts("echo_numpy.py", "importing NumPy", options.rounds)
    if options.only in (None, "memory"):
        await idle_memory()


if __name__ == "__main__":
    uvloop.run(main())
