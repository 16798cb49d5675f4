"""HTTP calls at ten times the rate at which they can run, on a server with default settings.

Callers arrive on time whatever became of the earlier ones, and each waits for its own answer.
"""

import argparse
import asyncio
import resource
import statistics
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from itertools import count
from typing import NamedTuple

import aiohttp
import uvloop

from rig import Roost, describe_machine, percentile, roost_server

# Two workers, and a tenth of a second a call.
CAPACITY_PER_S = 20
PROBE_EVERY_S = 0.05
WORK, ECHO = "/v1/functions/paced.work/invoke", "/v1/functions/paced.echo/invoke"
ANSWERED, REFUSED = "answered", "refused"
# No answer, and no recovery, may take longer.
PATIENCE_S = 600


class Target(NamedTuple):
    """A URL that answers `{"value": N}` with N, and how many requests a second it is sent."""

    name: str
    url: str
    per_s: float


class Callers:
    """Sends requests, checks their answers, and keeps their times by name and outcome."""

    def __init__(self, http: aiohttp.ClientSession) -> None:
        self.taken_s: dict[tuple[str, str], list[float]] = defaultdict(list)
        self.first_refusal_s: dict[str, float] = {}
        self.faults: Counter[str] = Counter()
        self._http = http
        self._numbers = count()

    async def ask(self, name: str, url: str) -> float:
        """The time that the answer took, or infinity if there was none."""
        asked_s = time.perf_counter()
        try:
            outcome = await self._outcome(url)
        except (aiohttp.ClientError, TimeoutError) as error:
            outcome = repr(error)
        self.taken_s[name, outcome].append(elapsed_s := time.perf_counter() - asked_s)
        if outcome == REFUSED:
            self.first_refusal_s.setdefault(name, asked_s)
        elif outcome != ANSWERED:
            self.faults[f"{name}: {outcome}"] += 1
        return elapsed_s if outcome == ANSWERED else float("inf")

    async def offer(self, target: Target, seconds: float) -> None:
        began_s = time.perf_counter()
        async with asyncio.TaskGroup() as asked:
            for turn in range(int(seconds * target.per_s)):
                await asyncio.sleep(began_s + turn / target.per_s - time.perf_counter())
                asked.create_task(self.ask(target.name, target.url))

    async def _outcome(self, url: str) -> str:
        if url.endswith("/healthz"):
            async with self._http.get(url, raise_for_status=True) as reply:
                await reply.read()
                return ANSWERED
        async with self._http.post(url, json={"value": (value := next(self._numbers))}) as reply:
            text = await reply.text()
        # A call that has an id was accepted, so its 503 is no refusal.
        is_refusal = "Retry-After" in reply.headers and "Roost-Call-Id" not in reply.headers
        if reply.status in (429, 503) and is_refusal:
            return REFUSED
        return ANSWERED if (reply.status, text) == (200, str(value)) else f"{reply.status} {text}"


async def overload(
    server: Roost, targets: list[Target], seconds: float, begin: Callable[[], None] = lambda: None
) -> list[str]:
    """Print how the targets fared, and return what went wrong. `begin` starts any other load."""
    warm = Target("Another function's warm calls", server.url + ECHO, 1 / PROBE_EVERY_S)
    health = Target("/healthz", f"{server.url}/healthz", 1 / PROBE_EVERY_S)
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        headers=server.headers,
        timeout=aiohttp.ClientTimeout(PATIENCE_S),
    ) as http:
        callers = Callers(http)

        async def offer_and_recover(target: Target) -> float:
            await callers.offer(target, seconds)
            async with asyncio.timeout(PATIENCE_S):
                while await callers.ask("after", target.url) > 2 * usual_s[target]:
                    pass
            return time.perf_counter() - began_s - seconds

        await callers.ask("before", warm.url)
        usual_s = {
            target: statistics.median([await callers.ask("before", target.url) for _ in range(10)])
            for target in targets
        }
        assert max(usual_s.values()) < float("inf"), callers.faults
        begin()
        began_s = time.perf_counter()
        probes = (callers.offer(probe, seconds) for probe in (warm, health))
        *recoveries_s, _, _ = await asyncio.gather(*map(offer_and_recover, targets), *probes)

    print(f"{'During the overload':42}{'Count':>7}{'Median ms':>11}{'p99 ms':>11}")
    for target in (*targets, warm, health):
        for outcome in (REFUSED, ANSWERED):
            if times_s := callers.taken_s[target.name, outcome]:
                median_ms, tail_ms = (1000 * percentile(times_s, each) for each in (50, 99))
                label = f"{target.name}, {outcome}"
                print(f"{label:42}{len(times_s):7,}{median_ms:11,.1f}{tail_ms:11,.1f}")
    faults = [f"{times} times: {fault:.300}" for fault, times in callers.faults.items()]
    for target, recovery_s in zip(targets, recoveries_s, strict=True):
        print(f"\n{target.name}, {target.per_s:.0f} a second for {seconds:g} s:")
        if refusals_s := callers.taken_s[target.name, REFUSED]:
            first_s = callers.first_refusal_s[target.name] - began_s
            print(f"The first refusal came after {first_s:.1f} s.")
            warm_s = percentile(callers.taken_s[warm.name, ANSWERED], 50)
            ratio = percentile(refusals_s, 50) / warm_s
            print(f"A refusal takes {ratio:.2f} times a warm call of the same seconds.")
        else:
            print("None was refused.")
        print(f"They took their usual time again {recovery_s:.1f} s after the overload ended.")
    return faults


def allow_many_connections() -> None:
    """Each waiting caller has one."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536), most))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--factor", type=float, default=10)
    parser.add_argument("--max-queue", type=int, help="in place of the server's default")
    args = parser.parse_args()
    allow_many_connections()
    flags = ["--max-queue", args.max_queue] if args.max_queue else []
    print(f"{args.factor:g} times {CAPACITY_PER_S} calls/s, on {describe_machine()}\n")
    with roost_server("--log-level", "error", *flags) as server:
        server.deploy("paced.py", "paced")
        calls = Target("Calls", server.url + WORK, args.factor * CAPACITY_PER_S)
        faults = uvloop.run(overload(server, [calls], args.seconds))
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
