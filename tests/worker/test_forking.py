"""Each case runs in a new interpreter, since what it leaves behind is the point."""

import os
import subprocess
import sys
import textwrap

import pytest

from roost.worker.forking.descriptors import open_descriptors
from roost.worker.starting.thread_pools import THREAD_VARIABLES


def run(code, folder):
    """The lines that `code` prints, in an environment like the zygote's."""
    script = "import os\nfrom roost.worker.forking.watch import ImportWatch\n"
    script += f"from roost.worker.starting.thread_pools import *\n{code}\nos._exit(0)"
    done = subprocess.run(
        [sys.executable, "-u", "-c", script],
        cwd=folder,
        env=os.environ | dict.fromkeys(THREAD_VARIABLES, "1"),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


IMPORT = """
import sys
sys.path[:0] = [os.path.abspath("code"), os.path.abspath("libraries")]
os.environ["TMPDIR"] = os.getcwd()
watch = ImportWatch(sys.path[0])
import app
hazard = watch.hazard()
watch.end()
"""
TWO_FORKS = """
print(hazard)
for _ in range(2):
    if os.fork() == 0:
        watch.reseed()
        for value in app.draw():
            print(value)
        os._exit(0)
    assert os.wait()[1] == 0
"""


def after_import(code, folder, then, library=""):
    """Import `code` as an app that has a library named `library`, and run `then`."""
    for path, source in (("code/app.py", code), ("libraries/library.py", library)):
        (folder / path).parent.mkdir()
        (folder / path).write_text(f"import os; {textwrap.dedent(source).strip()}")
    (folder / "data.txt").write_text("data")
    return run(IMPORT + then, folder)


def hazard_of(code, folder):
    return after_import(code, folder, "print(hazard)")[0]


def draws_of_two_forks(code, folder, library=""):
    hazard, *values = after_import(code, folder, TWO_FORKS, library)
    assert hazard == "None"
    return values[: len(values) // 2], values[len(values) // 2 :]


SAFE = {
    "libraries": "import numpy, pandas, logging, ssl, sqlite3, asyncio",
    "a BLAS pool": "os.environ['OPENBLAS_NUM_THREADS'] = '2'; import numpy",
    "a loop of joblib's": "import joblib; joblib.Parallel()([joblib.delayed(int)()])",
    "a log file": "import logging; logging.basicConfig(filename='app.log')",
    "urandom": "f = open('/dev/urandom', 'rb', buffering=0)",
    "a copy of stderr": "os.dup(2)",
    "a joined thread": "import threading; t = threading.Thread(); t.start(); t.join()",
    "an unused pool": "import concurrent.futures as c; pool = c.ThreadPoolExecutor()",
    "a finished child": "import subprocess; subprocess.run('true')",
    "a closed database": "import sqlite3; db = sqlite3.connect('x.db'); db.close()",
    "a finished loop": "import asyncio; asyncio.run(asyncio.sleep(0))",
    "garbage": "cycle = [open('data.txt')]; cycle.append(cycle); del cycle",
    "a mapped file": "import mmap\nwith open('data.txt') as f: m = mmap.mmap(f.fileno(), 0, 1, 1)",
    "what keeps nothing": """
        import atexit, logging, multiprocessing, random, signal, tempfile, time
        print("loading in", os.getpid(), file=open(os.devnull, "w"))
        logging.warning("loading")
        with tempfile.TemporaryDirectory(), tempfile.NamedTemporaryFile():
            began = time.time()
        random.seed(42)
        took = time.time() - began
        multiprocessing.get_context("fork").Lock()
        signal.alarm(100), signal.alarm(0)
        atexit.register(lambda: print("done"))
        def later():
            random.seed(time.time())
        if __name__ == "__main__":
            later()
    """,
}

NATIVE_THREAD = """
import ctypes
libc = ctypes.CDLL(None)
libc.pthread_create(ctypes.byref(ctypes.c_ulong()), None, libc.pause, None)
"""
SHARED_MEMORY = "shared memory, such as a lock of `multiprocessing`"
REMOVES = "code to run at exit that may remove what other workers use"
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
    ("f = open('/dev/urandom', 'rb'); f.read(1)", "a device open (urandom)"),
    (
        "import gc, sqlite3; db = sqlite3.connect(':memory:'); gc.freeze()",
        "a database open (in memory)",
    ),
    ("import gzip; f = gzip.open('x.gz', 'at')", "a compressed or encoded file open (x.gz)"),
    ("f = open('x.csv', 'a', encoding='utf-8-sig')", "a compressed or encoded file open (x.csv)"),
    ("import ctypes; ctypes.CDLL(None).fopen(b'c.log', b'a')", "a file open (c.log)"),
    ("import fcntl; f = open('x', 'a'); fcntl.flock(f, fcntl.LOCK_EX)", "a file locked (x)"),
    ("import multiprocessing as m; lock = m.get_context('fork').Lock()", SHARED_MEMORY),
    ("import mmap; memory = mmap.mmap(-1, 10)", SHARED_MEMORY),
    ("import signal; signal.alarm(100)", "an alarm or a timer set"),
    (
        "import signal as s; s.pthread_sigmask(s.SIG_BLOCK, [10]); s.raise_signal(10)",
        "a signal pending",
    ),
    (
        "import subprocess as s; p = s.Popen('true'); os.waitid(0, 0, os.WEXITED | os.WNOWAIT)",
        "a child process that it has not waited for",
    ),
    ("import tempfile\nscratch = tempfile.mkdtemp()", "a temporary folder (app.py:2)"),
    ("import tempfile; scratch = tempfile.TemporaryDirectory()", "a temporary folder (app.py:1)"),
    ("import atexit, shutil; atexit.register(shutil.rmtree, 'x')", f"{REMOVES} (app.py:1)"),
    (
        "import atexit\ndef wipe(): os.remove('x')\n@atexit.register\ndef bye(): wipe()",
        f"{REMOVES} (app.py:3)",
    ),
    ("import weakref; weakref.finalize(os, os.unlink, 'x')", f"{REMOVES} (app.py:1)"),
    ("pass\nclass A:\n def __del__(self): os.rmdir('x')\na = A()", f"{REMOVES} (app.py:3)"),
]

DREW = "drew from an unseeded random generator"
CLOCK = "seeded a random generator from the clock"
KEPT = [
    ("import uuid\nID = uuid.uuid4()", "drew a UUID (app.py:2)"),
    ("from secrets import token_hex; KEY = token_hex()", "drew random bytes (app.py:1)"),
    ("LOG = f'{os.getpid()}.log'", "took the id of its process (app.py:1)"),
    (
        "os.register_at_fork(after_in_child=print)",
        "registered a function to run at each fork (app.py:1)",
    ),
    ("import random; PORT = random.randrange(9999); import json", f"{DREW} (app.py)"),
    ("import random; x = random.random(); random.seed(1)", f"{DREW} (app.py)"),
    ("import random\nx = random.Random().gauss()", f"{DREW} (made at app.py:2)"),
    ("import random, time\nrandom.seed(time.time())", f"{CLOCK} (app.py:2)"),
    (
        "import random, datetime\ndef make(n): return random.Random(n + 1)\n"
        "start = datetime.datetime.now().microsecond % 1000; r = make(start)",
        f"{CLOCK} (app.py:2)",
    ),
]
KEPT_OF_NUMPY = [
    ("x = np.random.rand()", f"{DREW} (app.py)"),
    ("x = np.random.rand(); np.random.seed(0)", f"{DREW} (app.py)"),
    ("x = np.random.default_rng().normal()", f"{DREW} (made at app.py:1)"),
    ("x = np.random.RandomState().rand()", f"{DREW} (made at app.py:1)"),
    ("SEED = np.random.SeedSequence().entropy", "drew a seed (app.py:1)"),
    ("r = np.random.default_rng(); x = r.spawn(1)[0].random()", "drew a seed (app.py:1)"),
    ("r = np.random.RandomState(1); r.seed()", "drew a seed (app.py:1)"),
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


@pytest.mark.parametrize(("code", "deed"), KEPT)
def test_what_the_app_drew_for_itself_rules_out_a_fork(code, deed, tmp_path):
    assert hazard_of(code, tmp_path) == f"importing it {deed}"


@pytest.mark.long
@pytest.mark.parametrize(("code", "deed"), KEPT_OF_NUMPY)
def test_so_does_what_it_drew_from_numpy(code, deed, tmp_path):
    assert hazard_of(f"import numpy as np; {code}", tmp_path) == f"importing it {deed}"


@pytest.mark.long
def test_unseeded_generators_differ_between_forks_wherever_they_are_held(tmp_path):
    library = """
        import random, time, uuid, numpy as np
        own, legacy = random.Random(), np.random.RandomState()
        # Each of the normal draws leaves a second number cached.
        USED = own.gauss(), random.gauss(), legacy.normal(), np.random.normal()
        ID = uuid.uuid4(), os.getpid()
        by_chance = random.Random(os.urandom(8)), random.Random(time.time_ns())
    """
    code = """
        import copy, random, numpy as np, library
        class Dice(random.Random):
            def __init__(self, sides):
                super().__init__()
        dice = Dice(6)
        hidden = (lambda rng: lambda: rng.random())(np.random.default_rng())
        root = np.random.SeedSequence()
        children = [np.random.Generator(np.random.Philox(each)) for each in root.spawn(2)]
        in_an_array = np.array([np.random.default_rng(), random.Random()])
        saved = random.getstate(), np.random.get_state()
        random.seed(1), np.random.seed(1)
        random.setstate(saved[0]), np.random.set_state(saved[1])
        pairs = [(each, copy.deepcopy(each)) for each in (random.Random(), np.random.default_rng())]
        def draw():
            yield from (library.own.gauss(), library.legacy.normal())
            yield from (random.gauss(), np.random.normal(), dice.random(), hidden())
            yield from (each.random() for each in (*children, *in_an_array, *library.by_chance))
            yield np.random.default_rng(root.spawn(1)[0]).random()
            yield children[0].spawn(1)[0].random()
            for one, twin in pairs:
                yield (value := one.random())
                assert twin.random() == value
    """
    first, second = draws_of_two_forks(code, tmp_path, library)
    assert len({*first, *second}) == 2 * 16


@pytest.mark.long
def test_seeded_generators_go_on_as_in_a_plain_process(tmp_path):
    code = """
        import pickle, random, numpy as np
        random.seed(42), np.random.seed(0)
        late = random.Random()
        late.seed(3)
        held = [late, random.Random(1), np.random.default_rng(2), np.random.RandomState(4)]
        held += pickle.loads(pickle.dumps(held))
        USED = random.gauss(), np.random.normal(), [each.random() for each in held]
        def draw():
            yield from (random.gauss(), random.random(), np.random.normal(), np.random.rand())
            yield from (each.random() for each in held)
    """
    first, second = draws_of_two_forks(code, tmp_path)
    plain = run(
        "import sys; sys.path[:0] = ['code']; import app; *map(print, app.draw()),", tmp_path
    )
    assert first == second == plain


def test_watching_changes_nothing_and_is_undone(tmp_path):
    code = """
        import inspect, pickle, posix, random, uuid
        from os import urandom
        class Holder:
            source = os.urandom
        assert inspect.signature(os.urandom) == inspect.signature(posix.urandom)
        assert pickle.loads(pickle.dumps(uuid.uuid4)) is uuid.uuid4
        assert (uuid.uuid4.__name__, os.getpid) == ("uuid4", posix.getpid)
    """
    then = """
import app, posix, random, types
assert app.urandom is os.urandom is random._urandom is posix.urandom
assert type(random.Random.seed) is types.FunctionType
print(hazard, len(app.Holder().source(3)))
"""
    assert after_import(code, tmp_path, then) == ["None 3"]


def test_a_discarded_import_writes_out_its_files_and_leaves_no_temporary_ones(tmp_path):
    code = """
        import atexit, gzip, tempfile, threading, zipfile
        threading.Thread(target=threading.Event().wait).start()
        packed, archive = gzip.open("log.gz", "wt"), zipfile.ZipFile("all.zip", "w")
        packed.write("one line")
        archive.writestr("inner", "text")
        scratch = tempfile.mkdtemp(), tempfile.TemporaryDirectory(), tempfile.mkstemp()
        atexit.register(lambda: os._exit(1))
        atexit.register(os.remove, "data.txt")
    """
    then = """
import gzip, zipfile
watch.discard_import()
print(gzip.open("log.gz", "rt").read(), zipfile.ZipFile("all.zip").namelist())
print(*sorted(os.listdir()))
"""
    assert after_import(code, tmp_path, then) == [
        "one line ['inner']",
        "all.zip code libraries log.gz",
    ]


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
watch = ImportWatch("/none"); watch.hazard(); watch.end(); watch.reseed(); size_thread_pools(1)
print({"ctypes", "json", "numpy", "random"} & set(sys.modules))
"""
    assert run(code, tmp_path) == ["set()"]


def test_a_library_that_cannot_be_followed_imports_as_usual_and_is_not_forked(tmp_path):
    for name in ("__init__", "random/__init__", "random/bit_generator"):
        (path := tmp_path / f"other/numpy/{name}.py").parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    code = "import sys; sys.path.insert(0, 'other'); import numpy.random.bit_generator"
    assert hazard_of(code, tmp_path).startswith("importing it could not be followed")
