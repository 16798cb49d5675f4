import importlib
import sys

import pytest

import roost
from harness import User
from roost.sdk.connection import link

APP = """
    import asyncio, dataclasses, os, sys, threading, time
    import roost

    @dataclasses.dataclass
    class Point:
        x: int
        y: int

    class Refused(Exception):
        def __init__(self, code, *, who):
            super().__init__(f"{who} got {code}")
            self.code = code

    class Locked(Exception):
        def __init__(self):
            super().__init__("holds a lock")
            self.lock = threading.Lock()

    @dataclasses.dataclass(frozen=True)
    class Frozen(Exception):
        code: int

    @roost.function
    def echo(*args, **kwargs):
        return args, kwargs

    @roost.function
    def flip(point):
        return Point(point.y, point.x)

    @roost.function
    def divide(a, b=1):
        return _quotient(a, b)

    def _quotient(a, b):
        return a // b

    @roost.function
    async def later(value, seconds=0):
        await asyncio.sleep(seconds)
        return _quotient(value, 1)

    @roost.function
    def fail(how):
        class Local(Exception):
            pass

        if how == "file":
            open("/nowhere")
        if how == "exit":
            sys.exit(4)
        raise {
            "init": Refused(7, who="Ann"), "lock": Locked(), "frozen": Frozen(3),
            "local": Local("unknown outside"), "stop": StopIteration("early"),
        }[how]

    @roost.function
    def lock():
        return {"guard": threading.Lock()}

    @roost.function
    def hold(until):
        while until and not os.path.exists(until):
            time.sleep(0.01)
        return "released"

    @roost.function
    def factorial(n):
        return n * factorial.remote(n - 1) if n else 1

    @roost.function
    def apply(function, *inputs):
        return list(function.map(*inputs))

    @roost.function
    def collect(call):
        return call.result()

    @roost.function
    def same(value):
        return value
"""


@pytest.fixture(scope="session")
def deployed(tmp_path_factory):
    user = User(tmp_path_factory.mktemp("sdk"))
    server = user.serve()
    server.deploy(APP, "shop")
    yield server
    user.close()


@pytest.fixture
def shop(deployed, monkeypatch):
    """Makes this process a client of the deployed app: `shop("echo")` looks a function up."""
    monkeypatch.setenv("ROOST_URL", deployed.url)
    monkeypatch.setenv("ROOST_TOKEN", deployed.token)
    yield lambda name: roost.Function.lookup(f"shop.{name}")
    vars(link._local).clear()


@pytest.fixture
def module(deployed, monkeypatch):
    """The app's module, imported here as a client that shares its classes would."""
    monkeypatch.syspath_prepend(deployed.user.folder)
    monkeypatch.setattr("roost.Function._decorated", [])
    yield importlib.import_module("shop")
    del sys.modules["shop"]
