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
    follows_links()
    writes_in_c()
    modules()
    print(time.ctime(0), flush=True)
    for method in ("fork", "spawn", "forkserver"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            print(pool.map(size_of, ["far/data/rows", "note"]), flush=True)
    reads_while_a_child_writes()


def overlaid():
    """With `--storage`, for files that only the client has, or of which it has a copy."""
    with open("note", "a") as file:
        file.write(", and more")
    print(Path("note").read_text(), sorted(os.listdir()), size_of("shortcut/rows"))
    print(size_of("far/data/back"))
    os.rename("note", "far/data/note")
    os.remove("alike")
    print(sorted(os.listdir("far/data")), os.path.exists("alike"), os.path.exists("note"))


def follows_links():
    print(size_of("shortcut/rows"), size_of("far/data/../../note"), os.path.islink("shortcut"))


def reads_while_a_child_writes():
    with open("far/data/rows", "rb") as rows:
        print(len(rows.read()), flush=True)
        if os.fork() == 0:
            with open("far/data/rows", "a") as end:
                end.write("one more")
            os._exit(0)
        os.wait()
        print(rows.read())


def reads_with_joblib():
    import joblib

    print(joblib.Parallel(2)(map(joblib.delayed(size_of), ["far/data/rows", "note", "unlike"])))


def reads_in_a_pool():
    import package  # noqa: F401 - it starts a program

    with multiprocessing.get_context(sys.argv[2]).Pool(1) as pool:
        pool.map(size_of, ["far/data/rows"])


if __name__ == "__main__":
    globals()[sys.argv[1]]()
