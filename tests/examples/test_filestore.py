"""The file store example keeps its files through the loss of any one disk."""

import random
from pathlib import Path

FILESTORE = Path(__file__).resolve().parents[2] / "examples" / "filestore.py"

# In one process, which is quicker than a run for each command.
LATER = f"""
    import io, os, sys
    sys.path.insert(0, {str(FILESTORE.parent)!r})
    import filestore, roost

    # A disk is locked until its process ends.
    filestore.fcntl.flock = lambda *_: None
    with roost.inline():
        os.remove("store/disk-1")
        sys.stdin = io.TextIOWrapper(io.BytesIO(b"one\\ntwo\\n"))
        for command in ("append log", "get in/data.bin out.bin", "rm in/old", "ls"):
            filestore.main(*command.split(), store="store")
        sys.stdout.flush()
        open("store/disk-3", "w").write("damaged")
        filestore.main("get", "log", store="store")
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
