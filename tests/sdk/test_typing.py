"""Editors see each function's signature, and importing Roost stays light."""

import re
import sys

PROGRAM = """\
from collections.abc import AsyncIterator, Iterator
from typing import assert_type
import roost

@roost.function
def count(path: str, *, limit: int = 0) -> int: return 0

@roost.function(retries=2)
async def fetch(url: str) -> bytes: return b""

class Till:
    @roost.function(retry_on=(OSError, KeyError))
    def total(self, price: int) -> float: return 0

    @roost.function
    async def later(self, price: int) -> float: return 0

assert_type(Till().total(1), float)
assert_type(Till().total.remote(1), float)
assert_type(Till().later.remote(1), float)
assert_type(count("a"), int)
assert_type(count.remote("a", limit=1), int)
assert_type(count.options(timeout_s=1).spawn("a"), roost.Call[int])
assert_type(count.spawn("a").result(), int)
assert_type(count.map(["a"]), Iterator[int])
assert_type(count.map(["a"], return_exceptions=True), Iterator[int | Exception])
assert_type(fetch.remote("a"), bytes)
assert_type(fetch.spawn(url="a").result(), bytes)
assert_type(fetch.map(["a"]), Iterator[bytes])
assert_type(count.remote("a", limit=count.spawn(roost.put("a")).ref), int)
assert_type(count.spawn("a").ref.get(), int)
roost.Function.lookup("app.count").remote(1, anything=2)

async def locally() -> None:
    assert_type(await fetch("a"), bytes)
    assert_type(await count.remote_async("a"), int)
    assert_type(await fetch.remote_async("a"), bytes)
    assert_type(await count.spawn_async("a"), roost.Call[int])
    assert_type(await (await fetch.spawn_async("a")).result_async(), bytes)
    assert_type(count.map_async(["a"], ordered=False), AsyncIterator[int])
    assert_type(fetch.map_async(count.map_async(["a"])), AsyncIterator[bytes])
    await count.remote_async(1)  # wrong
    await fetch.spawn_async()  # wrong

with roost.inline():
    assert_type(count.starmap([("a",)], max_concurrency=2), Iterator[int])

count(1)  # wrong
Till().total.remote("1")  # wrong
roost.function(retries="2")  # wrong
roost.function(retry_on=int)  # wrong
count.remote(1)  # wrong
count.remote()  # wrong
count.spawn("a", limt=1)  # wrong
count.options(retries=1).remote("a", limit="1")  # wrong
count.options(timeout=1)  # wrong
fetch.remote(1)  # wrong
fetch.spawn()  # wrong
count.map(["a"], orderd=False)  # wrong
"""


def test_mypy_sees_results_and_catches_wrong_arguments(user):
    user.write("program.py", PROGRAM)
    mypy = [sys.executable, "-m", "mypy", "--strict"]
    said = user.roost("program.py", command=mypy, status=1).stdout
    flagged = {int(line) for line in re.findall(r"program\.py:(\d+): error", said)}
    wrong = {n for n, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}
    assert flagged == wrong, said


def test_importing_roost_or_its_command_loads_no_server(user):
    source = """
        import sys
        import roost
        print(*sys.modules)
        from roost.cli.main import build_app
        build_app("call")
        print(*sys.modules)
        build_app()
        print(*sys.modules)
    """
    sdk, call, command = (set(line.split()) for line in user.python(source).stdout.splitlines())
    assert not sdk & {"typer", "http.client", "asyncio"}
    assert not call & {"roost.cli.cluster.serve", "roost.server", "roost.policy"}
    assert not command & {"numpy", "starlette", "roost.controller", "roost.store"}
