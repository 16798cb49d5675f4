"""Components that use state outside themselves. `main` runs the program that it is named."""

import functools
import itertools
import logging
import math
import os
import random
import re
import struct
import sys
import threading
import time
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import NamedTuple

import roost

BLOCK = b"a b b\n" * 100_000
SETTINGS = {"needle": b"a", "seen": []}
LATE = {"needle": b"a"}
WEIGHTS = {"a": [1, 2], "b": {"x", "y", "z"}}
WORD = re.compile(rb"\w")
HEADER = struct.Struct("<I")
LOG = logging.getLogger("outside")
IMPORTED_BY = os.getpid()
LOCK = threading.Lock()
LEVEL = 1
HOOK = None
CONNECTION = None
ERRORS = []
total = 0


class Colour(Enum):
    RED = 1


class Pair(NamedTuple):
    left: int
    right: int


@dataclass(frozen=True)
class Scale:
    factor: int = 2

    def of(self, number):
        return math.floor(number * self.factor)

    def show(self):
        print(self)


def counter():
    count = 0

    def step():
        nonlocal count
        count += 1
        return count

    return step


next_number = counter()


def remember(item, memory=[]):  # noqa: B006
    memory.append(item)
    return len(memory)


@functools.cache
def cached(number):
    return number


def weigh(word):
    return sum(WEIGHTS["a"]) + len(WEIGHTS["b"]) + len(WORD.findall(word))


def level():
    return LEVEL


@roost.component
class Store:
    def block(self):
        return BLOCK


class Reader:
    """Reads much and gives little, so it moves to its store unless something holds it."""

    def __init__(self, store):
        self.store = store

    def work(self):
        return self.store.block().count(self.needle()), self.more()

    def needle(self):
        return b"a"

    def more(self):
        return None


@roost.component
class Pure(Reader):
    calls = 0

    def __init__(self, store):
        super().__init__(store)
        self.weights, self.user = WEIGHTS, os.environ.get("USER")
        self.last, self.colour, self.log = UNSET, Colour.RED, LOG

    def more(self):
        assert self.last is UNSET
        self.calls += 1
        LOG.debug("call %d", self.calls)
        return Pair(Scale().of(weigh(b"ab")), HEADER.size), Colour.RED, os.path.join("a", "b")


@roost.component
class Late(Reader):
    def needle(self):
        return HOOK() if HOOK else LATE["needle"]


@roost.component
class Mutated(Reader):
    def needle(self):
        return SETTINGS["needle"]


@roost.component
class Rebound(Reader):
    def more(self):
        return level()


@roost.component
class RareWriter(Reader):
    def more(self):
        if self.store is None:
            ERRORS.append("no store")


@roost.component
class ClassCount(Reader):
    count = 0

    def more(self):
        type(self).count += 1


@roost.component
class Closure(Reader):
    def more(self):
        next_number()


@roost.component
class Default(Reader):
    def more(self):
        remember(0)


@roost.component
class Cached(Reader):
    def more(self):
        cached(0)


@roost.component
class Environment(Reader):
    def more(self):
        os.environ.get("HOME")


@roost.component
class Files(Reader):
    def more(self):
        Path("settings").exists()


@roost.component
class Dice(Reader):
    def more(self):
        random.random()


@roost.component
class Printer(Reader):
    def more(self):
        print(end="")


@roost.component
class Locked(Reader):
    def more(self):
        with LOCK:
            pass


@roost.component
class Importer(Reader):
    def more(self):
        import shutil

        return shutil.disk_usage


@roost.component
class Unlike(Reader):
    def more(self):
        return IMPORTED_BY


class Options(dict):
    pass


OPTIONS = Options(level=1)
UNSET = object()


@roost.component
class Sharer(Reader):
    def __init__(self, store):
        super().__init__(store)
        self.options = OPTIONS


TABLE = [[number] for number in range(100_000)]


@roost.component
class RowSharer(Reader):
    def __init__(self, store):
        super().__init__(store)
        self.row = TABLE[5]


HELD = (
    Mutated, Rebound, RareWriter, ClassCount, Closure, Default, Cached, Environment, Files, Dice,
    Printer, Locked, Importer,
)  # fmt: skip


def on_a_node(cls):
    return cls.options(anchor=roost.nodes()[0])


def work_until(components, is_done):
    """Each gives one answer throughout."""
    answers, deadline_s = [each.work() for each in components], time.monotonic() + 80
    while not is_done():
        assert time.monotonic() < deadline_s
        assert [each.work() for each in components] == answers


def held():
    """It goes on until its standard input ends."""
    global LEVEL
    SETTINGS["needle"], LEVEL = b"b", 2
    store, done = on_a_node(Store)(), threading.Event()
    components = [cls(store) for cls in HELD]
    threading.Thread(target=lambda: (sys.stdin.read(), done.set()), daemon=True).start()
    work_until(components, done.is_set)
    assert {roost.where(each) for each in components} == {"client"}


def unlike(name):
    from roost.components import moving

    component = globals()[name](on_a_node(Store)())
    work_until([component], lambda: moving.held)
    print(roost.where(component), *moving.held.popitem()[1])


def changed_after_the_move():
    global HOOK
    store = on_a_node(Store)()
    pure, late = Pure(store), Late(store)
    work_until([pure, late], lambda: "client" not in (roost.where(pure), roost.where(late)))
    LATE["needle"] = b"b"
    assert late.work()[0] == 200_000 and roost.where(late) != "client"
    # No other site can be sent this.
    HOOK = lambda: b"\n"  # noqa: E731
    assert late.work()[0] == 100_000 and roost.where(late) == "client"


@roost.component
class Everything:
    made = 0

    def __init__(self):
        self.settings = SETTINGS
        Everything.made += 1

    def read(self):
        return self.settings["needle"], level(), os.environ.get("MODE"), sys.argv[-1]

    def write(self, item):
        global total
        total += 1
        self.settings["seen"].append(item)
        return next_number(), remember(item), random.random(), Everything.made

    def renew(self):
        SETTINGS["seen"] = []

    def apply(self, function):
        return function()


def late_needle():
    return LATE["needle"]


def by_hand(how):
    """It prints the same wherever its component is."""
    global LEVEL, total
    random.seed(7)
    SETTINGS["needle"], os.environ["MODE"], sys.argv[-1] = b"b", "first", "last"
    seen = SETTINGS["seen"]
    component = on_a_node(Everything)() if how == "anchored" else Everything()
    if how == "moved":
        roost.move(component, roost.nodes()[0])
    print(component.read(), component.write("one"), total, seen, Everything.made)
    SETTINGS["needle"], LEVEL, total = b"c", 3, 10
    del os.environ["MODE"]
    print(next_number(), remember("main"), random.random(), Everything().read())
    if how == "moved":
        roost.move(component, roost.nodes()[-1])
    print(component.read(), component.write("two"), total, seen)
    component.renew()
    component.write("three")
    LATE["needle"] = b"late"
    print(seen, SETTINGS, component.apply(late_needle))


@dataclass(slots=True)
class Account:
    entries: list
    balance: int = 0


ACCOUNTS = {"first": Account([]), "second": Account([])}
FIRST = CURRENT = ACCOUNTS["first"]


@roost.component
class Teller:
    def pay(self, amount):
        CURRENT.balance += amount
        CURRENT.entries.append(amount)
        return FIRST.balance, [each.balance for each in ACCOUNTS.values()]


def aliased(how):
    """Several variables share their parts."""
    global CURRENT
    teller, mine = on_a_node(Teller)() if how == "anchored" else Teller(), CURRENT
    print(teller.pay(1), mine)
    mine.balance += 10
    print(teller.pay(2), mine)
    CURRENT = ACCOUNTS["second"]
    print(teller.pay(3))
    CURRENT = ACCOUNTS["third"] = Account([])
    print(teller.pay(4), ACCOUNTS)


@roost.component
class Racer:
    def add(self, folder):
        global total
        total += 1
        Path(folder, str(os.getpid())).touch()
        while len(os.listdir(folder)) < 2:
            time.sleep(0.01)

    def hook(self):
        return HOOK()

    def connect(self):
        global CONNECTION
        CONNECTION = CONNECTION or threading.Lock()
        return CONNECTION.locked()


def failure_of(action):
    try:
        action()
    except roost.RoostError as error:
        return str(error)


def cannot_follow(folder):
    global HOOK
    first, second = (Racer.options(anchor=node)() for node in roost.nodes())
    print(first.connect(), first.connect())
    HOOK = lambda: 1  # noqa: E731
    print(failure_of(first.hook))
    HOOK = level
    print(first.hook())
    calls = [each.add.spawn(folder) for each in (first, second)]
    print(*filter(None, (failure_of(call.result) for call in calls)))
    return total and None


@roost.component
class Source:
    def __init__(self):
        self.items, self.events = list(range(1000)), []

    def drain(self):
        try:
            while self.items:
                yield self.items.pop(0)
        finally:
            self.events.append("finally")

    def lazily(self):
        return map(self.items.pop, itertools.repeat(0))

    def average(self):
        numbers = []
        while True:
            try:
                number = yield sum(numbers) / max(1, len(numbers))
            except KeyError as error:
                self.events.append(repr(error))
                continue
            if number is None:
                return numbers
            numbers.append(number)

    def stubborn(self):
        try:
            yield
        finally:
            raise ValueError("in finally")

    @roost.prefetch
    def ahead(self):
        while self.items:
            yield self.items.pop(0)
        return "done"


def outcome(action, *args):
    try:
        return action(*args)
    except Exception as error:
        return repr(error)


def generators(how):
    """It prints the same for a plain object as for a component anywhere."""
    if how == "plain":
        source = object.__new__(Source)
        source.__init__()
    else:
        source = on_a_node(Source)() if how == "anchored" else Source()
    print(list(itertools.islice(source.drain(), 20))[-1], len(source.items), source.events)
    for _ in source.drain():
        break
    print(len(source.items), source.events)
    print(list(itertools.islice(source.lazily(), 20))[-1], len(source.items))
    average = source.average()
    print(outcome(average.send, 1), next(average), average.send(2), average.send(4))
    print(average.throw(KeyError("k")), source.events[-1], outcome(next, average))
    print(outcome(next, average), outcome(average.throw, OSError("late")))
    drain = source.drain()
    print(next(drain), outcome(drain.throw, OSError), outcome(next, drain), len(source.events))
    stubborn = source.stubborn()
    print(next(stubborn), outcome(stubborn.close), outcome(stubborn.close))

    def outer():
        print((yield from source.ahead()))

    print(sum(outer()), source.items)


def prefetching():
    source = on_a_node(Source)()
    stream = source.ahead()
    assert [next(stream) for _ in range(200)] == list(range(200))
    assert 1000 - 200 - 256 <= len(source.items) < 800
    assert "cannot be sent values" in outcome(stream.send, 1)


def main(name, *args):
    return globals()[name](*args)
