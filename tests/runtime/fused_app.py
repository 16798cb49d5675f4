"""Callers that repeat a call until their callee's worker is fused with theirs, and then do more."""

import asyncio
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time

import roost
from roost.sdk.context import context


def wait_at(gate):
    with open(gate + ".visits", "a") as visits:
        print(os.getpid(), file=visits)
    while not os.path.exists(gate + ".open"):
        time.sleep(0.01)


pools = []


def from_a_fork():
    return apart.remote("echo", "from a fork")


def act(how, value=None):
    match how:
        case "is fused":
            return context.is_lent
        case "whoami":
            call = roost.current_call()
            return [call.attempt, call.job, call.job_index, os.getpgid(0) == os.getpid()]
        case "signal":
            os.killpg(0, signal.SIGTERM)
        case "print":
            print(value)
        case "raise":
            raise KeyError(value)
        case "exit":
            os._exit(3)
        case "sleep":
            time.sleep(60)
        case "grow":
            return len(b"x" * 300 * 2**20)
        case "child grows":
            subprocess.run(
                [sys.executable, "-c", "import time; x = b'x' * 300 * 2**20; time.sleep(1)"]
            )
        case "unpicklable":
            return threading.Lock()
        case "large":
            return b"x" * value
        case "gate":
            wait_at(value)
        case "nest":
            return apart.remote("gate", value)
        case "pool":
            # Its process keeps the id of the call that forked it.
            pools[:] = pools or [multiprocessing.Pool(1)]
            return pools[0].apply(from_a_fork)
        case "secret":
            return os.environ.get("KEY")
        case "environment":
            return sorted(os.environ)
        case "fail once" if not os.path.exists(value):
            open(value, "w").close()
            os._exit(1)
    return value


near = roost.function(name="near", memory_mb=100)(act)
apart = roost.function(name="apart", memory_mb=100, fuse=False)(act)
keyed = roost.function(name="keyed", secrets=["KEY"])(act)


def fuse(callee):
    while not callee.remote("is fused"):
        pass


def ending(call):
    try:
        value = call()
        return len(value) if isinstance(value, bytes) else value
    except Exception as error:
        return [type(error).__name__, getattr(error, "kind", None), str(error)]


@roost.function
def caller(callee, how, value=None, options=None, send_bytes=0):
    function = {"near": near, "apart": apart, "keyed": keyed}[callee]
    if function is not apart:
        fuse(function)
    value = b"y" * send_bytes if send_bytes else value
    return ending(lambda: function.options(**options or {}).remote(how, value))


@roost.function
def insistent():
    return {apart.remote("is fused") for _ in range(100)} == {False}


@roost.function
def threaded():
    from concurrent.futures import ThreadPoolExecutor

    fuse(near)
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(lambda n: near.remote("echo", n), range(100)))


@roost.function
def interrupted(gate):
    def ring(*_):
        if os.path.exists(gate + ".visits"):
            raise TimeoutError

    fuse(near)
    signal.signal(signal.SIGALRM, ring)
    signal.setitimer(signal.ITIMER_REAL, 0.2, 0.2)
    try:
        near.remote("gate", gate)
    except TimeoutError:
        signal.setitimer(signal.ITIMER_REAL, 0)
    return near.remote("echo", "after")


@roost.function
async def awaiting():
    while not await near.remote_async("is fused"):
        pass
    failed = await asyncio.gather(near.remote_async("raise", "k"), return_exceptions=True)
    return [repr(*failed), *await asyncio.gather(*(near.remote_async("echo", n) for n in (1, 2)))]


@roost.function
def pooled():
    fuse(near)
    return [near.remote("pool") for _ in range(3)]


@roost.function
async def impatient(gate):
    for _ in range(3):
        fuse(near)
        task = asyncio.ensure_future(near.remote_async("gate", gate))
        await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])


@roost.function
def first(n):
    return [context.is_lent, *second.remote(n)]


@roost.function
def second(n):
    return [context.is_lent, *third.remote(n)]


@roost.function
def third(n):
    print("third", n)
    return [context.is_lent]


@roost.function
def chain(rounds):
    while not all(first.remote(-1)):
        pass
    for n in range(rounds):
        first.remote(n)
