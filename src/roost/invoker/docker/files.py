"""Files that containers see. A container is another user, and what it writes may be anything."""

import compileall
import os
import shutil
import socket
import stat
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from roost.host.environments import library_files


def make_folder(path: Path, *, writable: bool = False) -> Path:
    """Make a folder that any user can read. Its parent keeps the machine's other users out."""
    path.mkdir(parents=True)
    path.chmod(0o777 if writable else 0o755)
    return path


def make_readable(root: Path) -> None:
    """Let any user read a tree, whatever the umask was."""
    for path in (root, *root.rglob("*")):
        path.chmod(0o755 if path.stat().st_mode & stat.S_IXUSR else 0o644)


def copy_library(target: Path) -> None:
    """Copy and compile the part of Roost that runs beside users' code."""
    (target / "roost").mkdir(parents=True)
    for name, own in library_files().items():
        copy = shutil.copytree if own.is_dir() else shutil.copy2
        copy(own, target / "roost" / name)
    compileall.compile_dir(target, quiet=2)
    make_readable(target)


def listen(path: Path, kind: socket.SocketKind) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX, kind)
    try:
        # A socket's address holds 108 bytes, and the path may be longer.
        folder = os.open(path.parent, os.O_PATH)
        try:
            listener.bind(f"/proc/self/fd/{folder}/{path.name}")
        finally:
            os.close(folder)
        path.chmod(0o666)
        listener.listen()
        listener.setblocking(False)
    except OSError:
        listener.close()
        raise
    return listener


def take_file(path: Path) -> BinaryIO:
    """Open and unlink what a container left. A link there must not lead to the node's files."""
    fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    if not stat.S_ISREG(os.fstat(fd).st_mode):
        os.close(fd)
        raise OSError(0, "it is not a regular file")
    remove_file(path)
    return open(fd, "rb")


def remove_file(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


def remove_tree(path: Path) -> None:
    try:
        shutil.rmtree(path, ignore_errors=True)
    except RecursionError:
        subprocess.run(["rm", "-rf", "--", path], capture_output=True, check=False)
