"""A server whose disk forgets, at its end, all that it was not told to sync."""

import shutil
import signal
import sys

import pytest

from harness import wait_for
from runtime.support import MB, result, serve_work

# Each sync copies what it makes durable to the folder `disk`. Nothing else ever syncs.
SERVER = """
import os, runpy, shutil, sys
from pathlib import Path
from roost.store import sqlite

home, disk = Path(os.environ["ROOST_HOME"]), Path("disk")
sqlite.CHECKPOINT_EVERY_S = 1000
sqlite.SYNC_EVERY_S = float(os.environ["SYNC_EVERY_S"])
(disk / "blobs").mkdir(parents=True)
synced = set()

def fdatasync(wal):
    for name in ("roost.db", "roost.db-wal"):
        shutil.copy(home / name, "copy")
        os.replace("copy", disk / name)

def fsync(fd):
    fd = fd if isinstance(fd, int) else fd.fileno()
    synced.add(os.fstat(fd).st_ino)
    if Path(f"/proc/self/fd/{fd}").resolve() == (home / "blobs").resolve():
        for blob in (home / "blobs").iterdir():
            if blob.is_file() and blob.stat().st_ino in synced:
                shutil.copy(blob, disk / "blobs")

os.fdatasync, os.fsync = fdatasync, fsync
runpy.run_module("roost", run_name="__main__")
"""

pytestmark = pytest.mark.long


def serve(user, *flags, sync_every_s=1000):
    env = {"SYNC_EVERY_S": str(sync_every_s)}
    return serve_work(user, *flags, command=[sys.executable, "-c", SERVER], env=env)


def lose_power(server):
    server.stop(signal.SIGKILL)
    home = server.user.home
    shutil.rmtree(home / "blobs")
    (home / "roost.db-shm").unlink()
    shutil.copytree(server.user.folder / "disk", home, dirs_exist_ok=True)
    return server.user.serve()


def test_an_acknowledged_call_survives_with_its_blob(user):
    server = serve(user)
    server.call("work.echo")
    large = server.final(server.spawn("work.text", size=2 * MB))["id"]
    server = lose_power(server)
    assert server.get(f"/v1/calls/{large}/result") == "x" * 2 * MB


@pytest.mark.parametrize(
    ("flags", "headers"), [((), {"Idempotency-Key": "k"}), (["--fsync"], {})], ids=["key", "fsync"]
)
def test_an_answered_call_survives_with_a_key_or_with_fsync(user, flags, headers):
    server = serve(user, *flags)
    server.call("work.echo")
    call_id = server.request("POST", "/v1/functions/work.echo/calls", {"value": 7}, headers).json[
        "id"
    ]
    assert result(lose_power(server).final(call_id)) == 7


def test_an_answered_call_is_synced_soon_after(user):
    server = serve(user, sync_every_s=0.5)
    server.call("work.echo")
    call_id = server.call("work.echo", value="soon-synced")["id"]
    wait_for(lambda: b'"soon-synced"' in (user.folder / "disk/roost.db-wal").read_bytes(), 5)
    assert result(lose_power(server).final(call_id)) == "soon-synced"
