"""`roost.inline()`, with no server anywhere."""

import asyncio
import threading

import pytest

import roost


@pytest.fixture(autouse=True)
def alone(tmp_path, monkeypatch):
    monkeypatch.delenv("ROOST_URL", raising=False)
    monkeypatch.setenv("ROOST_HOME", str(tmp_path))
    monkeypatch.setattr("roost.Function._decorated", [])


def test_calls_nest_and_values_are_copies():
    @roost.function
    def grow(items):
        items.append(len(items))
        return items if len(items) == 3 else grow.remote(items)

    @roost.function
    def collect(call):
        return call.result()

    given = []
    with roost.inline():
        assert (grow.remote(given), given) == ([0, 1, 2], [])
        call = grow.spawn([7, 7])
        assert collect.remote(call) == roost.Call.from_id(call.id).result() == [7, 7, 2]
        unread = grow.map([[]])
    assert (call.status(), call.cancel()) == ("succeeded", False)
    with pytest.raises(roost.RoostError, match="iterated within"):
        next(unread)


def test_a_maps_errors_name_their_inputs():
    @roost.function
    def divide(a, b):
        return a // b

    with roost.inline():
        first, error, last = divide.starmap([(4, 2), (1, 0), (9, 3)], return_exceptions=True)
        assert (first, last, error.roost_index, error.roost_input) == (2, 3, 1, (1, 0))
        with pytest.raises(ZeroDivisionError):
            list(divide.map([1, 1], [1, 0], ordered=False))


def test_setup_runs_once_and_retries_apply_but_not_to_a_bad_result():
    events = []

    @roost.function(setup=lambda: events.append("setup"), retries=2, retry_backoff_s=3600)
    def attempt(what):
        events.append(what)
        return threading.Lock() if what == "lock" else int(what)

    with roost.inline():
        assert attempt.remote("1") == 1
        with pytest.raises(ValueError):
            attempt.remote("x")
        with pytest.raises(roost.RemoteError) as raised:
            attempt.remote("lock")
    assert raised.value.kind == "bad_result"
    assert events == ["setup", "1", "x", "x", "x", "lock"]


def test_async_functions_and_forms_work_within_a_running_loop():
    @roost.function
    async def count(n):
        return n and 1 + await count.remote_async(n - 1)

    async def main():
        spawned = await count.spawn_async(2)
        mapped = [each async for each in count.map_async([3, 4])]
        return count.remote(1), await spawned.result_async(), mapped

    with roost.inline():
        assert asyncio.run(main()) == (1, 2, [3, 4])
