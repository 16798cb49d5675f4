"""examples/etl at its full size, with its real requirements and a real database."""

import csv
import os
import shutil
import socket
import sqlite3
import subprocess
import tempfile
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path

import pytest

from harness import wait_for

pytestmark = pytest.mark.long

EXAMPLE = Path(__file__).parents[2] / "examples" / "etl"
POSTGRES = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
PASSWORD = "correct horse 'battery' staple"
BAD = {
    "till-0013.csv": "EmptyDataError",
    "till-2500.csv": "ValueError",
    "till-4242.csv": "BadReport",
}
ROWS = "SELECT report, revenue_cents FROM sales"


def sqlite_rows(folder):
    with closing(sqlite3.connect(folder / "sales.db")) as connection:
        return dict(connection.execute(ROWS))


@contextmanager
def postgres(folder):
    """A throwaway server that asks for the password. Yields a function that reads its rows."""
    # It refuses to run as root, and its own user cannot enter pytest's folders.
    owner = "postgres" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as home, socket.socket() as probe:
        Path(home, "password").write_text(PASSWORD)
        for path in (home, Path(home, "password")) if owner else ():
            shutil.chown(path, owner)

        def run(program, *words):
            command, env = [POSTGRES.with_name(program), *words], {"PGPASSWORD": PASSWORD}
            done = subprocess.run(
                command, cwd=home, env=env, user=owner, capture_output=True, text=True
            )
            assert done.returncode == 0, done.stderr
            return done.stdout

        def rows():
            where = f"host=127.0.0.1 port={port} user=etl dbname=postgres"
            lines = run("psql", "-XAt", "-c", ROWS, where).split()
            return {name: int(cents) for name, cents in (line.split("|") for line in lines)}

        run("initdb", "-N", "-Uetl", "-Ascram-sha-256", "--pwfile=password", "data")
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()
        run("pg_ctl", "start", "-Ddata", "-llog", f"-o-F -h 127.0.0.1 -p {port} -k {home}")
        try:
            (folder / "database.toml").write_text(
                f'host = "127.0.0.1"\nport = {port}\nuser = "etl"\ndatabase = "postgres"\n'
            )
            yield rows
        finally:
            run("pg_ctl", "stop", "-Ddata", "-mimmediate")


@pytest.fixture(scope="module")
def etl(server):
    server.user.roost("secret", "set", "DB_PASSWORD", stdin=PASSWORD + "\n")
    server.user.roost("deploy", EXAMPLE)
    return server


@pytest.fixture
def rows(tmp_path):
    if POSTGRES is None:
        yield lambda: sqlite_rows(tmp_path)
    else:
        with postgres(tmp_path) as read:
            yield read


def revenues(folder):
    """Worked out without pandas or the example's code."""
    _, *prices = csv.reader((EXAMPLE / "prices.csv").read_text().splitlines())
    cents = {product: int(price) for product, price in prices}
    return {
        path.name: sum(
            cents[sale["product"]] * int(sale["quantity"])
            for sale in csv.DictReader(path.read_text().splitlines())
        )
        for path in folder.glob("*.csv")
        if path.name not in BAD
    }


@pytest.mark.timeout(600)
def test_a_night_with_three_bad_files_and_the_morning_after(etl, rows, tmp_path):
    etl.user.roost("run", EXAMPLE, "--folder", tmp_path)
    expected = revenues(tmp_path)
    (schedule,) = etl.get("/v1/schedules")["schedules"]
    assert (schedule["function"], schedule["timezone"]) == ("etl.nightly", "Europe/Berlin")
    assert all("T03:00:00+0" in firing for firing in schedule["next"])

    assert etl.call("etl.price", product="bread")["result"] == 320
    night = etl.spawn("etl.nightly", folder=str(tmp_path))
    wait_for(lambda: etl.get("/v1/functions/etl.load")["queued"] > 500, 90)
    price = etl.call("etl.price", product="milk")
    assert price["result"] == 119
    (earlier,) = etl.get(f"/v1/calls?parent={night}&before={price['id']}&limit=1")["calls"]
    job = earlier["job"]

    wait_for(lambda: etl.get(f"/v1/calls/{night}?wait=30")["finished_at"], 450)
    record = etl.final(night)
    assert record["error"] is None
    # The price was given while a call that the job had sent before it still waited.
    instant = datetime.fromisoformat
    assert instant(price["finished_at"]) < instant(etl.final(earlier["id"])["started_at"])
    result = record["result"]
    assert (result["loaded"], result["revenue_cents"]) == (4997, sum(expected.values()))
    assert {name: said.partition(":")[0] for name, said in result["errors"].items()} == BAD
    failed = etl.get(f"/v1/calls?job={job}&status=failed")["calls"]
    assert {f"till-{call['job_index']:04}.csv" for call in failed} == set(BAD)
    assert rows() == expected

    listings = ("calls?limit=10000", "logs", "jobs", "functions", "apps", "secrets", "schedules")
    for listing in (*listings, f"calls/{night}/explain"):
        assert "correct horse" not in str(etl.get(f"/v1/{listing}"))
    assert "correct horse" not in etl.log.read_text()

    for name in BAD:
        (tmp_path / name).write_text("product,quantity\nmilk,2\n")
    again = etl.user.json("retry", job)
    assert (again["status"], again["total"], again["retry_of"]) == ("succeeded", 3, job)
    assert len(etl.get("/v1/calls?function=etl.load&limit=10000")["calls"]) == 5003
    assert rows() == expected | dict.fromkeys(BAD, 238)


def test_without_a_database_server_it_writes_to_sqlite(etl, tmp_path):
    for number in range(10):
        (tmp_path / f"{number}.csv").write_text(f"product,quantity\nbread,{number}\n")
    for _ in range(2):
        assert etl.call("etl.nightly", folder=str(tmp_path))["result"]["loaded"] == 10
    assert sqlite_rows(tmp_path) == revenues(tmp_path)
