"""Makes this release's samples with the real product. `samples.py` has the command and the rule."""

import argparse
import io
import json
import os
import pwd
import re
import shutil
import socket
import sqlite3
import subprocess
import sys
import tarfile
import zipfile
from contextlib import chdir, closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path

import roost
from cluster.machines import Machines
from daemons import Nats, Postgres, own_network, program
from harness import User
from released.filling import fill, queue_calls
from released.samples import CLUSTER_PORT, ENGINE, KEEP_ALL, SAMPLES, pinning
from roost.formats.graphs.history import Edge, Run, Service
from roost.pin.files import add_run, home_history
from roost.records.entities import KINDS

# `roost run` stores its folder, so this one says nothing of the machine or its user.
WORKSHOP = Path("/tmp/roost-sample")
# Caches and scratch space, which a backup may lack.
LEFT_OUT = re.compile(r"(^|/)(envs|nodes|scratch|kernel|nats|__pycache__)/|\.(lock|log)$")


def make_sqlite(folder):
    with closing(User(folder)) as user:
        server = user.serve(*KEEP_ALL, "--label", "storage")
        notes = fill(server)
        user.roost("split", "profile", "mover.py")
        # A profile names the folders of the Python that made it.
        text = (profile := folder / "split-profile.json").read_text()
        for prefix in (sys.prefix, sys.base_prefix):
            text = text.replace(prefix, "/made-up/python")
        profile.write_text(text)
        user.roost("split", "network", "storage")
        user.roost("split", "plan")
        assert server.stop() == 0
        server = user.serve(*KEEP_ALL, "--nodes", 0)
        notes["calls"] |= queue_calls(server, notes["tokens"])
        assert server.stop() == 0
    with closing(sqlite3.connect(user.home / "roost.db")) as db:
        kinds = {kind for (kind,) in db.execute("SELECT kind FROM entities")}
    # The cluster's sample has the first two, the third needs S3, and the last ends with its worker.
    elsewhere = {"ticket", "member", "blob_place", "holding"}
    assert kinds | elsewhere == set(KINDS.values()), f"filling.py stores only {kinds}"
    return notes


def make_postgres(folder):
    with Nats(folder / "nats") as nats, Postgres() as postgres, closing(Machines(folder)) as all_:
        flags = ("--bus", nats.url, "--store", postgres.url, "--blobs", folder / "blobs")
        server = all_.serve("head", *flags, *KEEP_ALL, "--port", CLUSTER_PORT)
        node = all_.join(server, "node", "--label", "storage")
        notes = fill(server)
        node.terminate()
        assert node.wait(60) == 0
        notes["calls"] |= queue_calls(server, notes["tokens"])
        assert server.stop() == 0
        dump = [program("pg_dump"), "--schema=roost", "--no-owner", "-f", folder / "roost.sql"]
        subprocess.run([*dump, postgres.url], check=True)
    # A controller's home is not part of a backup.
    shutil.rmtree(folder / "head/home")
    return notes


def make_pin(folder):
    rows = (f"{cpu},{cpu},{cpu // 4},{cpu // 4},{cpu // 4}\n" for cpu in range(8))
    (folder / "machine").write_text("# CPU,Core,Socket,Node,L3\n" + "".join(rows))
    with pinning(folder) as (engine, roost_pin), chdir(folder):
        watched = roost_pin("watch", "--project", "shop", "--duration", 0.5)
        # A made-up engine has no traffic to watch.
        services = dict.fromkeys(watched["services"], Service(cpu_cores=1.5))
        edges = [Edge("web", "api", 10**9, 10**6), Edge("jobs", "mail", 10**9, 10**6)]
        add_run(home_history("shop"), "shop", Run(datetime.now(UTC), 3600, services, edges), None)
        plan = roost_pin("plan", "--project", "shop", "--topology", "machine")
        roost_pin("apply")
        journal = folder / "home/pin/journal.json"
        journal.write_text(journal.read_text().replace(str(engine.socket), ENGINE))
        return {"cpus": {name: each["cpus"] for name, each in plan["services"].items()}}


def pack(folder):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:xz") as archive:
        for path in sorted(folder.rglob("*")):
            name = str(path.relative_to(folder))
            if path.is_file() and not LEFT_OUT.search(name):
                check_bytes(name, data := path.read_bytes())
                member = tarfile.TarInfo(name)
                member.size, member.mode = len(data), path.stat().st_mode & 0o777
                archive.addfile(member, io.BytesIO(data))
    return packed.getvalue()


def check_bytes(name, data):
    """Nothing of this machine may be in a sample."""
    if data.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            data += b"".join(map(archive.read, archive.namelist()))
    if name.endswith(".sql"):
        data += b"".join(bytes.fromhex(x.decode()) for x in re.findall(rb"\\x([0-9a-f]+)", data))
    home = pwd.getpwuid(os.getuid()).pw_dir
    places = (Path(__file__).parents[2], sys.prefix, home, Path(os.__file__).parent)
    for own in (*(re.escape(f"{place}/") for place in places), rf"\b{socket.gethostname()}\b"):
        assert not re.search(own.encode(), data), f"{name} holds {own}"
    found = re.search(rb"://(?!127\.0\.0\.1)[\w.-]+|/tmp/(?!roost-sample)[\w.-]+", data)
    assert not found, f"{name} holds {found[0]}"


@contextmanager
def workshop():
    WORKSHOP.mkdir(mode=0o755)
    try:
        (WORKSHOP / "scratch").mkdir()
        # A deploy stores the settings of the package index.
        for name in [name for name in os.environ if name.startswith(("UV_", "PIP_", "XDG_"))]:
            del os.environ[name]
        os.environ.update(HOME=str(WORKSHOP), PIP_CONFIG_FILE=os.devnull, UV_NO_CONFIG="1")
        os.environ["TMPDIR"] = str(WORKSHOP / "scratch")
        with own_network():
            yield
    finally:
        shutil.rmtree(WORKSHOP)


def main():
    makers = {"sqlite": make_sqlite, "postgres": make_postgres, "pin": make_pin}
    parser = argparse.ArgumentParser(description="Add this release's samples.")
    parser.add_argument("--afresh", action="store_true", help="replace them, if it is unreleased")
    parser.add_argument("--only", choices=makers, action="append")
    asked, target = parser.parse_args(), SAMPLES / roost.__version__
    if target.exists() and not asked.afresh:
        parser.error(f"{roost.__version__} has its samples, and released ones never change")
    with workshop():
        for kind in asked.only or makers:
            (folder := WORKSHOP / kind).mkdir()
            notes = json.dumps(makers[kind](folder), indent=1, ensure_ascii=False).encode()
            check_bytes(f"{kind}.json", notes)
            packed = pack(folder)
            target.mkdir(parents=True, exist_ok=True)
            (target / f"{kind}.json").write_bytes(notes + b"\n")
            (target / f"{kind}.tar.xz").write_bytes(packed)


if __name__ == "__main__":
    main()
