"""A plain script's first result beside Ray's, and a grid search beside joblib's default backend.

Each turn is a new process with an empty home, so Roost's time includes its embedded server's start.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager

from contenders import PEERS, Contender, contender, ray
from rig import describe_machine, environment


@contextmanager
def script(name: str, *words: str) -> Iterator[Contender]:
    with tempfile.TemporaryDirectory(dir="/var/tmp") as home:
        env = environment() | {"ROOST_HOME": home}
        with contender([sys.executable, PEERS / name, *words], env) as started:
            yield started


def print_row(label: str, pairs: list[tuple[float, float]]) -> None:
    ours, peer = map(statistics.median, zip(*pairs, strict=True))
    ratios = [a / b for a, b in pairs]
    each = ", ".join(f"{ratio:.2f}" for ratio in ratios)
    print(f"| {label} | {ours:.2f} | {peer:.2f} | {statistics.median(ratios):.2f} | {each} |")


def first(turns: int) -> None:
    pairs = []
    for _ in range(1 + turns):
        with script("roost_first.py") as ours:
            ours_s = ours.ask("first")
        with ray("ray_first.py") as peer:
            pairs.append((ours_s, peer.ask("first")))
        # Ray's processes are still ending.
        time.sleep(1)
    # The first turn reads both from the disk.
    print_row("The first result", pairs[1:])


def grid(turns: int) -> None:
    times_s: dict[str, list[list[float]]] = {"roost": [], "loky": []}
    scores = set()
    for _ in range(turns):
        for backend, taken_s in times_s.items():
            with script("grid_search.py", backend) as searcher:
                searches = [searcher.figures("search", 0) for _ in range(2)]
            taken_s.append([each["time_s"] for each in searches])
            scores |= {str(each["scores"]) for each in searches}
    assert len(scores) == 1, scores
    for place, label in enumerate(("A process's first grid search", "Its second")):
        print_row(label, [(a[place], b[place]) for a, b in zip(*times_s.values(), strict=True)])


def main() -> None:
    parts = {"first": first, "grid": grid}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(parts)}")
    parser.add_argument("--turns", type=int, default=5)
    given = parser.parse_args()
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    print(f"{describe_machine()}\n\n| Seconds | Roost | Peer | Ratio | Each |\n{'|---' * 5}|")
    for name in given.parts or parts:
        parts[name](given.turns)


if __name__ == "__main__":
    main()
