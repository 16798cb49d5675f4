"""What pinning gains on this machine: a stack's throughput and p99, unpinned and pinned.

    sudo .venv/bin/python benchmarks/pinning.py
    sudo .venv/bin/python benchmarks/pinning.py --project shop --load 'wrk -d30 --latency URL'

It watches the stack under load, plans, and then runs the load in pairs of rounds, changing which of
the two goes first. The ratios are medians over the pairs. It undoes its pins however it ends, short
of a kill -9. Other flags, such as --domains 4, go to `roost pin plan`.
"""

import argparse
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from statistics import median
from typing import NamedTuple

from rig import APPS, describe_machine, environment

# As wrk, wrk2, hey and ab print them. A percentile without a unit is ab's, in milliseconds.
THROUGHPUT = re.compile(r"Requests(?:/sec| per second):\s*([\d.]+)")
P99 = re.compile(r"^\s*99(?:\.0+)?%+\s+(?:in )?([\d.]+) ?(us|ms|s|m|)", re.MULTILINE)
UNITS_MS = {"us": 0.001, "ms": 1, "": 1, "s": 1000, "m": 60_000}


class Round(NamedTuple):
    throughput: float
    p99_ms: float | None


def read_round(output: str, elapsed_s: float) -> Round:
    """A command that reports nothing is taken to do a fixed amount of work."""
    with suppress(ValueError, KeyError, IndexError, TypeError):
        figures = json.loads(output.strip().splitlines()[-1])
        return Round(float(figures["throughput"]), figures.get("p99_ms"))
    rate, tail = THROUGHPUT.search(output), P99.search(output)
    return Round(
        float(rate[1]) if rate else 1 / elapsed_s,
        float(tail[1]) * UNITS_MS[tail[2]] if tail else None,
    )


def run(*command: str, **options: object) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def own_load(command: str) -> Round:
    began_s = time.monotonic()
    return read_round(run("sh", "-c", command), time.monotonic() - began_s)


@contextmanager
def chatty_stack(options: argparse.Namespace) -> Iterator[tuple[str, Callable[[], Round]]]:
    """Chains of load, relay and store. Gives the project's name, and a round of its load."""
    project = f"roost-pinning-{os.getpid()}"
    program = ["python3", "-c", (APPS / "chatty.py").read_text()]
    label = f"com.docker.compose.project={project}"

    def load() -> Round:
        sizes = [str(options.seconds), str(options.payload_bytes)]
        clients = [
            subprocess.Popen(
                ["docker", "exec", f"{project}-load{n}", *program, "load", f"relay{n}", *sizes],
                stdout=subprocess.PIPE,
            )
            for n in range(options.chains)
        ]
        outputs = [client.communicate()[0] for client in clients]
        if any(client.returncode for client in clients):
            sys.exit("the load failed")
        rounds = [Round(**json.loads(output)) for output in outputs]
        return Round(sum(each.throughput for each in rounds), max(each.p99_ms for each in rounds))

    run("docker", "network", "create", "--internal", project)
    try:
        for n in range(options.chains):
            for service, command in (
                (f"store{n}", [*program, "store"]),
                (f"relay{n}", [*program, "relay", f"store{n}"]),
                (f"load{n}", ["sleep", "999999"]),
            ):
                run(
                    "docker", "run", "-d", "--name", f"{project}-{service}", "-l", label,
                    "-l", f"com.docker.compose.service={service}",
                    "--network", project, "--network-alias", service, options.image, *command,
                )  # fmt: skip
        yield project, load
    finally:
        if started := run("docker", "ps", "-aq", "-f", f"label={label}").split():
            run("docker", "rm", "-f", *started)
        run("docker", "network", "rm", project)


class Pins:
    """`roost pin` in a home of its own, so that your own histories and pins stay out of it."""

    def __init__(self) -> None:
        self._home = tempfile.mkdtemp(prefix="roost-pinning-", dir="/var/tmp")
        self._env = environment() | {"ROOST_HOME": self._home}
        self._command = [sys.executable, "-m", "roost", "pin"]
        say(f"If this is killed, run: ROOST_HOME={self._home} roost pin undo")

    def __call__(self, *words: str) -> dict:
        return json.loads(run(*self._command, *words, "--json", env=self._env))

    def watch(self, project: str, load: Callable[[], Round]) -> dict:
        command = [*self._command, "watch", "--project", project, "--duration", "1d", "--json"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, env=self._env, **pipes) as watching:
            try:
                if not (first := watching.stderr.readline()).startswith("Watching"):
                    sys.exit(first.strip())
                load()
            finally:
                watching.terminate()
                output, complaints = watching.communicate()
        if watching.returncode:
            sys.exit(complaints.strip())
        return json.loads(output)

    def close(self) -> None:
        # A second Ctrl-C must not cut the undo short. If that fails, its journal is kept.
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.SIG_IGN)
        self("undo")
        shutil.rmtree(self._home)


def compare(
    pins: Pins, project: str, load: Callable[[], Round], pairs: int, plan_flags: list[str]
) -> dict:
    watched = pins.watch(project, load)
    if pinned := [name for name, service in watched["services"].items() if service["cpus"]]:
        sys.exit(f"there is no unpinned baseline, since these are pinned: {', '.join(pinned)}")
    if not watched["edges"]:
        sys.exit(" ".join(["no traffic was seen between the services.", *watched["notes"]]))
    plan = pins("plan", *plan_flags)["services"]
    rounds: dict[str, list[Round]] = {"unpinned": [], "pinned": []}
    present = "unpinned"
    for pair in range(pairs):
        for state in sorted(rounds, reverse=pair % 2 == 0):
            if state != present:
                pins("apply" if state == "pinned" else "undo")
                present = state
            rounds[state].append(result := load())
            tail = "unknown" if result.p99_ms is None else f"{result.p99_ms:.3g} ms"
            say(f"pair {pair + 1}, {state}: {result.throughput:,.2f} a second, p99 {tail}")
    return {
        "machine": describe_machine(),
        "cpusets": sorted({placed["cpus"] for placed in plan.values()}),
        "ratios": {figure: ratios(rounds, figure) for figure in Round._fields},
        "rounds": {state: [each._asdict() for each in some] for state, some in rounds.items()},
    }


def ratios(rounds: dict[str, list[Round]], figure: str) -> dict[str, float] | None:
    """Pinned over unpinned."""
    values = [[getattr(each, figure) for each in rounds[key]] for key in ("pinned", "unpinned")]
    found = [new / old for new, old in zip(*values, strict=True) if new is not None and old]
    return {"median": median(found), "least": min(found), "most": max(found)} if found else None


def report(figures: dict) -> None:
    print(figures["machine"])
    print("The plan's cpusets:", "; ".join(figures["cpusets"]))
    for figure, title in (("throughput", "Throughput"), ("p99_ms", "p99 latency")):
        if (ratio := figures["ratios"][figure]) is None:
            print(f"{title}: the load command did not report it")
            continue
        verdict = ", so the pairs disagree" if ratio["least"] < 1 < ratio["most"] else ""
        spread = f"from {ratio['least']:.2f} to {ratio['most']:.2f}{verdict}"
        print(f"{title}, pinned over unpinned: {ratio['median']:.2f} ({spread})")


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("--project", help="your running Compose project")
    parser.add_argument(
        "--load",
        help="one round of load on it: wrk --latency, hey, ab, or any command whose\n"
        'last line is such as {"throughput": 1200, "p99_ms": 8.5}',
    )
    parser.add_argument("--pairs", type=int, default=5)
    parser.add_argument("--json", action="store_true")
    own = parser.add_argument_group("the built-in stack")
    own.add_argument("--image", default="python:3.12-slim", help="any with python3 and sleep")
    own.add_argument("--chains", type=int, default=max(2, (os.cpu_count() or 1) // 4))
    own.add_argument("--seconds", type=float, default=10, help="of one round")
    own.add_argument("--payload-bytes", type=int, default=16_384)
    options, plan_flags = parser.parse_known_args()
    if (options.project is None) != (options.load is None):
        parser.error("--project and --load go together")
    if min(options.pairs, options.chains, options.seconds, options.payload_bytes) <= 0:
        parser.error("numbers must be above 0")
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with ExitStack() as cleanup:
        if options.project is None:
            project, load = cleanup.enter_context(chatty_stack(options))
        else:
            project, load = options.project, lambda: own_load(options.load)
        cleanup.callback((pins := Pins()).close)
        figures = compare(pins, project, load, options.pairs, plan_flags)
    print(json.dumps(figures, indent=2)) if options.json else report(figures)


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as error:
        sys.exit(f"status {error.returncode} from: {' '.join(error.cmd)[:200]}")
    except KeyboardInterrupt:
        sys.exit(130)
