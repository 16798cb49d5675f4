"""The app that most of these tests deploy. A `gate` is the path of a `support.Gate`."""

import os
import random
import signal
import subprocess
import sys
import time

import roost

MB = 2**20
_kept = []


def enter(gate, name=None):
    """Note the visit, and return how many there have been."""
    with open(f"{gate}.visits", "a+") as visits:
        visits.write(f"{os.getpid() if name is None else name}\n")
        visits.seek(0)
        return len(visits.readlines())


def wait(gate):
    while not os.path.exists(f"{gate}.open"):
        time.sleep(0.02)


@roost.function
def echo(value=None):
    return value


@roost.function
def whoami():
    return {"pid": os.getpid(), "zygote": os.getppid(), "environment": dict(os.environ)}


@roost.function
def hold(gate):
    enter(gate)
    wait(gate)
    return os.getpid()


@roost.function
def spin(gate):
    enter(gate)
    while not os.path.exists(f"{gate}.open"):
        sum(range(10_000))


@roost.function
def nap(seconds):
    time.sleep(seconds)


@roost.function
def draw(gate):
    hold(gate)
    return random.random()


@roost.function
def step(gate, name, then=None):
    with open(f"{gate}.visits", "a") as visits:
        visits.write(f"{name}\n")
    if then == "crash":
        os._exit(3)
    if then == "wait":
        wait(gate)
    return name


@roost.function
def flaky(gate, how, failures):
    attempt = enter(gate)
    if attempt > failures:
        return attempt
    if how == "exception":
        raise ValueError(f"attempt {attempt}")
    if how == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    return object() if how == "bad_result" else wait(gate)


@roost.function
def allocate(mb, gate=None, in_child=False):
    if in_child:
        code = f"import time; data = b'x' * {mb * MB}; time.sleep(60)"
        return subprocess.run([sys.executable, "-c", code], check=True).returncode
    data = b"x" * (mb * MB)
    if gate:
        wait(gate)
    return len(data)


@roost.function
def hoard_a(mb):
    _kept[:] = _kept or [b"x" * (mb * MB)]


@roost.function
def hoard_b(mb):
    hoard_a(mb)


@roost.function
def zeros(size):
    return bytes(size)


@roost.function
def text(size, fill="x"):
    print("made", size)
    return fill * size


@roost.function
def breed(gate, then="wait"):
    """Leaves a child, and a daemon that has forked twice and has a session of its own."""
    enter(gate)
    enter(gate, subprocess.Popen(["sleep", "300"]).pid)
    reading, writing = os.pipe()
    if (middle := os.fork()) == 0:
        os.setsid()
        if os.fork() == 0:
            enter(gate)
            os.write(writing, b".")
            time.sleep(300)
        os._exit(0)
    os.waitpid(middle, 0)
    os.read(reading, 1)
    if then == "crash":
        os._exit(1)
    if then == "wait":
        wait(gate)


@roost.function
def parent(gate, child_gate=None):
    hold(gate)
    return hold.remote(child_gate) if child_gate else echo.remote("from the child")


@roost.function
def fibonacci(n):
    return n if n < 2 else sum(fibonacci.map([n - 1, n - 2]))


@roost.function(retries=1)
def abandon_child(gate, child_gate):
    if enter(gate) == 1:
        hold.spawn(child_gate)
        raise ValueError("the first attempt leaves its child running")
    return echo.remote("from the second child")
