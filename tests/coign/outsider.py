"""A script that leaves its files to native code, which holds the GIL meanwhile."""

import ctypes
import fcntl
import mmap
import multiprocessing
import os
import signal
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

LIBC = ctypes.PyDLL(None, use_errno=True)
LIBC.fopen.restype = LIBC.mkdtemp.restype = ctypes.c_void_p
LIBC.realpath.restype = LIBC.getcwd.restype = ctypes.c_char_p
SHELL = """
    ls . far/data; find . -name 'r*s' | sort; wc -l far/data/rows shortcut/rows; cat unlike
    cat far/data/../../note; stat -c '%s %a %F' far/data/rows note; readlink far/data/back
    mkdir -p far/data/a/b c/d; cp -p note far/data/a/b; sort -u far/data/rows > c/d/sorted
    echo more >> c/d/sorted; sed -i s/more/less/ c/d/sorted; mv c/d/sorted far/data/a
    (cd far/data/a && /bin/pwd && ls && cat sorted); tar cf - far/data/a | tar xf - -C c
    ln -s rows far/data/link; head -1 far/data/link; rm -r far/data/a/b far/data/link; cat missing
    exec 3> far/data/t; echo a >&3; mv far/data/t far/data/u; echo b >> far/data/u; cat far/data/u
    touch -d @5.123456789 c/old; cp -p c/old far/data/old; stat -c %y far/data/old
    mv -n note far/data/rows 2>&-; chmod 600 far/data/rows; stat -c %a far/data/rows
"""


def read(path):
    fd = LIBC.open(os.fsencode(path), os.O_RDONLY)
    if fd < 0:
        return os.strerror(ctypes.get_errno())
    with open(fd, "rb") as file:
        return len(data := file.read()), data[:12]


def write(path, *pieces, flags=os.O_TRUNC):
    fd = LIBC.open(os.fsencode(path), os.O_WRONLY | os.O_CREAT | flags, 0o644)
    for piece in pieces:
        os.write(fd, piece)
    return fd


def profiled():
    pass


def reads():
    paths = ("far/data/rows", "shortcut/rows", "far/data/back", "note", "unlike", "missing")
    found = [read(each) for path in paths for each in (path, os.path.abspath(path))]
    found += [LIBC.access(os.fsencode(path), os.R_OK) for path in (*paths, "only_on_the_node.py")]
    with closing(sqlite3.connect("far/data/base")) as base:
        found += base.execute("select * from t")
    found += [sorted(names) for _, _, names, _ in os.fwalk("far/data")]
    found += sorted(top for top, *_ in os.fwalk() if "far" in top)
    return found, LIBC.realpath(b"shortcut/rows", None), LIBC.getcwd(None, 0), time.ctime(0)


def writes():
    seen = []
    for folder in (".", "far/data"):
        fd = write(f"{folder}/new", b"one, ")
        seen.append(Path(folder, "new").read_bytes())
        os.write(fd, b"two")
        os.pwrite(fd, b"O", 0)
        seen.append(Path(folder, "new").read_bytes())
        os.close(fd)
        os.close(write(f"{folder}/new", b", three", flags=os.O_APPEND))
        LIBC.mkdir(os.fsencode(f"{folder}/made"), 0o755)
        LIBC.rename(os.fsencode(f"{folder}/new"), os.fsencode(f"{folder}/made/moved"))
        seen.append(Path(folder, "made/moved").read_bytes())
        Path(folder, "made/moved").write_text("by Python")
        seen.append(read(f"{folder}/made/moved"))
        with closing(sqlite3.connect(f"{folder}/made/base")) as base, base:
            base.execute("create table t as select 7")
    LIBC.unlink(b"note")
    return seen


def uses_temporary_files():
    with tempfile.TemporaryDirectory() as folder:
        os.close(write(f"{folder}/made", b"by C"))
        seen = [Path(folder, "made").read_text()]
    folder = ctypes.string_at(LIBC.mkdtemp(name := ctypes.create_string_buffer(b"/tmp/cXXXXXX")))
    Path(os.fsdecode(folder), "made").write_text("by Python")
    seen.append(read(name.value + b"/made"))
    os.remove(folder + b"/made")
    return seen, LIBC.rmdir(folder)


def reads_in_a_pool():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.map(read, ["unlike", "far/data/rows"])


def leaves_a_file_open():
    for path in (b"unclosed", b"far/data/unclosed"):
        LIBC.fputs(b"flushed at exit", ctypes.c_void_p(LIBC.fopen(path, b"w")))


def starts_a_shell():
    done = subprocess.run(SHELL, shell=True, capture_output=True, text=True, check=False)
    return done.stdout, done.stderr


def starts_a_shell_over_copies():
    script = """
        ls; rm alike; mv note far/data; mkdir -p far/data/a/b/c/d/e; ls . far/data
        find . -name 'e' -o -name unlike -o -name words | sort; find . -name missing
    """
    return subprocess.run(script, shell=True, capture_output=True, check=True).stdout


def shares_files_with_a_shell():
    seen = []
    for path in ("note", "far/data/log"):
        with open(path, "a") as log, open(path, "a") as other:
            for _ in range(2):
                print("by Python", file=log, flush=True)
                subprocess.run(f"echo by the shell >> {path}", shell=True, check=True)
            fcntl.flock(log, fcntl.LOCK_EX)
            seen.append(subprocess.run(["flock", "-n", path, "true"], check=False).returncode)
            with suppress(BlockingIOError):
                seen.append(fcntl.flock(other, fcntl.LOCK_SH | fcntl.LOCK_NB))
            fcntl.lockf(log, fcntl.LOCK_EX, 1)
        with open(path) as again:
            seen += fcntl.flock(again, fcntl.LOCK_EX | fcntl.LOCK_NB), again.read()
    return seen


def maps_for_writing():
    with open("note", "r+b") as file:
        mmap.mmap(file.fileno(), 0).close()


def looks_amid_signals():
    signal.signal(signal.SIGALRM, lambda *_: None)
    signal.setitimer(signal.ITIMER_REAL, 0.0002, 0.0002)
    found = all(os.path.exists(sys.executable) for _ in range(3000))
    signal.setitimer(signal.ITIMER_REAL, 0)
    return found


def changes_in_place(path):
    os.write(write(path, flags=0), b"changed")


def changes_what_c_has_open(path):
    fd = LIBC.open(os.fsencode(path), os.O_RDONLY)
    Path(path).write_text("changed")
    return os.read(fd, 7)


def starts_a_program_in_c():
    return LIBC.system(b"true")


def connects_in_c():
    with socket.socket() as link:
        # Nothing is at that port.
        address = socket.AF_INET.to_bytes(2, sys.byteorder) + bytes([0, 1, 127, 0, 0, 1]) + bytes(8)
        return LIBC.connect(link.fileno(), address, len(address))


def reads_input_in_c():
    return read("/dev/stdin")


def walks_temporary_folder():
    subprocess.run("wc far/data/rows; find $TMPDIR", shell=True, check=False)


def leaves_a_program_running():
    quiet = subprocess.DEVNULL
    subprocess.Popen("cat ../go > ../went", shell=True, stdout=quiet, stderr=quiet)


def work(name, *arguments):
    # So that it is a part, and has a reason to be beside the data.
    with open(LIBC.open(b"far/data/rows", os.O_RDONLY), "rb") as rows:
        return len(rows.read()), globals()[name](*arguments)


if __name__ == "__main__":
    print(work(*sys.argv[1:]))
