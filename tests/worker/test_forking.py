"""Each case runs in a new interpreter, since what it leaves behind is the point."""

import os
import subprocess
import sys

import pytest

from roost.worker.forking import open_descriptors
from roost.worker.thread_pools import THREAD_VARIABLES


def run(code, folder):
    """The lines that `code` prints, in an environment like the zygote's."""
    script = "import os\nfrom roost.worker.forking import *\n"
    script += f"from roost.worker.thread_pools import *\n{code}\nos._exit(0)"
    done = subprocess.run(
        [sys.executable, "-u", "-c", script],
        cwd=folder,
        env=os.environ | dict.fromkeys(THREAD_VARIABLES, "1"),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def hazard_of(code, folder):
    (folder / "data.txt").write_text("data")
    return run(f"before = open_descriptors()\n{code}\nprint(fork_hazard(before))", folder)[0]


SAFE = {
    "libraries": "import numpy, pandas, logging, ssl, sqlite3, asyncio",
    "a BLAS pool": "os.environ['OPENBLAS_NUM_THREADS'] = '2'; import numpy",
    "a log file": "import logging; logging.basicConfig(filename='app.log')",
    "urandom": "f = open('/dev/urandom', 'rb')",
    "a copy of stderr": "os.dup(2)",
    "a joined thread": "import threading; t = threading.Thread(); t.start(); t.join()",
    "an unused pool": "import concurrent.futures as c; pool = c.ThreadPoolExecutor()",
    "a finished child": "import subprocess; subprocess.run('true')",
    "a closed database": "import sqlite3; db = sqlite3.connect('x.db'); db.close()",
    "a finished loop": "import asyncio; asyncio.run(asyncio.sleep(0))",
    "garbage": "cycle = [open('data.txt')]; cycle.append(cycle); del cycle",
    "a mapped file": "import mmap\nwith open('data.txt') as f: m = mmap.mmap(f.fileno(), 0, 1, 1)",
}

NATIVE_THREAD = """
import ctypes
libc = ctypes.CDLL(None)
libc.pthread_create(ctypes.byref(ctypes.c_ulong()), None, libc.pause, None)
"""
UNSAFE = [
    (
        "import threading as t\nfor _ in range(4): t.Thread(target=t.Event().wait).start()",
        "4 threads running",
    ),
    (
        "import concurrent.futures as c; p = c.ThreadPoolExecutor(); p.submit(int).result()",
        "a thread running",
    ),
    (NATIVE_THREAD, "a native thread running"),
    (SAFE["a BLAS pool"] + NATIVE_THREAD, "a native thread running"),
    ("import subprocess as s; p = s.Popen('cat', stdin=s.PIPE)", "a child process running"),
    ("import multiprocessing as m; queue = m.get_context('fork').Queue()", "a pipe open"),
    ("import socket; pair = socket.socketpair()", "a socket open"),
    ("import asyncio; loop = asyncio.new_event_loop()", "an event loop open"),
    ("import sqlite3; db = sqlite3.connect('x.db')", "a database open (x.db)"),
    (
        "import sqlite3; db = sqlite3.connect('cache'); db.execute('create table t(a)')",
        "a database open (cache)",
    ),
    ("import sqlite3; db = sqlite3.connect(':memory:')", "a database open (in memory)"),
    ("f = open('data.txt')", "a file open (data.txt)"),
    ("f = open('out.txt', 'w')", "a file open (out.txt)"),
    ("f = open('out.txt', 'a+')", "a file open (out.txt)"),
    (
        "import mmap; f = open('data.txt'); m = mmap.mmap(f.fileno(), 0, 1, 1)",
        "a file open (data.txt)",
    ),
]


@pytest.mark.parametrize("case", SAFE)
def test_safe_to_fork(case, tmp_path):
    assert hazard_of(SAFE[case], tmp_path) == "None"


@pytest.mark.parametrize(("code", "left"), UNSAFE, ids=[left for _, left in UNSAFE])
def test_unsafe_to_fork(code, left, tmp_path):
    assert hazard_of(code, tmp_path) == f"importing it left {left}"


def test_open_descriptors_does_not_count_its_own():
    before = open_descriptors()
    with open(os.devnull) as file:
        assert open_descriptors() - before == {file.fileno()}


def test_forks_draw_different_numbers(tmp_path):
    code = """
import random, numpy.random
random.seed(1); numpy.random.seed(1)
for _ in range(3):
    if os.fork() == 0:
        reseed(); print(random.random()); print(numpy.random.random()); os._exit(0)
    os.wait()
"""
    assert len(set(run(code, tmp_path))) == 6


def test_a_loaded_blas_follows_the_grant(tmp_path):
    code = """
import numpy, threadpoolctl
if os.fork() == 0:
    for threads in (1, 3, 1):
        size_thread_pools(threads)
        assert (numpy.ones((200, 200)) @ numpy.ones((200, 200)) == 200).all()
        print(threadpoolctl.threadpool_info()[0]["num_threads"], os.environ["OMP_NUM_THREADS"])
    os._exit(0)
os.wait()
"""
    assert run(code, tmp_path) == ["1 1", "3 3", "1 1"]


def test_the_common_path_imports_nothing_heavy(tmp_path):
    code = """
import sys, roost.wire.jsonview
fork_hazard(open_descriptors()); reseed(); size_thread_pools(1)
print({"ctypes", "json", "numpy", "random"} & set(sys.modules))
"""
    assert run(code, tmp_path) == ["set()"]
