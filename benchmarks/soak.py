"""A mixed load with kills and redeploys, and what it leaves behind. Exits 1 on a leak.

The server is measured from outside and at rest, after a warm-up and at the end. At rest the load
has stopped, its records have expired, and only one app with one worker is deployed.
"""

import argparse
import os
import sqlite3
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

import roost
from rig import Roost, describe_machine, roost_server
from roost.controller.calls.queries import MAX_UNCOLLECTED
from roost.controller.records.retention import BLOB_GRACE_S
from roost.host.cgroups.files import own_cgroup
from roost.host.cgroups.manager import CONTROLLERS
from roost.server.process import name_after
from roost.worker.linux.proctree import descendants
from soak_load import Load

# Each round of the warm-up does the work of this much paced load, however long that takes. It does
# it with no rest, so that the server has met its largest burst before it is first measured.
ROUND_WORK_S = 12
# The warmth policy lives through this many of its minutes, however long the soak is.
POLICY_MINUTES = 180
# The server, its spare interpreter, and the veteran's zygote and worker.
PROCESSES_AT_REST = 4
MB = 2**20

# By how much each may grow. Allocators and SQLite keep the most that they have ever needed, and
# the pool of threads grows with the largest burst. All else must come back exactly.
ALLOWED = {"server memory, MB": 8.0, "other memory, MB": 1.0, "database, MB": 4.0, "threads": 6}

Figures = dict[str, float]


def marked_processes(marker: str) -> set[int]:
    """By what they have inherited, which also finds those that have left the server's tree."""
    found = set()
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            if f"TMPDIR={marker}\0".encode() in Path(f"/proc/{pid}/environ").read_bytes():
                found.add(int(pid))
    return found


def status(pid: int, field: str) -> int:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next((int(line.split()[1]) for line in lines if line.startswith(f"{field}:")), 0)


def cgroups(home: Path) -> list[str]:
    places = {own.path for own in map(own_cgroup, CONTROLLERS) if own is not None}
    tops = [top for place in places for top in place.glob(f"{name_after(home)}*")]
    return [folder for top in tops for folder, _, _ in os.walk(top)]


def files(home: Path, scratch: str, archives: set[str]) -> Iterator[os.stat_result]:
    """But for the database, the code that it refers to, and blobs within their stated grace."""
    spared_since = time.time() - BLOB_GRACE_S - 30
    for path in (*home.rglob("*"), *Path(scratch).rglob("*")):
        stat = path.lstat()
        is_blob = path.parent == home / "blobs" and path.is_file()
        spared = is_blob and (path.name in archives or stat.st_mtime > spared_since)
        if not (spared or path.name.startswith("roost.db")):
            yield stat


def measure(server: Roost, scratch: str) -> Figures:
    home = server.folder / "home"
    others = {*descendants(server.pid), *marked_processes(scratch)} - {server.pid}
    with closing(sqlite3.connect(f"file:{home}/roost.db?mode=ro", uri=True)) as db:
        records, logs, versions, profiles = (
            db.execute(f"SELECT count(*) FROM {table}").fetchone()[0]
            for table in ("calls", "logs", "versions", "profiles")
        )
        query = "SELECT json_extract(version, '$.code.archive') FROM versions"
        archives = {archive for (archive,) in db.execute(query)}
    found = list(files(home, scratch, archives))
    return {
        "server memory, MB": status(server.pid, "RssAnon") / 1024,
        "other memory, MB": sum(status(pid, "RssAnon") for pid in others) / 1024,
        "descriptors": sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in (server.pid, *others)),
        "processes": 1 + len(others),
        "threads": sum(status(pid, "Threads") for pid in (server.pid, *others)),
        "cgroups": len(cgroups(home)),
        "database, MB": (home / "roost.db").stat().st_size / MB,
        "records and logs": records + logs,
        "versions": versions,
        "profiles": profiles,
        "other files": len(found),
    }


def at_rest(server: Roost, scratch: str, patience_s: float) -> Figures:
    """Once all has expired and nothing changes any more; or as things are when the time is up."""
    deadline_s, last = time.monotonic() + patience_s, None
    while True:
        time.sleep(1)
        # Something that it was looking at has just gone.
        with suppress(FileNotFoundError, ProcessLookupError):
            now = measure(server, scratch)
            counts = {name: value for name, value in now.items() if name not in ALLOWED}
            left = (now["records and logs"], now["versions"], now["processes"])
            if time.monotonic() > deadline_s or (counts, left) == (last, (0, 1, PROCESSES_AT_REST)):
                return now
            last = counts


def cpu_s(pid: int) -> float:
    """With the children that it has waited for."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def soak(seconds: float, warm_up_rounds: int, scratch: str) -> list[str]:
    """What is wrong."""
    retention_s = min(10.0, max(3.0, seconds / 10))
    flags = ["--retention-days", retention_s / 86400, "--log-level", "error"]
    flags += ["--label", "storage", "--label", "steady"]
    with roost_server(*flags, "--minute-s", min(60, max(1, seconds / POLICY_MINUTES))) as server:
        load, patience_s = Load(server), 3 * retention_s + 5
        with load.deployed():
            # The server keeps this many unread results in memory, which would take long to fill.
            unread = roost.Function.lookup("soaked.echo").spawn_map(range(MAX_UNCOLLECTED))
            for _ in range(warm_up_rounds):
                load.rush(ROUND_WORK_S)
            unread.wait()
        before = at_rest(server, scratch, patience_s)
        with load.deployed(), load.running(load.uses):
            time.sleep(seconds)
        after = at_rest(server, scratch, patience_s)
        used_s = cpu_s(server.pid)
    print(f"{seconds / 60:g} minutes on {describe_machine()}; the server used {used_s:.0f} CPU s")
    load.print_counts()
    print(f"\n{'At rest':20}{'Warm':>10}{'End':>10}{'Allowed':>10}")
    faults = []
    for name, first in before.items():
        allowed = ALLOWED.get(name, 0)
        print(f"{name:20}{round(first, 1):10g}{round(after[name], 1):10g}{allowed:+10g}")
        if after[name] > first + allowed:
            faults.append(f"leak: {name}")
    if left := [*marked_processes(scratch), *cgroups(server.folder / "home")]:
        faults.append(f"left after the server stopped: {left}")
    return faults + load.faults()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=15, help="of load, after the warm-up")
    parser.add_argument("--warm-up-rounds", type=int, default=15)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="roost-soak-", dir="/var/tmp") as scratch:
        os.environ["TMPDIR"] = scratch
        faults = soak(args.minutes * 60, args.warm_up_rounds, scratch)
    print("", *faults or ["No leak."], sep="\n")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
