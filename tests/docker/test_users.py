"""Whose files a container's are, on real engines that map users in each of Docker's ways."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from dockerd import FIRST_SUBUID, ORDINARY, Dockerd, as_ordinary_user
from harness import COMMAND, User

pytestmark = pytest.mark.slow

APP = """
    import os, time, roost

    @roost.function(mounts=["{data}:/data:rw"])
    def copy():
        os.mkdir("/data/made")
        with open("/data/made/copy", "w") as file:
            file.write(open("/data/given").read())
        os.makedirs("/roost/spool/left/behind")
        return [len(large.remote(b"x" * 2_000_000)), open("/proc/self/status").read()]

    @roost.function(memory_mb=100)
    def rest():
        time.sleep(0.5)

    @roost.function
    def large(data):
        return data * 2
"""


@pytest.fixture
def folder():
    # Not under pytest's own folder, which only root may enter.
    path = Path(tempfile.mkdtemp(prefix="roost-user-"))
    yield path
    shutil.rmtree(path)


@pytest.mark.parametrize(
    ("mode", "node_uid", "owner"),
    [
        ("rootful", ORDINARY, ORDINARY),
        ("rootless", ORDINARY, ORDINARY),
        ("userns-remap", ORDINARY, ORDINARY),
        ("userns-remap", 0, FIRST_SUBUID + 65534),
    ],
)
def test_a_function_reads_its_mounts_and_the_node_deletes_its_files(
    network, folder, mode, node_uid, owner
):
    os.chown(folder, node_uid, node_uid)
    (data := folder / "data").mkdir(mode=0o700)
    (data / "given").write_text("private")
    for path in (data, data / "given"):
        os.chown(path, owner, owner)
    # It may read the checkout wherever that is, but can write and delete only as that user.
    reading = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    command = [*as_ordinary_user(), *reading, *COMMAND] if node_uid else COMMAND
    with Dockerd(mode) as engine:
        engine.make_image("python")
        engine.folder.chmod(0o755)
        os.chown(engine.socket, node_uid, -1)
        user = User(folder)
        user.env |= engine.env
        try:
            server = user.serve("--sandbox", "docker", "--image", "python", command=command)
            server.deploy(APP.format(data=data))
            record = server.call("app.copy")
            assert record["status"] == "succeeded", record["error"]
            with subprocess.Popen(["yes"], stdout=subprocess.DEVNULL) as neighbour:
                rested = server.call("app.rest")
                neighbour.kill()
            assert server.stop() == 0
        finally:
            user.close()
    size_bytes, status = record["result"]
    assert size_bytes == 4_000_000 and "CapBnd:\t0000000000000000" in status
    assert (data / "made/copy").read_text() == "private"
    assert (data / "made/copy").stat().st_uid == owner
    assert not list(user.home.glob("nodes/*/containers/*"))
    # Where the engine makes no cgroups, the one that a container sees counts others' use too.
    assert rested["status"] == "succeeded" and rested["usage"]["cpu_s"] < 0.05
