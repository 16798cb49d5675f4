"""The file store example keeps its files through the loss of any one disk."""

import importlib
import os
import random
import shutil
from pathlib import Path

import pytest

import roost
from roost.model.components import Node

FILESTORE = Path(__file__).resolve().parents[2] / "examples" / "filestore.py"

# In one process, which is quicker than a run for each command.
LATER = f"""
    import io, os, sys
    sys.path.insert(0, {str(FILESTORE.parent)!r})
    import filestore, roost

    # A disk is locked until its process ends.
    filestore.fcntl.flock = lambda *_: None
    with roost.inline():
        sys.stdin = io.TextIOWrapper(io.BytesIO(b"one\\ntwo\\n"))
        for command in ("append log", "get in/data.bin out.bin", "rm in/old", "ls"):
            filestore.main(*command.split(), store="store")
        sys.stdout.flush()
        os.remove("store/disk-1")
        filestore.main("get", "log", store="store")
        open("store/disk-3", "w").write("damaged")
        filestore.main("get", "in/data.bin", store="store")
"""


def test_files_outlast_one_disk_and_the_loss_of_two_is_said(user):
    data = random.Random(0).randbytes(200_000)
    user.write("in/data.bin", "").write_bytes(data)
    user.write("in/old", "")
    user.roost("run", FILESTORE, "put", "in", "--store", "store")

    later = user.python(LATER, status=1)

    assert later.stdout.split() == ["200,000", "in/data.bin", "8", "log", "one", "two"]
    assert (user.folder / "out.bin").read_bytes() == data
    assert "is lost, as two of the three disks lack it" in later.stderr


@pytest.fixture
def up():
    return {"a", "b", "c"}


@pytest.fixture
def store(up, tmp_path, monkeypatch, capsys):
    """Runs a command on a store with the file `one`. A node's home is the folder of its name."""
    monkeypatch.syspath_prepend(FILESTORE.parent)
    example = vars(importlib.import_module("filestore"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("fcntl.flock", lambda *_: None)
    monkeypatch.setattr(roost, "nodes", lambda label=None: [Node(n, (), 1) for n in sorted(up)])
    for name in ("Disk", "Scout"):

        def options(anchor, make=example[name]):
            monkeypatch.setenv("HOME", str(tmp_path / anchor.name))
            return make

        monkeypatch.setattr(example[name], "options", options)

    def command(line):
        with roost.inline():
            example["main"](*line.split(), store="~/s")
        return capsys.readouterr()

    for name in ("one", "two"):
        Path(name).write_text(name * 30_000)
    command("put one")
    return command


@pytest.mark.parametrize("away", "abc")
def test_with_a_node_away_it_reads_and_refuses_to_write(store, up, away):
    up.remove(away)
    read = store("get one")
    assert read.out == "one" * 30_000
    assert "reading from two disks" in read.err
    with pytest.raises(SystemExit, match="nothing was written"):
        store("put two")
    up.pop()
    with pytest.raises(SystemExit, match="needs two of its three disks"):
        store("ls")
    assert len(list(Path().glob("*/s/disk-?"))) == 3


def test_a_disk_that_returns_after_a_repair_is_ignored(store, up):
    up.remove("b")
    assert "disk-2 is whole, on c" in store("repair").out
    store("put two")
    up.add("b")
    up.remove("a")
    assert store("get two").out == "two" * 30_000
    up.add("a")
    up.remove("c")
    with pytest.raises(SystemExit, match="needs two of its three disks"):
        store("ls")


def test_a_folder_in_a_disks_place_is_a_lost_disk(store, up):
    os.remove("a/s/disk-1")
    os.mkdir("a/s/disk-1")
    assert "disk-1 cannot be found or used" in store("ls").err
    with pytest.raises(SystemExit, match="Is a directory"):
        store("repair")
    shutil.rmtree("a")
    assert "disk-1 is whole, on a" in store("repair").out
    up.remove("b")
    assert store("get one").out == "one" * 30_000


def test_two_stores_are_not_mixed(store, up):
    up.clear()
    up.add("d")
    with pytest.raises(SystemExit, match="no node that is up has a store"):
        store("ls")
    store("put two")
    up.update("ab")
    with pytest.raises(SystemExit, match="two stores"):
        store("put two")


def test_get_saves_into_a_folder(store):
    os.mkdir("out")
    store("get one out")
    assert Path("out/one").read_text() == "one" * 30_000
