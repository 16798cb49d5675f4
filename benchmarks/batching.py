"""`batch=64` on the example's model, beside fixed sizes and waits, and beside no batches at all.

It downloads the example's packages and its model.
"""

import argparse
import asyncio
import itertools
import json
import random
import shutil
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from rig import APPS, Roost, compare, describe_machine, roost_server

EXAMPLE = Path(__file__).parents[1] / "examples" / "classifier"
WORDS = "my order parcel has not come and the app shows an error when I try to pay or log in"
# Under high load a batch seldom waits to fill, so only one size has a second wait.
SIZES_AND_WAITS_S = ((4, 0.002), (8, 0.002), (16, 0.002), (16, 0.02), (32, 0.02), (64, 0.02))
LONE_TURNS = 150
# Long enough that a lone call finds nothing of the one before it still under way.
LONE_PAUSE_S = 0.01

Post = Callable[[], Awaitable[None]]


class Contender(NamedTuple):
    label: str
    function: str
    options: dict[str, float]


ADAPTIVE = Contender("`batch=64`", "adaptive", {})
TUNED = Contender("`batch=8, batch_wait_s=0.002`", "tuned", {})
SINGLE = Contender("No batches", "single", {})
FIXED = [
    Contender(f"{size} items or {1000 * wait_s:g} ms", "fixed", {"size": size, "wait_s": wait_s})
    for size, wait_s in SIZES_AND_WAITS_S
]


class Route:
    """Lean HTTP clients of the contenders. `url` has a place for a function's name."""

    def __init__(self, url: str, headers: dict[str, str], texts: Iterator[str]) -> None:
        self._url, self._texts = urlsplit(url), texts
        headers = {**headers, "Host": self._url.netloc, "Content-Type": "application/json"}
        self._headers = "".join(f"{name}: {value}\r\n" for name, value in headers.items())

    async def connect(self, contender: Contender) -> tuple[Post, asyncio.StreamWriter]:
        reader, writer = await asyncio.open_connection(self._url.hostname, self._url.port)
        start = f"POST {self._url.path.format(contender.function)} HTTP/1.1\r\n{self._headers}"

        async def post() -> None:
            body = json.dumps({"text": next(self._texts), **contender.options})
            writer.write(f"{start}Content-Length: {len(body)}\r\n\r\n{body}".encode())
            head = await reader.readuntil(b"\r\n\r\n")
            size = head.lower().partition(b"content-length: ")[2].partition(b"\r")[0]
            reply = await reader.readexactly(int(size))
            assert head.startswith(b"HTTP/1.1 200"), (head, reply)

        return post, writer

    async def items_per_s(self, contender: Contender, callers: int, items: int) -> float:
        """Each caller sends its next item when it has its answer, until all are answered."""
        posts, writers = zip(*[await self.connect(contender) for _ in range(callers)], strict=True)
        left = iter(range(items))

        async def repeat(post: Post) -> None:
            for _ in left:
                await post()

        began_s = time.perf_counter()
        await asyncio.gather(*map(repeat, posts))
        elapsed_s = time.perf_counter() - began_s
        for writer in writers:
            writer.close()
        return items / elapsed_s


def sentences() -> Iterator[str]:
    """Of 6 to 20 words. A batch is padded to its longest, as with real texts."""
    rng, words = random.Random(0), WORDS.split()
    return itertools.cycle(
        [" ".join(rng.choices(words, k=rng.randint(6, 20))) for _ in range(1000)]
    )


def deploy(server: Roost) -> str:
    """The URL of the FastAPI front."""
    (folder := server.folder / "batching").mkdir()
    for file in (APPS / "batching.py", EXAMPLE / "model.py", EXAMPLE / "requirements.txt"):
        shutil.copy(file, folder)
    command = [sys.executable, "-m", "roost", "deploy", "--json", folder]
    return json.loads(subprocess.check_output(command, env=server.env))["urls"]["api"]


def count_workers(server: Roost) -> dict[str, int]:
    command = [sys.executable, "-m", "roost", "nodes", "--json"]
    (node,) = json.loads(subprocess.check_output(command, env=server.env))["nodes"]
    return dict(Counter(worker["function"] for worker in node["workers"]))


async def high_load(route: Route, callers: int, items: int, rounds: int) -> None:
    contenders = [ADAPTIVE, TUNED, SINGLE, *FIXED]
    # Each function starts its workers.
    for contender in {each.function: each for each in contenders}.values():
        await route.items_per_s(contender, callers, items)
    rates: dict[str, list[float]] = {each.label: [] for each in contenders}
    for number in range(rounds):
        for each in random.Random(number).sample(contenders, len(contenders)):
            rates[each.label].append(await route.items_per_s(each, callers, items))
    print("| Contender | Items a second | `batch=64`, as a ratio |\n|---|---|---|")
    for label, own in rates.items():
        ratio = statistics.median(a / b for a, b in zip(rates[ADAPTIVE.label], own, strict=True))
        print(f"| {label} | {statistics.median(own):,.0f} | {ratio:.2f} |", flush=True)


async def lone(route: Route) -> None:
    async def timer(contender: Contender) -> Callable[[], Awaitable[float]]:
        post, writer = await route.connect(contender)
        writers.append(writer)

        async def latency_ms() -> float:
            await asyncio.sleep(LONE_PAUSE_S)
            began_s = time.perf_counter()
            await post()
            return 1000 * (time.perf_counter() - began_s)

        return latency_ms

    writers: list[asyncio.StreamWriter] = []
    ours, peer = await timer(ADAPTIVE), await timer(SINGLE)
    await compare("A lone call, beside no batches, ms", ours, peer, LONE_TURNS, "under 1.1")
    for writer in writers:
        writer.close()


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("direct", "front"))
    parser.add_argument("--callers", type=int, default=128)
    parser.add_argument("--items", type=int, default=400, help="in each contender's turn")
    parser.add_argument("--rounds", type=int, default=3)
    asked = parser.parse_args()
    print(describe_machine())
    with roost_server() as server:
        urls = {
            "direct": f"{server.url}/v1/functions/batching.{{}}/invoke",
            "front": f"{deploy(server)}/{{}}",
        }
        for name in [asked.only] if asked.only else urls:
            print(f"\n{name}", flush=True)
            route = Route(urls[name], server.headers, sentences())
            await high_load(route, asked.callers, asked.items, asked.rounds)
            await lone(route)
        print(f"\nWorkers at the end: {count_workers(server)}")


if __name__ == "__main__":
    asyncio.run(main())
