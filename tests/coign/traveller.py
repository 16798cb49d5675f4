"""A script whose output would show if it saw a node's disk, clock or modules for the client's."""

import glob
import importlib.resources
import importlib.util
import multiprocessing
import os
import pkgutil
import shutil
import sys
import tempfile
import time
from ctypes import CDLL
from pathlib import Path

LIBC = CDLL(None)


def size_of(path):
    return len(Path(path).read_bytes())


def paths():
    print(sorted(os.listdir()), glob.glob("*/*/rows"), sorted(top for top, *_ in os.walk("far")))
    print(size_of("shortcut/rows"), size_of("far/data/back"), Path("far/data").resolve(True))
    with tempfile.TemporaryDirectory(dir=".") as folder:
        Path(folder, "made").mkdir()
        Path(folder, "made/file").write_text("moved")
        os.rename(Path(folder, "made"), "far/data/made")
    print(Path("far/data/made/file").read_text())
    shutil.rmtree("far/data/made")
    with tempfile.NamedTemporaryFile(dir="far/data"), tempfile.NamedTemporaryFile(dir="."):
        pass
    print(sorted(map(str, Path().glob("*/data/*"))), len(os.listdir()))


def writes_in_c():
    for path in ("written", "far/data/written"):
        with open(path, "w+b") as file:
            file.write(b"python, ")
            file.flush()
            LIBC.write(file.fileno(), b"C, ", 3)
            print(Path(path).read_bytes(), file.tell())
            file.seek(0)
            file.write(b"P")
            file.seek(0, os.SEEK_END)
            duplicate = os.dup(file.fileno())
        LIBC.write(duplicate, b"later", 5)
        os.close(duplicate)
        print(Path(path).read_bytes())
        os.remove(path)


def modules():
    import package

    print(package.VERSION, [each.name for each in pkgutil.iter_modules(package.__path__)])
    print(importlib.resources.files(package).joinpath("words").read_text())
    spec = importlib.util.spec_from_file_location("by_path", "package/plugin.py")
    spec.loader.exec_module(importlib.util.module_from_spec(spec))
    print(importlib.util.find_spec("only_on_the_node"))


def usual():
    paths()
    writes_in_c()
    modules()
    print(time.ctime(0), flush=True)
    for method in ("fork", "spawn", "forkserver"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            print(pool.map(size_of, ["far/data/rows", "note"]), flush=True)


def opens_in_c():
    LIBC.creat(b"stray", 0o600)


def read_in_c(path):
    fd = LIBC.open(os.fsencode(os.path.abspath(path)), os.O_RDONLY)
    return None if fd < 0 else os.read(fd, 12)


def uses_right_files_in_c():
    with tempfile.TemporaryDirectory() as folder, tempfile.NamedTemporaryFile() as file:
        os.close(LIBC.creat(os.fsencode(f"{folder}/made"), 0o644))
        print(read_in_c(f"{folder}/made"), read_in_c(file.name))
    print(*map(read_in_c, ("far/data/rows", "alike", "missing")))


def reads_in_c():
    print(read_in_c(sys.argv[2]))


def reads_in_c_in_a_pool():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.map(read_in_c, [sys.argv[2]]))


def writes_by_an_absolute_path_in_c():
    LIBC.creat(os.fsencode(os.path.abspath("stray")), 0o600)


def reads_with_joblib():
    import joblib

    print(joblib.Parallel(2)(map(joblib.delayed(size_of), ["far/data/rows", "note", "unlike"])))


def starts_a_shell():
    os.system("wc -l <far/data/rows")


def reads_in_a_pool():
    import package  # noqa: F401 - it starts a program

    with multiprocessing.get_context(sys.argv[2]).Pool(1) as pool:
        pool.map(size_of, ["far/data/rows"])


if __name__ == "__main__":
    globals()[sys.argv[1]]()
