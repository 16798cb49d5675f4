"""Five uneven workloads: Roost with no options, beside Ray and Dask. `make bench-uneven` runs it.

It must be started as root, in a network namespace with only loopback. A ratio is the median of the
paired ratios, followed by their range.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any

from contenders import PEERS, Contender, contender, dask, ray
from memory_box import MemoryBox, memory_box
from network_rig import program
from rig import APPS, deploy, describe_machine, roost_server
from uneven_settings import TRIED, Settings
from values_rounds import HEADER, column, print_alone, print_paired, take_turns

# For all of a contender's processes, its client included.
BUDGET_MB = 2560
BEGUN_FILE = "UNEVEN_BEGUN_FILE"

Figures = dict[str, Any]
Start = Callable[[MemoryBox, dict[str, str]], AbstractContextManager[Contender]]


@contextmanager
def start_roost(box: MemoryBox, variables: dict[str, str]) -> Iterator[Contender]:
    with roost_server("--log-level", "error", prefix=box.prefix) as server:
        flags = ["--env", f"{BEGUN_FILE}={variables[BEGUN_FILE]}"]
        deploy("uneven_app.py", "uneven", server.env, flags=flags)
        command = [*box.prefix, sys.executable, PEERS / "roost_uneven.py"]
        with contender(command, server.env | variables) as client:
            yield client


def start_peer(
    peer: str, settings: Settings, box: MemoryBox, variables: dict[str, str]
) -> AbstractContextManager[Contender]:
    start, script = {"Ray": ray, "Dask": dask}[peer], f"{peer.lower()}_uneven.py"
    return start(script, box.prefix, UNEVEN_SETTINGS=json.dumps(settings), **variables)


class Entrant(ExitStack):
    """A contender in its own memory budget. It starts at its first turn, and after a failure."""

    def __init__(self, start: Start, folder: str, *, is_kept: bool = True) -> None:
        super().__init__()
        self._start, self._is_kept = start, is_kept
        self._variables = {BEGUN_FILE: f"{folder}/begun", "PYTHONPATH": str(APPS)}
        self._running: tuple[MemoryBox, Contender] | None = None

    def turn(self, workload: str, seeds: Iterator[int]) -> Figures:
        if self._running is None:
            box = self.enter_context(memory_box(BUDGET_MB))
            self._running = box, self.enter_context(self._start(box, self._variables))
        box, client = self._running
        kills, _ = box.kills, box.take_peak_mb()
        try:
            figures: Figures = client.figures(workload, next(seeds))
        except EOFError:
            figures = {"error": "its client ended"}
        figures |= {"kills": box.kills - kills, "peak_mb": box.take_peak_mb()}
        if "error" in figures or not self._is_kept:
            self._running = None
            self.close()
        return {"all_s": float("inf"), "reruns": 0} | figures


def mishaps(turns: list[Figures]) -> str:
    counts = {
        "killed by the kernel": sum(column(turns, "kills")),
        "run again": sum(column(turns, "reruns")),
        "failed turns": sum("error" in each for each in turns),
    }
    said = [f"{count} {what}" for what, count in counts.items() if count]
    return "; ".join([*said, *{each["error"] for each in turns if "error" in each}]) or "none"


def check_equal(workload: str, turns: list[Figures]) -> None:
    digests = {each["digest"] for each in turns if "digest" in each}
    assert len(digests) <= 1, f"the results of {workload} differ"


def race(workload: str, seeds: range, folder: str) -> dict[str, float]:
    """Print a workload's rows. Returns Roost's ratio to each peer with its default settings."""
    with ExitStack() as stack:
        # A new server has no profile. The peers keep their warm workers.
        entrants = {"Roost": Entrant(start_roost, folder, is_kept=False)}
        for peer, tried in TRIED[workload].items():
            entrants[f"{peer}, tuned"] = Entrant(partial(start_peer, peer, tried[0]), folder)
            entrants[f"{peer}, defaults"] = Entrant(partial(start_peer, peer, {}), folder)
        turns = {
            name: partial(stack.enter_context(entrant).turn, workload, iter(seeds))
            for name, entrant in entrants.items()
        }
        taken = take_turns(turns, len(seeds), warm_ups=0)
    check_equal(workload, [each for turns in taken.values() for each in turns])
    times_s = {name: column(turns, "all_s") for name, turns in taken.items()}
    ours_s = times_s.pop("Roost")
    for name, theirs_s in times_s.items():
        print_paired(f"{workload}, s", ours_s, name, theirs_s, "≤ 1.1" if "tuned" in name else "")
    for name, turns in taken.items():
        peak_mb = max(column(turns, "peak_mb"))
        print(
            f"| {workload}, peak MB and mishaps | | {name} | {peak_mb:,.0f} | | {mishaps(turns)} |"
        )
    return {
        name: statistics.median(a / b for a, b in zip(ours_s, theirs_s, strict=True))
        for name, theirs_s in times_s.items()
        if "defaults" in name
    }


def search(workloads: list[str], peer: str, seeds: range, folder: str) -> None:
    """Time each setting of a peer. One that several workloads try is started only once."""
    by_settings: dict[str, list[str]] = {}
    for workload in workloads:
        for settings in TRIED[workload][peer]:
            by_settings.setdefault(json.dumps(settings), []).append(workload)
    for text, names in by_settings.items():
        with Entrant(partial(start_peer, peer, json.loads(text)), folder) as entrant:
            for name in names:
                turns = [entrant.turn(name, iter([seed])) for seed in seeds]
                mean_s = statistics.mean(column(turns, "all_s"))
                print(f"| {name} | {peer} | {text} | {mean_s:.2f} | {mishaps(turns)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"of {', '.join(TRIED)}")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seed", type=int, default=4, help="of the first round's order of inputs")
    parser.add_argument("--search", choices=("Ray", "Dask"), help="time that peer's settings")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(TRIED):
        parser.error(f"no workload is named {min(unknown)}: choose from {', '.join(TRIED)}")
    workloads = options.workloads or list(TRIED)
    seeds = range(options.seed, options.seed + options.rounds)
    subprocess.run([program("ip"), "link", "set", "lo", "up"], check=True)
    print(f"{describe_machine()}, {BUDGET_MB:,} MB for each contender\n", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        if options.search:
            print(f"| Workload | Peer | Settings | Mean s | Mishaps |\n{'|---' * 5}|")
            search(workloads, options.search, seeds, folder)
            return
        print(HEADER)
        ratios = [race(workload, seeds, folder) for workload in workloads]
    for name in ratios[0]:
        mean = statistics.geometric_mean(each[name] or float("nan") for each in ratios)
        print_alone(f"Geometric mean of the ratios to {name}", [mean], "≤ 0.5")


if __name__ == "__main__":
    main()
