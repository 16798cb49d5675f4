"""A cluster under a steady load with kills and redeploys, and then under ten times that load.

It exits with 1 on a wrong or lost answer, or if memory, descriptors or disk do not level off.
Blobs and the nodes' code are kept for up to 15 minutes, so in much less than an hour the disks
are still filling. It needs root, nats-server and PostgreSQL.
"""

import argparse
import csv
import os
import shutil
import signal
import statistics
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import uvloop

from overload import WORK, Target, allow_many_connections, overload
from rig import describe_machine, percentile
from roost.worker.linux.proctree import descendants
from soak import Figures, cpu_s
from soak_cluster_load import ClusterLoad
from soak_machines import CACHE_GB, RETENTION_S, Cluster, running_cluster

SAMPLE_EVERY_S = 5
WINDOWS = 6
# The last window's median is compared with the window that begins at half time. Workers come and go
# with every kill and redeploy, so it is compared with a high percentile of that window.
BASE_WINDOW, BASE_PERCENT = 3, 90
# By how much it may be higher, by unit.
ALLOWED = {"memory MB": 4, "descriptors": 8, "processes": 4, "disk MB": 16}
# The leader is killed only in this first share of the time, and the standby after that, so that
# one controller leads for long enough to show a leak.
FAILOVER_SHARE = 1 / 3
FACTOR = 10


def kill_machines(load: ClusterLoad, seconds: float, every_s: float) -> None:
    """A controller and the node in turn."""
    began_s = time.monotonic()
    for turn in range(1, int(seconds / every_s)):
        time.sleep(max(0, began_s + turn * every_s - time.monotonic()))
        if turn % 2 == 0:
            load.use_once(load.kill_node)
        elif turn * every_s < seconds * FAILOVER_SHARE:
            load.use_once(load.kill_leader)
        else:
            load.use_once(load.kill_standby)


def soak(cluster: Cluster, load: ClusterLoad, seconds: float, kill_every_s: float) -> list[Figures]:
    samples = []
    killer = threading.Thread(target=kill_machines, args=(load, seconds, kill_every_s), daemon=True)
    with load.running(load.uses | load.changes), open(cluster.folder / "samples.csv", "w") as file:
        table = csv.writer(file)
        table.writerow(["seconds", *cluster.sample(load.veterans)])
        killer.start()
        began_s = time.monotonic()
        for at_s in range(SAMPLE_EVERY_S, int(seconds) + 1, SAMPLE_EVERY_S):
            time.sleep(max(0, began_s + at_s - time.monotonic()))
            samples.append(cluster.sample(load.veterans))
            table.writerow([at_s, *(round(value, 1) for value in samples[-1].values())])
            file.flush()
        killer.join()
    return samples


def judge(samples: list[Figures], minutes: float) -> list[str]:
    """Print each window's medians, and return what has not levelled off."""
    size = len(samples) // WINDOWS
    windows = [samples[number * size :][:size] for number in range(WINDOWS)]
    ends = "".join(f"{minutes * (number + 1) / WINDOWS:8.3g}" for number in range(WINDOWS))
    print(f"\n{'Median, up to minute':40}{ends}{'Limit':>8}")
    faults = []
    for unit, allowed in ALLOWED.items():
        for name in (name for name in samples[0] if name.endswith(unit)):
            medians = [statistics.median(each[name] for each in window) for window in windows]
            base = [each[name] for each in windows[BASE_WINDOW]]
            limit = percentile(base, BASE_PERCENT) + allowed
            print(f"{name:40}", *(f"{figure:8.1f}" for figure in (*medians, limit)), sep="")
            if medians[-1] > limit:
                faults.append(f"still growing: {name}")
    return faults


def overload_cluster(
    cluster: Cluster, load: ClusterLoad, soaked_s: float, seconds: float
) -> list[str]:
    """The usual load goes on meanwhile, and until the cluster has recovered."""
    # These arrive on time. The other uses get more clients, each of which waits for its answers.
    urls = {load.paced_call: cluster.front.url + WORK, load.web_request: load.web_url}
    targets = [
        Target(use.__name__, url, FACTOR * load.done[use.__name__] / soaked_s)
        for use, url in urls.items()
    ]
    others = {use: rest_s for use, rest_s in load.uses.items() if use not in urls}
    print(f"\n{FACTOR} times the usual load, with no kills or redeploys\n")
    with load.running(others), ExitStack() as crowd:

        def begin() -> None:
            for _ in range(FACTOR - 1):
                crowd.enter_context(load.running(others, seconds))

        return uvloop.run(overload(cluster.front, targets, seconds, begin))


def used_cpu_s() -> float:
    """Of this process and all that it started, but for the workers of nodes that were killed."""
    total_s = 0.0
    for pid in (os.getpid(), *descendants(os.getpid())):
        with suppress(FileNotFoundError, ProcessLookupError):
            total_s += cpu_s(pid)
    return total_s


def run(folder: Path, args: argparse.Namespace) -> list[str]:
    seconds = args.minutes * 60
    print(f"{args.minutes:g} minutes on {describe_machine()}")
    print(f"Records are kept for {RETENTION_S} s, and caches hold {CACHE_GB} GB")
    with running_cluster(folder) as cluster:
        load = ClusterLoad(cluster)
        samples = soak(cluster, load, seconds, args.kill_every_s)
        print(f"The cluster and its clients used about {used_cpu_s() / seconds:.2f} cores")
        age_s = time.monotonic() - load.veteran_since_s
        print(f"The oldest worker has lived for {age_s / 60:.0f} minutes")
        load.print_counts()
        faults = judge(samples, args.minutes)
        faults += overload_cluster(cluster, load, seconds, args.overload_s)
        broken = load.broken_promises()
        print(f"\n{len(load.acknowledged):,} calls were followed to their final records.")
    faults += [f"left after the cluster stopped: {each}" for each in cluster.left_behind()]
    return faults + broken[:20] + load.faults()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=60, help="of the usual load")
    parser.add_argument("--kill-every-s", type=float, default=90, help="a controller or a node")
    parser.add_argument("--overload-s", type=float, default=60)
    parser.add_argument("--logs", type=Path, help="a folder to copy the logs and samples to")
    args = parser.parse_args()
    if args.minutes < 1:
        parser.error("--minutes must be 1 or more")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.stdout.reconfigure(line_buffering=True)
    allow_many_connections()
    with tempfile.TemporaryDirectory(prefix="roost-soak-", dir="/var/tmp") as name:
        try:
            faults = run(folder := Path(name), args)
        finally:
            if args.logs:
                args.logs.mkdir(parents=True, exist_ok=True)
                for file in (*folder.glob("*.csv"), *folder.glob("*/*.log")):
                    shutil.copy(file, args.logs / "-".join(file.relative_to(folder).parts))
    print("", *faults or ["Everything levelled off, and nothing was lost."], sep="\n")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
