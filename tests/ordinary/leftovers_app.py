"""Calls that change their process. `look` runs one, and says how it found the process."""

# ruff: noqa: F401, RUF006, SIM115

import asyncio
import contextlib
import contextvars
import decimal
import functools
import gc
import importlib
import io
import locale
import logging
import multiprocessing
import os
import random
import resource
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import tracemalloc
import warnings

import roost
from roost.sdk.context import context

VARIABLE = contextvars.ContextVar("variable", default="unset")
LOG = logging.Logger("own")
LOG.addHandler(logging.StreamHandler(sys.__stderr__))
KEPT = {}
TASKS = [None]
MODEL = None


def state():
    os.umask(mask := os.umask(0))
    print("printed")
    LOG.error("logged")
    return {
        "directory": os.getcwd(),
        "streams": [id(sys.stdin), id(sys.stdout), id(sys.stderr), sys.stdin.read()],
        "descriptors": [(os.fstat(fd).st_ino, os.get_blocking(fd)) for fd in range(3)],
        "handlers": [repr(signal.getsignal(number)) for number in range(1, 32)],
        "blocked": sorted(signal.pthread_sigmask(signal.SIG_BLOCK, [])),
        "timers": [signal.getitimer(timer) for timer in range(3)],
        "environment": dict(os.environ),
        "zone": time.strftime("%z"),
        "path": list(sys.path),
        "argv": list(sys.argv),
        "umask": mask,
        "limits": resource.getrlimit(resource.RLIMIT_NOFILE),
        "cpus": sorted(os.sched_getaffinity(0)),
        "interpreter": [sys.getrecursionlimit(), gc.isenabled(), sys.get_int_max_str_digits()],
        "hooks": [repr(sys.gettrace()), repr(sys.getprofile()), tracemalloc.is_tracing()],
        "locale": locale.setlocale(locale.LC_ALL),
        "third": str(decimal.Decimal(1) / 3),
        "variable": VARIABLE.get(),
        "timeout": socket.getdefaulttimeout(),
        "warnings": repr(warnings.filters),
        "start method": multiprocessing.get_start_method(allow_none=True),
        "temporary": tempfile.gettempdir(),
        "random": hash(random.getstate()),
    }


@functools.cache
def cached():
    os.environ["CACHED"] = "yes"


def lazy():
    global MODEL
    if MODEL is None:
        MODEL = "loaded"
        sys.path.append("/lazy")
        VARIABLE.set("lazy")


@roost.function(max_workers=1)
def look(code=""):
    found = state()
    names = {**globals()}
    exec(code, names)
    return {"pid": os.getpid(), "state": found, "value": names.get("value")}


@roost.function(max_workers=1, concurrency=4)
async def look_shared(code="", gate=None):
    found = look(code)
    while gate and not os.path.exists(gate):
        await asyncio.sleep(0.01)
    return found | {"directory": os.getcwd()}


@roost.function
def callee(code=None):
    return context.is_lent if code is None else look(code)


@roost.function(timeout_s=90)
def look_fused(code):
    while not callee.remote():
        pass
    return [callee.remote(""), callee.remote(code), callee.remote("")]


async def tick(name):
    try:
        await asyncio.sleep(600)
    finally:
        KEPT.setdefault("ended", []).append(name)


@roost.function(max_workers=1)
async def start_tasks():
    # Not in `KEPT`: a call that fills a cache keeps all of its tasks.
    if len(TASKS) == 1:
        TASKS.append(asyncio.create_task(tick("kept")))
        asyncio.create_task(tick("stray"))
    await asyncio.sleep(0)
    return [len(asyncio.all_tasks()), KEPT.get("ended", [])]


def make_files():
    python = "import tempfile; print(tempfile.mkdtemp())"
    KEPT["open"] = tempfile.NamedTemporaryFile(delete=False)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        spawned = pool.apply(tempfile.mkdtemp)
    folders = [
        tempfile.mkdtemp(),
        spawned,
        subprocess.check_output(["mktemp", "-d"], text=True).strip(),
        subprocess.check_output([sys.executable, "-c", python], text=True).strip(),
    ]
    for folder in folders:
        open(f"{folder}/part", "w").close()
    return [KEPT["open"].name, *folders]


@roost.function(max_workers=1, memory_mb=200)
def temporary(note=None, then=""):
    made = make_files()
    if note:
        with open(f"{note}.new", "w") as file:
            print(*made, file=file)
        os.rename(f"{note}.new", note)
    exec(then)
    return made
