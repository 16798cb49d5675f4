"""Functions written in each way that Python allows. `main` compares them with local calls."""

import asyncio
import concurrent.futures
import functools
import os
import sys

import travellers

import roost
from roost.sdk.context import context

SEEDS = range(12)


def doubled(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return 2 * function(*args, **kwargs)

    return wrapper


def negated(function):
    return lambda *args: -function(*args)


class Till:
    rate = 10

    def __init__(self, fee=0):
        self.fee = fee

    @roost.function
    def total(self, price=0, tax=0):
        return self.fee + price + tax

    @roost.function
    @doubled
    def twice(self, price):
        return self.fee + price

    @roost.function
    async def later(self, price):
        return self.fee + price

    @classmethod
    @roost.function
    def class_above(cls, price):
        return cls.rate + price

    @roost.function
    @classmethod
    def class_below(cls, price):
        return cls.rate + price

    @staticmethod
    @roost.function
    def static_above(price):
        return price

    @roost.function
    @staticmethod
    def static_below(price):
        return price


class Dearer(Till):
    rate = 20

    @roost.function(name="dearer_total")
    def total(self, price=0, tax=0):
        return super().total.remote(price, tax) + 1000


@roost.function
@functools.cache
def cached(n):
    return n + 1


@roost.function(name="unwrapped")
@negated
def unwrapped(n):
    return n


def multiplier(factor, name):
    return roost.function(name=name)(lambda n: factor * n)


MULTIPLIERS = [multiplier(factor, f"times_{factor}") for factor in (2, 3)]
power = roost.function(name="power")(functools.partial(pow, 2))


@roost.function
def apply(function, value):
    return function.remote(value)


@roost.function
def act(how, given=None):
    match how:
        case "is fused":
            return context.is_lent
        case "echo":
            return given
        case "seed":
            raise travellers.error_of(given)
        case "raise":
            raise given
        case "append":
            given.append(1)
            return given


@roost.function(retries=2, retry_backoff_s=0, retry_on=(ConnectionError, TimeoutError))
def flaky(error, seen=()):
    if error == "is fused":
        return context.is_lent
    if roost.current_call().attempt == 3:
        return "third time", seen
    if seen:
        seen.append("changed")
    if error == "crash":
        os._exit(1)
    error.attempt = roost.current_call().attempt
    raise error


def ending(call, *args):
    try:
        return call(*args)
    except Exception as error:
        return error


def check_values_and_exceptions():
    for seed in SEEDS:
        value = travellers.value_of(seed)
        assert travellers.described(act.remote("echo", value)) == travellers.described(value), seed
        expected = travellers.described(travellers.error_of(seed))
        assert travellers.described(ending(act.remote, "seed", seed)) == expected, seed
    for error in (SystemExit(0), StopIteration(1)):
        found = ending(act.remote, "raise", error)
        assert (type(found), type(found.__cause__)) == (roost.RemoteError, type(error))


def check_retries():
    refused, wrong = ConnectionRefusedError(), ValueError()
    assert flaky.remote(refused, ["given"]) == ("third time", ["given"])
    assert ending(flaky.remote, wrong).attempt == 1
    assert ending(flaky.options(retries=1).remote, refused).attempt == 2
    assert ending(flaky.options(retries=5).remote, wrong).attempt == 1
    assert flaky.remote(ExceptionGroup("all", [refused, TimeoutError()]))[0] == "third time"
    assert ending(flaky.remote, ExceptionGroup("some", [refused, wrong])).attempt == 1


def check_maps_and_jobs():
    for results in (
        act.map(["seed"] * len(SEEDS), SEEDS, return_exceptions=True),
        act.spawn_map(["seed"] * len(SEEDS), SEEDS).results(return_exceptions=True),
    ):
        for seed, found in zip(SEEDS, results, strict=True):
            local = travellers.error_of(seed)
            assert found.__notes__[:-1] == vars(local).get("__notes__", []), seed
            assert (type(found), str(found)) == (type(local), str(local)), seed
    stopping = act.map(["echo", "raise", "echo"], [1, StopIteration(), 3])
    assert type(ending(list, stopping)) is roost.RemoteError
    assert list(act.map(["append"] * 3, kwargs={"given": []})) == [[1]] * 3
    assert ending(list, act.map(["seed"], [7**6000])).roost_input == ("seed", 7**6000)
    call = act.spawn("echo", given := [1])
    given.append(2)
    assert call.result() == [1]

    async def awaited(error):
        try:
            return [each async for each in act.map_async(["raise"], [error])]
        except Exception as found:
            return found

    for error in (TimeoutError(110, "late", "file"), concurrent.futures.CancelledError()):
        found = asyncio.run(awaited(error))
        assert (type(found), str(found), found.roost_index) == (type(error), str(error), 0)


def check_functions():
    till = Till(fee=1)
    assert till.total(100, 20) == till.total.remote(100, 20) == 121
    assert Till.total.remote(till, 100) == till.total.options(retries=1).spawn(100).result() == 101
    assert list(till.total.map([1, 2], kwargs={"tax": 10})) == [12, 13]
    assert list(till.total.starmap([(1, 2)])) == list(till.total.spawn_map([3]).results()) == [4]
    assert [next(Till(fee).total.map([1], key="k")) for fee in (1, 2)] == [2, 3]
    assert till.twice(2) == till.twice.remote(2) == 6
    assert asyncio.run(till.later.remote_async(2)) == 3
    assert Dearer(fee=2).total.remote(1) == 1003
    for owner, rate in ((Till, 10), (till, 10), (Dearer, 20)):
        for method in (owner.class_above, owner.class_below):
            assert method(1) == method.remote(1) == rate + 1
        for method in (owner.static_above, owner.static_below):
            assert method(1) == method.remote(1) == 1
    for function, expected in zip(
        (cached, unwrapped, *MULTIPLIERS, power, till.total, Dearer.class_above),
        (6, -5, 10, 15, 32, 6, 25),
        strict=True,
    ):
        assert function(5) == apply.remote(function, 5) == expected


@roost.function
def fused(check):
    callee = {"check_values_and_exceptions": act, "check_retries": flaky}[check]
    while not callee.remote("is fused"):
        pass
    globals()[check]()


def main():
    check_values_and_exceptions()
    check_retries()
    check_maps_and_jobs()
    check_functions()
    assert flaky.remote("crash")[0] == "third time"
    fused.remote("check_values_and_exceptions")
    fused.remote("check_retries")
    for late in (multiplier(7, "times_2"), multiplier(7, "times_7")):
        assert late(1) == 7
        print(ending(late.remote, 1))
    print(ending(apply.remote, multiplier(7, "times_2"), 1))
    from imported_late import triple

    print(triple.remote(2), file=sys.stdout)
