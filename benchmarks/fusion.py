"""Throughput of a chain of five functions, with fusion and with `fuse=False`.

Both chains are on one server, and their rounds alternate. Every call has its stored record.
"""

import argparse
import asyncio
import statistics
import time

import aiohttp

from rig import Roost, describe_machine, roost_server

# Each: its name, the record's padding in bytes, and each function's loops (some 20 ns each).
CASES = (("no work", 100, 0), ("100 KB record", 100_000, 0), ("1 ms of work each", 100, 50_000))


async def chains_per_s(
    roost: Roost, function: str, body: dict[str, object], clients: int, seconds: float
) -> float:
    async def client(session: aiohttp.ClientSession) -> int:
        done = 0
        while time.monotonic() < began_s + seconds:
            async with session.post(f"/v1/functions/chain.{function}/invoke", json=body) as reply:
                assert "step5" in await reply.json()
            done += 1
        return done

    async with aiohttp.ClientSession(roost.url, headers=roost.headers) as session:
        began_s = time.monotonic()
        counts = await asyncio.gather(*(client(session) for _ in range(clients)))
        return sum(counts) / (time.monotonic() - began_s)


async def compare(roost: Roost, rounds: int, seconds: float) -> None:
    print("case                 clients  apart/s  fused/s  ratio")
    for name, padding_bytes, work_loops in CASES:
        body = {"record": {"padding": "x" * padding_bytes}, "work_loops": work_loops}
        for clients in (1, 4):
            rates = [
                [await chains_per_s(roost, f, body, clients, seconds) for f in ("apart1", "fused1")]
                for _ in range(rounds + 1)
            ][1:]
            apart, fused = (statistics.median(each) for each in zip(*rates, strict=True))
            ratio = statistics.median(b / a for a, b in rates)
            print(f"{name:20} {clients:7} {apart:8.0f} {fused:8.0f} {ratio:6.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="after one to warm up")
    parser.add_argument("--seconds", type=float, default=1.5)
    options = parser.parse_args()
    print(describe_machine())
    with roost_server() as roost:
        roost.deploy("chain.py", "chain")
        asyncio.run(compare(roost, options.rounds, options.seconds))


if __name__ == "__main__":
    main()
