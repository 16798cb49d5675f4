"""Eight programs from PyPI, unedited, with their data on a storage node behind a slow link.

python benchmarks/programs.py [--mbit 4] [--keep FOLDER] [NAME...]. It needs root, iproute2 and
nats-server, and about four minutes. Every run must print and exit as plain Python does.
"""

import argparse
import json
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

from network_rig import ROOST, Machine, Network, program
from rig import APPS, describe_machine, environment
from roost.cli.printing import print_table
from roost.formats.splits import encode, read_plan, read_profile
from roost.model.components import CLIENT
from roost.policy.split.coign.network import Link
from roost.policy.split.coign.network import Network as Links
from roost.policy.split.coign.plans import SplitPlan, predict_s

PACKAGES = """
    pycodestyle==2.15.0 markdown==3.11.5 lizard==1.26.2 whoosh==2.7.4 pss==1.45 dirhash==0.5.0
    chardet==5.2.0 tabulate==0.10.0
"""
# The program; the arguments that are profiled; and those that are measured.
PROGRAMS = {
    "pycodestyle": ("-m pycodestyle", "data/seen/project", "--statistics -qq data/new/project"),
    "Markdown": ("-m markdown", "data/seen/notes.md", "-x toc data/new/notes.md"),
    "lizard": ("packages/bin/lizard", "data/seen/project", "-w -C 10 data/new/project"),
    "Whoosh": ("search_index.py", "data/seen/index import", "data/new/index 'raise OR error'"),
    "pss": ("packages/bin/pss", "lambda data/seen/tree", "-i -C 1 deprecat data/new/tree"),
    "dirhash": ("packages/bin/dirhash", "data/seen/tree", "-a sha256 data/new/tree"),
    "chardet": ("packages/bin/chardetect", "data/seen/orders/*", "--minimal data/new/orders/*"),
    "tabulate": ("order_table.py", "data/seen/orders region-1", "data/new/orders region-7"),
}
HEADER_BYTES = 66  # Ethernet, IP, and TCP with timestamps.


def prepare(folder: Path, env: dict[str, str]) -> None:
    for driver in ("search_index.py", "order_table.py"):
        shutil.copy(APPS / driver, folder)
    if not (folder / "packages").exists():
        install = ["pip", "install", "-q", "--python", sys.executable, "--target", "packages"]
        uv = [sys.executable, "-m", "uv", *install, "--compile-bytecode", *PACKAGES.split()]
        subprocess.run(uv, cwd=folder, check=True)
    if not (folder / "data").exists():
        maker = Path(__file__).with_name("program_data.py")
        subprocess.run([sys.executable, maker, folder / "data"], env=env, check=True)


class Bench:
    def __init__(self, folder: Path, env: dict[str, str], head: Machine) -> None:
        self.folder, self.env, self.head = folder, env, head

    def run(self, command: list[str], *, sees_data: bool = True) -> tuple[tuple, float, int]:
        """Its output and status, its time, and the bytes of TCP's payload that crossed the link."""
        hide = ["sh", "-c", 'mount -t tmpfs none data && exec "$@"', "sh"]
        prefix = [*self.head.prefix, *([] if sees_data else [program("unshare"), "-m", *hide])]
        before_bytes, began_s = self._link_bytes(), time.perf_counter()
        done = subprocess.run(
            [*prefix, *command], cwd=self.folder, env=self.env, capture_output=True
        )
        time_s = time.perf_counter() - began_s
        self.said = done.stderr.decode()
        print(f"{time_s:6.2f} s  {' '.join(command[1:]):.90}", file=sys.stderr)
        return (done.stdout, done.returncode), time_s, self._link_bytes() - before_bytes

    def _link_bytes(self) -> int:
        """At the client's end, which does not count what the link has dropped."""
        lines = Path(f"/proc/{self.head.pid}/net/dev").read_text().splitlines()
        counts = [int(each) for each in next(x for x in lines if "cable" in x).split()[1:]]
        return counts[0] + counts[8] - HEADER_BYTES * (counts[1] + counts[9])

    def words(self, *lines: str) -> list[str]:
        listed = ["sh", "-c", f"printf '%s\\0' {' '.join(lines)}"]
        return subprocess.check_output(listed, cwd=self.folder, text=True).split("\0")[:-1]

    def plan(self, name: str, *flags: str) -> SplitPlan:
        flags = ("--data", "data=storage", "--out", name, *flags)
        if self.run([*ROOST, "split", "plan", "--profile", "seen.json", *flags])[0][1]:
            sys.exit(self.said)
        return read_plan(self.folder / name).plan

    def profile(self, name: str, words: list[str]) -> tuple[tuple, float, int]:
        (self.folder / name).unlink(missing_ok=True)
        return self.run([*ROOST, "split", "profile", "--profile", name, *words])

    def measure(self, name: str) -> list[str]:
        command, seen, new = PROGRAMS[name]
        trial = self.words(command, new)
        plain, plain_s, _ = self.run([sys.executable, *trial])
        self.profile("seen.json", self.words(command, seen))
        # No plan sees this one. Predictions are made from it.
        results = {"profiled": self.profile("trial.json", trial)}
        plans = {
            "planned": self.plan("planned"),
            "whole": self.plan("whole", "--at", "main=storage"),
        }
        plans[CLIENT] = self._all_at_the_client()
        for each in plans:
            results[each] = self.run([*ROOST, "run", "--plan", each, *trial], sees_data=False)
            if results[each][0] != plain:
                sys.exit(f"{name}, {each}: it differs from plain Python\n{self.said}")
        if results["profiled"][0] != plain:
            sys.exit(f"{name}, profiled: it differs from plain Python")
        runs, made = read_profile(self.folder / "trial.json").runs, plans["planned"]
        times_s = {each: result[1] for each, result in results.items()}

        def bytes_of(each: str) -> list[str]:
            # On this link a second is a byte.
            counting = replace(plans[each].wishes, network=Links(Link(0, 1)))
            predicted = predict_s(replace(plans[each], wishes=counting), runs)
            return [f"{x / 1e3:,.1f}" for x in (predicted, results[each][2])]

        parted = ", ".join(kind.rpartition(":")[2] for kind in (*made.adopted, *made.functions))
        return [
            name, parted or made.main_site,
            *(f"{x:.2f}" for x in (plain_s, *map(times_s.get, (CLIENT, "whole", "planned")))),
            f"{times_s[CLIENT] / times_s['planned']:.2f}", f"{times_s['profiled'] / plain_s:.1f}",
            *bytes_of(CLIENT), *bytes_of("planned"),
        ]  # fmt: skip

    def _all_at_the_client(self) -> SplitPlan:
        file = read_plan(self.folder / "whole")
        plan = replace(file.plan, main_site=CLIENT, placements={}, class_sites={}, creations={})
        (self.folder / CLIENT).write_bytes(encode(replace(file, plan=plan)))
        return plan


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mbit", type=float, default=4)
    parser.add_argument("--keep", type=Path, help="where packages and data stay for another run")
    parser.add_argument("names", nargs="*", help=", ".join(PROGRAMS))
    given = parser.parse_args()
    with Network() as network:
        (folder := (given.keep or network.folder / "work").absolute()).mkdir(exist_ok=True)
        packages = {"PYTHONPATH": str(folder / "packages")}
        prepare(folder, environment() | packages)
        head, (node,) = network.dumbbell(given.mbit * 1e6 / 8, nodes=1)
        cluster = network.cluster(head)
        joining = ["--join", cluster.ticket, "--name", "storage-1", "--label", "storage"]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        node.start(*ROOST, "node", *joining, env=cluster.env_of("node"), **quiet)
        bench = Bench(folder, cluster.env_of("client") | packages, head)
        while not json.loads(bench.run([*ROOST, "nodes", "--json"])[0][0])["nodes"]:
            time.sleep(0.2)
        print(describe_machine())
        print(bench.run([*ROOST, "split", "network", "storage"])[0][0].decode(), flush=True)
        rows = [bench.measure(name) for name in given.names or PROGRAMS]
    figures = "PLAIN,CLIENT,WHOLE,PLANNED,GAIN,PROFILING,CLIENT KB,MEASURED,PLAN KB,MEASURED"
    print_table(["PROGRAM", "PLAN", *(f">{name}" for name in figures.split(","))], rows)


if __name__ == "__main__":
    main()
