"""Roost beside its peers, with records and all five decisions on. `make bench` runs it.

Each figure is taken in turn with its peer's. A ratio is the median of the paired ratios.
"""

import argparse
import asyncio
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import uvloop

from contenders import bare_echo, functions_framework, process_pool, ray, ray_serve, roost_client
from http_load import AiohttpClient, LeanClient, calls_per_s, median_ms
from rig import APPS, compare, describe_machine, environment, roost_server
from scaling import scaling
from serving import streams, web
from starts import compare_starts, idle_memory

SHORT_TURNS = 25
LONG_TURNS = 3
MAPPED = 100_000
# The peers' rates are steady by then, and all 100,000 would take them minutes.
PEERS_MAPPED = 10_000
SPUN = 200


async def http() -> None:
    peers = (
        ("a bare Starlette echo", bare_echo, {median_ms: "≤ 2; lean ≤ 2.5", calls_per_s: "≥ 0.8"}),
        ("tuned Ray Serve", ray_serve, {calls_per_s: "≥ 2"}),
        ("functions-framework", functions_framework, {calls_per_s: "≥ 2.5"}),
    )
    with roost_server() as roost:
        roost.deploy("echo.py", "bench")
        url, plain = (
            f"{roost.url}/v1/functions/bench.echo/calls",
            {"Content-Type": "application/json"},
        )
        for name, start, targets in peers:
            with start() as peer_url:
                for kind, client in (("aiohttp", AiohttpClient), ("lean", LeanClient)):
                    for measure, target in targets.items():
                        unit = "median ms" if measure is median_ms else "calls/s"
                        ours = partial(measure, partial(client, url, roost.headers | plain))
                        peer = partial(measure, partial(client, peer_url, roost.headers | plain))
                        label = f"Warm HTTP call beside {name}, {unit}, {kind} client"
                        await compare(label, ours, peer, SHORT_TURNS, target)


async def sdk() -> None:
    with roost_server() as roost, roost_client(roost) as ours:
        empty = ours.measure("empty", MAPPED)
        with ray() as peer:
            trips = (each.measure("round_trip", 0.5) for each in (ours, peer))
            await compare("`remote` beside a Ray task, median ms", *trips, SHORT_TURNS, "≤ 0.2")
            label = "`map` of empty calls beside Ray, calls/s"
            await compare(label, empty, peer.measure("empty", PEERS_MAPPED), LONG_TURNS, "≥ 20")
        with process_pool() as peer:
            label = "`map` of empty calls beside `ProcessPoolExecutor`, calls/s"
            await compare(label, empty, peer.measure("empty", PEERS_MAPPED), LONG_TURNS, "≥ 3")
            spins = (each.measure("spin", SPUN) for each in (ours, peer))
            label = "`map` of 50 ms calls beside `ProcessPoolExecutor`, calls/s"
            await compare(label, *spins, LONG_TURNS, "≥ 0.95")
    peaks = (partial(map_peak_mb, count) for count in (MAPPED, MAPPED // 10))
    await compare("Peak MB of client and server, `map` of 100,000 beside 10,000", *peaks, 1, "flat")


async def map_peak_mb(count: int) -> float:
    with roost_server() as roost, roost_client(roost) as client:
        await client.measure("empty", count)()
        statuses = (Path(f"/proc/{pid}/status").read_text() for pid in (roost.pid, client.pid))
        return sum(int(text.partition("VmHWM:")[2].split()[0]) for text in statuses) / 1024


async def run() -> None:
    async def roost_run_s() -> float:
        with tempfile.TemporaryDirectory(dir="/var/tmp") as home:
            command = [sys.executable, "-m", "roost", "run", APPS / "one_line.py"]
            began_s = time.perf_counter()
            said = subprocess.check_output(command, env=environment() | {"ROOST_HOME": home})
            assert said == b"hello\n", said
            return time.perf_counter() - began_s

    async def ray_init_s() -> float:
        with ray() as peer:
            init_s = peer.ask("init")
        await asyncio.sleep(1)
        return init_s

    label = "`roost run` from start to exit beside `ray.init`, s"
    await compare(label, roost_run_s, ray_init_s, 5, "≤ 0.25")


async def starts() -> None:
    await compare_starts("echo.py", "importing only `roost`", 9)
    await compare_starts("echo_numpy.py", "importing NumPy", 9)


PARTS = {
    each.__name__: each for each in (http, web, streams, sdk, run, scaling, starts, idle_memory)
}


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}")
    chosen = parser.parse_args().parts or PARTS
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    print(f"{describe_machine()}\n\n| Measure | Roost | Peer | Ratio | Target |\n{'|---' * 5}|")
    for name in chosen:
        await PARTS[name]()


if __name__ == "__main__":
    uvloop.run(main())
