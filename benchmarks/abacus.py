"""Adaptive placement against the fixed ones, on a live cluster whose clients have limited links.

    python benchmarks/abacus.py [--case NAME] [--seconds 15]

A run does as much as it can in a set time. An adaptive one starts at the client, and its time
includes finding out and moving. Each fixed placement runs before it and after it, since a machine's
speed drifts. Clients have one CPU, and the storage nodes share another.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import fmean

from network_rig import ROOST, Network, program
from rig import APPS, describe_machine
from roost.host.cgroups.files import own_cgroup, remove_when_empty

EXAMPLES = Path(__file__).parents[1] / "examples"
CLIENT_CPU, *_, NODE_CPU = sorted(os.sched_getaffinity(0)) * 2
CLIENT_BYTES_PER_S = 5e6
PARITY_CLIENT_BYTES_PER_S = {"slow link": 2e6, "fast link": 1.25e9}
PARITY_STORAGE_BYTES_PER_S = 20e6
# A fixed placement's rate is steady, so each of its two runs is this much of an adaptive one.
FIXED_SHARE = 1 / 6
BUSY_PROCESSES = 2
QUOTA_CORES = 0.4
# Room for one table of 100 MB, beside the zygotes and the hosts.
SCARCE_MB = 200
BROAD, NARROW = 0.6, 0.02
HEAD_START_S = 6.0

# Steps a second, and the side on which the mobile components ended.
Result = tuple[float, str]


class Client:
    def __init__(self, process: subprocess.Popen) -> None:
        self._process = process
        self._line()

    def begin(self, phase: str, seconds: float) -> None:
        print(json.dumps([phase, seconds]), file=self._process.stdin, flush=True)

    def result(self) -> Result:
        return tuple(json.loads(self._line()))

    def _line(self) -> str:
        return self._process.stdout.readline() or sys.exit("a client has failed")


class Bed:
    """A controller, with a cable to each storage node and to each client."""

    def __init__(
        self,
        network: Network,
        nodes: int,
        *flags: object,
        clients: int = 1,
        storage_bytes_per_s: float | None = None,
    ) -> None:
        self.folder, head, cables = network.folder, network.machine(), []
        for bytes_per_s in [storage_bytes_per_s] * nodes + [CLIENT_BYTES_PER_S] * clients:
            machine = network.machine()
            near, far = network.cable(head, machine, bytes_per_s)
            machine.ip(f"route add default via {near.address}")
            cables.append(((head, near), (machine, far)))
        self.storage = [machine for _, (machine, _) in cables[:nodes]]
        self._cables = cables[nodes:]
        self.cluster, self._flags = network.cluster(head), flags
        (app := self.folder / "app").mkdir()
        shutil.copy(APPS / "placements.py", app / "main.py")
        for name in ("search.py", "filestore.py"):
            shutil.copy(EXAMPLES / name, app)

    def join(self, *prefix: object) -> "Bed":
        nodes = []
        for number, machine in enumerate(self.storage, 1):
            name = f"storage-{number}"
            command = [*ROOST, "node", "--join", self.cluster.ticket, "--name", name, *self._flags]
            options = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
            env = self.cluster.env_of(name)
            nodes.append(machine.start(*prefix, *on(NODE_CPU), *command, env=env, **options))
        if not all(node.stdout.readline() for node in nodes):
            sys.exit("a node did not join")
        return self

    def set_link(self, bytes_per_s: float) -> None:
        for machine, end in self._cables[0]:
            machine.limit(end, bytes_per_s)

    @contextmanager
    def client(self, *words: object, number: int = 0) -> Iterator[Client]:
        machine, env = self._cables[number][1][0], self.cluster.env_of("client")
        command = [*on(CLIENT_CPU), *ROOST, "run", self.folder / "app", *words]
        process = machine.start(*command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        yield Client(process)
        process.stdin.close()
        process.wait()


def on(cpu: int) -> list[object]:
    return [program("taskset"), "-c", cpu]


def compare(
    bed: Bed,
    title: str,
    words: tuple[str, object],
    phases: list[str],
    seconds: float,
    prepare: Callable[[str], None] = lambda _: None,
) -> None:
    results: dict[tuple[str, str], list[Result]] = {}
    for place in ("client", "node", "adaptive", "node", "client"):
        with bed.client(words[0], place, words[1]) as client:
            for phase in phases:
                prepare(phase)
                client.begin(phase, seconds * (1 if place == "adaptive" else FIXED_SHARE))
                results.setdefault((phase, place), []).append(client.result())
    for phase in phases:
        client_rate, node_rate, adaptive = (
            fmean(rate for rate, _ in results[phase, place])
            for place in ("client", "node", "adaptive")
        )
        print(
            f"| {title}{f', {phase}' * (len(phases) > 1)} | {client_rate:,.1f} | {node_rate:,.1f} "
            f"| {adaptive:,.1f} | {results[phase, 'adaptive'][0][1]} "
            f"| {adaptive / max(client_rate, node_rate):.0%} | {adaptive / client_rate:.1f}× |",
            flush=True,
        )


def search(network: Network, seconds: float) -> None:
    bed, rng = Bed(network, 3).join(), random.Random(0)
    (folder := bed.folder / "texts").mkdir()
    for number in range(24):
        lines = (rng.randbytes(32).hex() + " needle" * (n % 1000 == 0) for n in range(32_000))
        (folder / f"{number}.txt").write_text("\n".join(lines))
    compare(bed, "Selective search", ("searching", folder), ["search"], seconds)


def loaded(network: Network, seconds: float) -> None:
    bed = Bed(network, 1).join()
    for _ in range(BUSY_PROCESSES):
        bed.storage[0].start(*on(NODE_CPU), sys.executable, "-c", "while True: pass")
    compare(bed, "Heavy filter, loaded server", ("crunching", "-"), ["crunch"], seconds)


def slower(network: Network, seconds: float) -> None:
    own = own_cgroup("cpu")
    if own is None or not os.access(own.path, os.W_OK) or own.version != 1:
        print("The slower server needs a cgroup v1 CPU controller to write to.", file=sys.stderr)
        return
    (cgroup := own.path / f"roost-bench-{os.getpid()}").mkdir()
    network.callback(remove_when_empty, [cgroup])
    (cgroup / "cpu.cfs_period_us").write_text("10000")
    (cgroup / "cpu.cfs_quota_us").write_text(str(round(10_000 * QUOTA_CORES)))
    enter = ("sh", "-c", 'echo $$ > "$0" && exec "$@"', cgroup / "cgroup.procs")
    bed = Bed(network, 1, "--no-cgroups").join(*enter)
    compare(bed, "Heavy filter, slower server", ("crunching", "-"), ["crunch"], seconds)


def parity(network: Network, seconds: float) -> None:
    """The nodes' links are limited too. With no limit anywhere, the two sides are about level."""
    bed = Bed(network, 3, storage_bytes_per_s=PARITY_STORAGE_BYTES_PER_S).join()
    speeds = PARITY_CLIENT_BYTES_PER_S
    words = ("striping", bed.folder / "disks")
    compare(bed, "Parity", words, list(speeds), seconds, lambda phase: bed.set_link(speeds[phase]))


def cache(network: Network, seconds: float) -> None:
    bed, phases = Bed(network, 1).join(), ["small inserts", "repeated reads"]
    compare(bed, "Cache", ("caching", bed.folder / "disks"), phases, seconds)


def memory(network: Network, seconds: float) -> None:
    """The less selective client is there first."""
    bed = Bed(network, 1, "--memory-mb", SCARCE_MB, clients=2).join()
    fixed = [("client", "client"), ("node", "client"), ("client", "node")]
    results: dict[tuple[str, str], list[list[Result]]] = {}
    for places in (*fixed, ("adaptive", "adaptive"), *fixed[::-1]):
        with ExitStack() as stack:
            broad, narrow = (
                stack.enter_context(bed.client("sieving", place, share, number=number))
                for number, (place, share) in enumerate(zip(places, (BROAD, NARROW), strict=True))
            )
            if places[0] == "adaptive":
                broad.begin("sieve", HEAD_START_S)
                first_side = broad.result()[1]
            for client in (broad, narrow):
                client.begin("sieve", seconds * (1 if places[0] == "adaptive" else FIXED_SHARE))
            results.setdefault(places, []).append([broad.result(), narrow.result()])
    print(f"\nBefore the other came, the filter that passes {BROAD:.0%} was at the {first_side}.\n")
    print(f"| Run | Passing {BROAD:.0%} | Passing {NARROW:.0%} | Mean time a block |")
    print("|---|---|---|---|")
    for places, runs in results.items():
        rates = [fmean(run[number][0] for run in runs) for number in (0, 1)]
        cells = (f"{rate:,.1f} at the {runs[0][n][1]}" for n, rate in enumerate(rates))
        kind = "adaptive" if places[0] == "adaptive" else "fixed"
        print(f"| {kind} | {' | '.join(cells)} | {fmean(1000 / rate for rate in rates):.2f} ms |")


CASES = {case.__name__: case for case in (search, loaded, slower, parity, cache, memory)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", choices=CASES, action="append", help="by default, all")
    parser.add_argument("--seconds", type=float, default=15.0, help="of each adaptive phase")
    arguments = parser.parse_args()
    print(f"{describe_machine()}. Rates are in calls a second.\n")
    print(
        "| Case | At the client | At the node | Adaptive | Ends at | Of the best | Of the client |"
    )
    print("|---|---|---|---|---|---|---|")
    for name in arguments.case or CASES:
        with Network() as network:
            CASES[name](network, arguments.seconds)


if __name__ == "__main__":
    main()
