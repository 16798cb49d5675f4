"""Functions under plain `python script.py`."""

import pickle
import signal
import sys

import pytest

from harness import wait_for
from roost.wire import values
from roost.wire.code import rules

pytestmark = pytest.mark.long

PYTHON = [sys.executable]

# It has no guard, so it would show if anything ran it again.
SCRIPT = """
    import asyncio, dataclasses, enum, functools, importlib, os, pathlib, threading, traceback
    import roost, helpers

    print("once")

    @dataclasses.dataclass
    class Point:
        x: int

        def scaled(self):
            return self.x * FACTOR

    class Refused(Exception):
        pass

    class Colour(enum.Enum):
        RED = 1

    FACTOR = 2

    @roost.function
    def scale(point):
        print("scaling")
        return Point(point.scaled() + helpers.OFFSET), Colour.RED

    assert scale.remote(Point(1)) == (Point(12), Colour.RED)
    FACTOR = 3
    assert scale.remote(Point(1))[0] == Point(13)
    FACTOR = 4
    assert Point(1).scaled() == 4, "a result has replaced the class's methods"

    @roost.function
    def first(pair):
        return pair[0].x

    assert first.remote(scale.spawn(Point(1)).ref) == 14
    assert first.remote(roost.put([Point(5)])) == 5
    assert helpers.same.remote(Point(6)) == Point(6)
    assert helpers.same.remote(lambda: FACTOR)() == 4

    old = Point(7)

    @dataclasses.dataclass
    class Point:
        x: int

    assert type(helpers.same.remote(old)) is type(old) is not Point

    @roost.function(retries=1, retry_on=Refused)
    def first(pair):
        raise Refused(roost.current_call().attempt)

    try:
        first.remote(None)
    except Refused as error:
        assert error.args == (2,)
        assert "raise Refused(roost" in "".join(traceback.format_exception(error))

    @functools.cache
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    def load():
        global LOCK
        LOCK = threading.Lock()
        os.environ["LOADED"] = "yes"

    @roost.function(setup=load, env={"STAGE": "test"})
    def countdown(n):
        with LOCK:
            own = os.environ["STAGE"], os.environ["LOADED"], fibonacci(50)
        return countdown.remote(n - 1) if n else own

    assert countdown.remote(1) == countdown.remote(0) == ("test", "yes", 12586269025)

    @roost.function(batch=4)
    def doubled(numbers):
        return [FACTOR * each for each in numbers]

    @roost.function
    def count(n):
        yield from map(Point, range(n))

    async def connect():
        global POOL
        await asyncio.sleep(0.01)
        POOL = "pool"

    @roost.function(concurrency=4, setup=connect)
    async def query(n):
        return POOL

    assert list(doubled.map([1, 2])) == [4, 8]
    assert list(count.stream(2)) == [Point(0), Point(1)]
    assert list(query.map(range(3))) == ["pool"] * 3

    LOCK = threading.Lock()
    try:
        countdown.remote(0)
    except roost.InvalidInput as error:
        print(error)

    @roost.function
    def offset():
        return helpers.OFFSET, os.environ.get("LATE"), os.getcwd()

    source = pathlib.Path(helpers.__file__)
    source.write_text(source.read_text().replace("10", "200"))
    assert offset.remote()[0] == 10
    importlib.reload(helpers)
    os.environ["LATE"] = "set"
    os.chdir("/")
    assert offset.remote() == (200, "set", "/")

    @roost.function
    def last():
        print("finished before the exit")

    last.spawn()
"""
HELPERS = """
    import roost

    OFFSET = 10

    @roost.function
    def same(value):
        return value
"""


def test_a_script_runs_its_functions_on_an_embedded_server(user):
    user.write("helpers.py", HELPERS)
    lines = user.roost(user.write("job.py", SCRIPT), command=PYTHON).stdout.splitlines()
    assert lines[:4] == ["once", "scaling", "scaling", "scaling"]
    assert "the variable `LOCK` cannot be pickled" in lines[4]
    assert lines[5:] == ["finished before the exit"]
    assert not (user.home / "server.json").exists()
    calls = {each["name"]: each["profile"]["calls"] for each in user.json("functions")["functions"]}
    # One call, and two attempts of its redefinition.
    assert calls["job.first"] >= 4


def test_code_is_stored_once_and_runs_on_the_callers_python(server, tmp_path):
    (python := tmp_path / "python").write_text(f'#!/bin/sh\nexec {sys.executable} -X mine "$@"\n')
    python.chmod(0o755)
    script = f"""
        import os, sys, roost

        sys.executable = {str(python)!r}
        TABLE = os.urandom(500_000)

        @roost.function
        def look(place):
            return TABLE[place], "mine" in sys._xoptions

        assert [look.remote(n) for n in range(3)] == [(each, True) for each in TABLE[:3]]
        assert len(list(look.map(range(20)))) == 20
    """
    server.user.python(script)
    sizes = [file.stat().st_size for file in (server.user.home / "blobs").rglob("*")]
    assert sum(size > 500_000 for size in sizes) == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_the_calls_of_a_script_that_is_stopped_are_cancelled(server, number):
    script = "import roost, time; f = roost.function(name='nap')(lambda: time.sleep(100))"
    script += "; print(f.spawn().id, flush=True); time.sleep(100)"
    process = server.user.start("-c", script, command=PYTHON)
    path = f"/v1/calls/{process.stdout.readline().strip()}"
    wait_for(lambda: server.get(path)["status"] == "running")
    process.send_signal(number)
    wait_for(lambda: server.get(path)["status"] == "cancelled")


def test_a_later_script_runs_only_the_delayed_call_that_it_waits_for(user):
    script = """
        import pathlib, roost

        @roost.function
        def touch(name):
            pathlib.Path(name).touch()
            return name

        if not (saved := pathlib.Path("id")).exists():
            later = touch.options(delay_s=4)
            later.spawn("left")
            saved.write_text(later.spawn("awaited").id)
        else:
            touch.remote("started")
            assert roost.Call.from_id(saved.read_text()).future().result(30) == "awaited"
            assert not pathlib.Path("left").exists()
    """
    assert "2 delayed calls" in user.python(script).stderr
    assert "1 delayed call" in user.python(script).stderr


def test_a_module_that_the_worker_lacks_is_named_with_what_to_do(server):
    script = """
        import sys, types, roost

        only_here = sys.modules["only_here"] = types.ModuleType("only_here")
        roost.function(name="use")(lambda: only_here.x).remote()
    """
    said = server.user.python(script, status=1).stderr
    assert "needs the module only_here, which its worker lacks. Install that for" in said


def test_an_attribute_that_the_script_deletes_is_gone_in_a_warm_worker(server):
    source = """
        import os, roost

        class Settings:
            level = 1

        @roost.function(max_workers=1)
        def look():
            return os.getpid(), hasattr(Settings, "level")

        pid, had = look.remote()
        del Settings.level
        print(had, look.remote() == (pid, False))
    """
    assert server.user.python(source).stdout == "True True\n"


def test_another_python_refuses_code_before_it_loads_any(monkeypatch):
    with rules.ResultRules().applied():
        data = values.dumps(lambda: 1)
    assert values.loads(data)() == 1
    monkeypatch.setattr(rules, "PYTHON", "Python 3.99")
    with pytest.raises(pickle.UnpicklingError, match=r"cannot run on Python 3.99. Use Python 3.99"):
        values.loads(data)
