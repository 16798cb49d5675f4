"""Stand-ins for the public images that deploy/ names, made from this machine's Debian packages."""

import re
import shutil
import subprocess
from pathlib import Path

from daemons import program, unavailable
from dockerd import SYSTEM_PYTHON

# Where the official images keep their data, and the volume that they declare.
POSTGRES_LAYOUTS = {
    15: ("/var/lib/postgresql/data", "/var/lib/postgresql/data"),
    18: ("/var/lib/postgresql/18/docker", "/var/lib/postgresql"),
}
# As much of the official image's entry point as the Compose file relies on.
POSTGRES_START = """#!/bin/sh
set -e
if [ "$(id -u)" = 0 ]; then
    mkdir -p "$PGDATA" && chown 999 "$PGDATA" && chmod 700 "$PGDATA"
    exec start-stop-daemon -S -c postgres -p /none -x /start
fi
if [ ! -e "$PGDATA/PG_VERSION" ]; then
    echo "$POSTGRES_PASSWORD" > /tmp/password
    initdb --no-sync -U "$POSTGRES_USER" --pwfile /tmp/password \\
        --auth-local trust --auth-host scram-sha-256
    echo "host all all all scram-sha-256" >> "$PGDATA/pg_hba.conf"
    echo "CREATE DATABASE $POSTGRES_USER" | postgres --single postgres
fi
exec postgres -h '*'
"""
POSTGRES_STEPS = """
ENV PATH={bin}:/bin PGDATA={data}
RUN echo postgres:x:999:999::/:/bin/sh >> /etc/passwd \\
 && mkdir -p {volume} /var/run/postgresql && chown 999 {volume} /var/run/postgresql
VOLUME {volume}
STOPSIGNAL SIGINT
CMD ["/start"]
"""


def make_images(engine, folder):
    """The variables that make the Compose file use them."""
    python = engine.make_image("debian-python")
    small = engine.make_image("debian-busybox", python=False)
    if not (pip_wheels := Path("/usr/share/python-wheels")).exists():
        unavailable("needs python3-venv")
    # Debian's pip learns from this where its own files go.
    site = Path("/etc", SYSTEM_PYTHON.resolve().name)
    nats = Path(program("nats-server"))
    return {
        "ROOST_BASE": _extend(engine, folder / "base", python, [pip_wheels, site]),
        "NATS_IMAGE": _extend(
            engine, folder / "nats", small, _linked([nats]), f"ENV PATH={nats.parent}:/bin"
        ),
        "POSTGRES_IMAGE": make_postgres(engine, folder, 15),
    }


def make_postgres(engine, folder, layout):
    """This machine's PostgreSQL, with the folders of that version's official image."""
    base = engine.make_image("postgres-base", python=False, files={"/start": POSTGRES_START})
    bin_ = Path(program("initdb")).resolve().parent
    names = ("postgres", "initdb", "pg_isready", "pg_dump", "pg_restore", "psql")
    shared = [Path("/usr/share/postgresql", bin_.parent.name), Path("/usr/share/zoneinfo/UTC")]
    shared += [bin_.parent / "lib" / each for each in ("plpgsql.so", "dict_snowball.so")]
    data, volume = POSTGRES_LAYOUTS[layout]
    steps = POSTGRES_STEPS.format(bin=bin_, data=data, volume=volume)
    paths = [*_linked([bin_ / name for name in names]), *shared]
    return _extend(engine, folder / f"postgres-{layout}", base, paths, steps)


def _linked(programs):
    listing = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    return [*programs, *map(Path, set(re.findall(r"(/\S+) \(0x", listing)))]


def _extend(engine, context, base, paths, steps=""):
    for path in paths:
        (copy := context / "root" / path.relative_to("/")).parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if path.is_dir() else shutil.copy)(path, copy)
    (context / "Dockerfile").write_text(f"FROM {base}\nCOPY root /\n{steps}\n")
    engine.docker("build", "-t", name := f"local-{context.name}", context)
    return name
