"""One kind of job under CPU and link contention together, with each controller on and off.

A node is behind a bottleneck. Each job has two tasks, each with arguments to fetch and CPU work.
Beside them run eight CPU-bound batch workers, and six callers that only send large arguments.
The target is a multiple of the p99 of jobs alone. Each case has a new cluster. It needs root.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import threading
import time
from pathlib import Path

import roost
from cpu_shares import batch_work
from network_rig import ROOST, Network
from rig import APPS, describe_machine, percentile

LINK_BYTES_PER_S = 5_000_000
TASK_BYTES, TASK_LOOPS, FANOUT = 100_000, 3_000_000, 2
BULK_BYTES, BULK_CALLERS = 2_000_000, 6


def job_latencies_s(slo: str | None, count: int) -> list[float]:
    task, rng = roost.Function.lookup("shared.task").options(slo=slo), random.Random(count)
    latencies_s = []
    for _ in range(count):
        time.sleep(rng.expovariate(1 / 0.05))
        # New bytes each time, or the node would have them already.
        payloads = [os.urandom(TASK_BYTES) for _ in range(FANOUT)]
        began_s = time.perf_counter()
        list(task.map([TASK_LOOPS] * FANOUT, payloads, progress=False))
        latencies_s.append(time.perf_counter() - began_s)
    return latencies_s


def client(slo: str, jobs: int, folder: Path) -> None:
    """Runs beside the controller. Without an SLO, it measures the jobs alone."""
    while not roost.nodes():
        time.sleep(0.1)
    job_latencies_s("p99<10s", 10)
    if not slo:
        print(json.dumps(job_latencies_s(None, jobs)))
        return
    stop = threading.Event()

    def move_bytes() -> None:
        while not stop.is_set():
            roost.Function.lookup("shared.bulk").remote(os.urandom(BULK_BYTES))

    callers = [threading.Thread(target=move_bytes) for _ in range(BULK_CALLERS)]
    with batch_work(folder):
        for caller in callers:
            caller.start()
        time.sleep(2)
        print(json.dumps(job_latencies_s(slo, jobs)))
        stop.set()
    for caller in callers:
        caller.join()


def measure(shares: str, slo: str, jobs: int) -> list[float]:
    with Network() as network:
        head, (node,) = network.dumbbell(LINK_BYTES_PER_S, nodes=1)
        cluster = network.cluster(head)
        flags = ["--shares", shares, "--net-mb-per-s", LINK_BYTES_PER_S / 2**20, "--json"]
        started = node.start(
            *ROOST, "node", "--join", cluster.ticket, *flags,
            env=cluster.env_of("node"), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL,
        )  # fmt: skip
        started.stdout.readline()
        env = cluster.env_of("client")
        head.run(*ROOST, "deploy", APPS / "shared.py", env=env)
        words = ["--jobs", jobs, "--client", slo, network.folder]
        return json.loads(head.run(sys.executable, __file__, *words, env=env))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=200, help="a quarter of it where they miss")
    parser.add_argument("--multiple", type=float, default=3.0)
    parser.add_argument("--client", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.client:
        client(options.client[0], options.jobs, Path(options.client[1]))
        return
    print(describe_machine())
    alone_s = measure("both", "", options.jobs)
    target_s = options.multiple * percentile(alone_s, 99)
    slo = f"p99<{target_s * 1000:.0f}ms"
    print(f"target {slo}")
    for case in ("alone", "both", "cpu", "network"):
        jobs = options.jobs if case == "both" else options.jobs // 4
        seen_s = alone_s if case == "alone" else measure(case, slo, jobs)
        p50_s, p99_s = percentile(seen_s, 50), percentile(seen_s, 99)
        late = sum(each > target_s for each in seen_s)
        print(
            f"{case:8} p50 {p50_s * 1000:6.1f} ms, p99 {p99_s * 1000:6.1f} ms, "
            f"{p99_s / target_s:.2f} of the target; {late} of {len(seen_s)} late",
            flush=True,
        )


if __name__ == "__main__":
    main()
