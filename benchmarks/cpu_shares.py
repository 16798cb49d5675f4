"""The p99 of fan-out jobs alone, and beside eight CPU-bound batch workers with and without an SLO.

The target is twice the p99 of a first run alone. The three cases then alternate, and each round has
new batch workers. Latency is the client's. As root, it repeats all with an ordinary user's server.
"""

import argparse
import os
import random
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import roost
from rig import Roost, describe_machine, percentile, roost_server
from roost.host.processes import process_cpu_s
from roost.sdk.transport import get

BATCH_WORKERS = 8


@contextmanager
def batch_work(folder: Path) -> Iterator[list[int]]:
    """Gives the workers' pids."""
    file = folder / f"pids-{time.monotonic_ns()}"
    functions = (roost.Function.lookup(f"shared.batch{n}") for n in range(BATCH_WORKERS))
    calls = [function.spawn(str(file)) for function in functions]
    while not file.exists() or len(file.read_text().split()) < BATCH_WORKERS:
        time.sleep(0.05)
    try:
        yield [int(pid) for pid in file.read_text().split()]
    finally:
        for call in calls:
            call.cancel()


def job_latencies_s(slo: str | None, count: int, options: argparse.Namespace) -> list[float]:
    task, rng = roost.Function.lookup("shared.task").options(slo=slo), random.Random(count)
    latencies_s = []
    for _ in range(count):
        time.sleep(rng.expovariate(1000 / options.pause_ms))
        began_s = time.perf_counter()
        list(task.map([options.loops] * options.fanout, progress=False))
        latencies_s.append(time.perf_counter() - began_s)
    return latencies_s


def tasks_cpu_s(count: int) -> float:
    calls = get("/v1/calls", function="shared.task", limit=count)["calls"]
    return sum(call["usage"]["cpu_s"] for call in calls)


def measure(server: Roost, options: argparse.Namespace) -> None:
    server.deploy("shared.py", "shared")
    os.environ.update(ROOST_URL=server.url, ROOST_TOKEN=server.env["ROOST_TOKEN"])
    job_latencies_s(None, 10, options)
    target_s = 2 * percentile(job_latencies_s(None, 2 * options.jobs, options), 99)
    slo = f"p99<{target_s * 1000:.0f}ms"
    latencies_s, used_s, left_s = defaultdict(list), defaultdict(float), defaultdict(float)
    for _ in range(options.rounds):
        for case, asked in (("alone", None), ("SLO off", None), ("SLO on", slo)):
            with nullcontext([]) if case == "alone" else batch_work(server.folder) as pids:
                before_s, began_s = sum(map(process_cpu_s, pids)), time.monotonic()
                latencies_s[case] += job_latencies_s(asked, options.jobs, options)
                used_s[case] += sum(map(process_cpu_s, pids)) - before_s
                left_s[case] += (time.monotonic() - began_s) * len(os.sched_getaffinity(0))
            left_s[case] -= tasks_cpu_s(options.jobs * options.fanout)
    print(f"  target {slo}; {options.rounds * options.jobs} jobs a case")
    for case, seen_s in latencies_s.items():
        p50_s, p99_s = percentile(seen_s, 50), percentile(seen_s, 99)
        kept = f", batch kept {used_s[case] / left_s[case]:.0%}" if used_s[case] else ""
        print(
            f"  {case:8} p50 {p50_s * 1000:6.1f} ms, p99 {p99_s * 1000:6.1f} ms, "
            f"{p99_s / target_s:.2f} of the target{kept}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--jobs", type=int, default=100, help="in each round of each case")
    parser.add_argument("--fanout", type=int, default=4)
    parser.add_argument("--loops", type=int, default=1_000_000, help="of a task: some 10 ms")
    parser.add_argument("--pause-ms", type=float, default=40, help="the mean, between jobs")
    options = parser.parse_args()
    print(describe_machine())
    for user in (None, "nobody") if os.getuid() == 0 else (None,):
        print(f"As {user or ('root' if os.getuid() == 0 else 'this user')}:")
        with roost_server(user=user) as server:
            measure(server, options)


if __name__ == "__main__":
    main()
