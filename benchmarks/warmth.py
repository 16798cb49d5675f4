"""How fast `roost replay` is on a trace of the size of Azure's (2 GB), which it makes up.

    python benchmarks/warmth.py [--folder FOLDER] [--days 14] [--functions 46000]

It times the whole command for each warmth policy, as a ratio to the time that `numpy.loadtxt` takes
just to parse the trace's invocation files.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from azure_like import DAY_MIN, write_trace
from rig import describe_machine, environment

REPLAY = [sys.executable, "-m", "roost", "replay"]
TIMED = ["fixed:10", "hybrid", "forecast"]
INVOCATIONS = "invocations_per_function_md.anon.d*.csv"
SAMPLE_EVERY_S = 0.25


def process_tree(pid: int) -> Iterator[int]:
    yield pid
    with suppress(OSError):
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in children.read_text().split():
                yield from process_tree(int(child))


def memory_mb(root: int) -> tuple[float, float]:
    """RSS, which counts a shared page once for each process, and PSS, which counts it once."""
    sums_kb = {"Rss:": 0, "Pss:": 0}
    for pid in process_tree(root):
        with suppress(OSError):
            for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines():
                key, value, *_ = line.split()
                if key in sums_kb:
                    sums_kb[key] += int(value)
    return sums_kb["Rss:"] / 1024, sums_kb["Pss:"] / 1024


def children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def time_loadtxt(folder: Path) -> tuple[float, float]:
    """Elapsed and CPU seconds."""
    began_s, began_cpu_s = time.perf_counter(), time.process_time()
    for path in sorted(folder.glob(INVOCATIONS)):
        np.loadtxt(path, np.int32, delimiter=",", skiprows=1, usecols=range(4, 4 + DAY_MIN))
    return time.perf_counter() - began_s, time.process_time() - began_cpu_s


def time_replay(folder: Path, policy: str, by: str) -> tuple[float, float, np.ndarray, dict]:
    """Elapsed and CPU seconds, the peaks of `memory_mb`, and the command's answer."""
    command = [*REPLAY, str(folder), "--policy", policy, "--by", by, "--json"]
    samples, over = [(0.0, 0.0)], threading.Event()

    def sample(pid: int) -> None:
        while not over.wait(SAMPLE_EVERY_S):
            samples.append(memory_mb(pid))

    began_s, began_cpu_s = time.perf_counter(), children_cpu_s()
    pipe = subprocess.PIPE
    with subprocess.Popen(command, env=environment(), stdout=pipe, stderr=pipe, text=True) as run:
        threading.Thread(target=sample, args=[run.pid], daemon=True).start()
        answer, said = run.communicate()
        over.set()
    elapsed_s, cpu_s = time.perf_counter() - began_s, children_cpu_s() - began_cpu_s
    if run.returncode:
        sys.exit(said)
    return elapsed_s, cpu_s, np.max(samples, axis=0), json.loads(answer)


def time_policies(folder: Path, policies: list[str], by: str) -> None:
    # So that neither side pays for the disk.
    for path in folder.glob("*.csv"):
        path.read_bytes()
    parse_s, parse_cpu_s = time_loadtxt(folder)
    print(describe_machine(), end="\n\n")
    print("| | Elapsed | Ratio | CPU | Peak of summed RSS | Of summed PSS | Cold starts |")
    print("|---|---|---|---|---|---|---|")
    print(f"| `numpy.loadtxt` | {parse_s:.1f} s | 1.00 | {parse_cpu_s:.1f} s | | | |", flush=True)
    for policy in policies:
        elapsed_s, cpu_s, (rss_mb, pss_mb), answer = time_replay(folder, policy, by)
        print(
            f"| `{policy}` | {elapsed_s:.1f} s | {elapsed_s / parse_s:.2f} | {cpu_s:.1f} s "
            f"| {rss_mb:,.0f} MB | {pss_mb:,.0f} MB | {answer['policies'][0]['cold_starts']:,} |",
            flush=True,
        )
    sizes = "{minutes:,} minutes, {apps:,} apps, {functions:,} functions"
    print(f"\n{sizes.format(**answer['trace'])}; by {by}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--policy", action="append", help="instead of the usual ones; repeatable")
    parser.add_argument("--by", choices=["app", "function"], default="app")
    parser.add_argument("--folder", type=Path, help="keep the made-up trace here, or reuse it")
    parser.add_argument("--days", type=int, default=14)
    parser.add_argument("--functions", type=int, default=46_000, help="in each day's file")
    options = parser.parse_args()
    # /var/tmp is on a disk, and /tmp may be memory.
    with tempfile.TemporaryDirectory(prefix="roost-bench-", dir="/var/tmp") as temporary:
        folder = options.folder or Path(temporary)
        if not any(folder.glob(INVOCATIONS)):
            write_trace(folder, options.days, options.functions)
        time_policies(folder, options.policy or TIMED, options.by)


if __name__ == "__main__":
    main()
