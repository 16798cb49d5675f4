"""Components, and programs that check how they behave. `main` runs the one that it is named."""

import os
import random
import signal
import threading
import time
from contextlib import suppress

import roost


class Odd(Exception):
    def __init__(self, code, detail):
        super().__init__(f"{code}: {detail}")
        self.code = code


class Index:
    def __init__(self, owner):
        self.owner = owner


@roost.component
class Thing:
    def __init__(self, value=None):
        if value == "fail":
            raise ValueError("from __init__")
        self.value = value
        self.produced = 0
        self.closed = False

    def pid(self):
        return os.getpid()

    def keep(self, value):
        self.value = value
        return self.value

    def me(self):
        return self

    def fail(self, kind):
        raise Odd(7, "odd") if kind == "odd" else KeyError(kind)

    def bounce(self, other, times):
        return times and 1 + other.bounce(self, times - 1)

    def apply(self, callback, *args):
        return callback(*args)

    def make(self):
        return Thing("made")

    def count(self, upto, fail=False):
        buffer = [0]
        try:
            for buffer[0] in range(upto):
                self.produced += 1
                yield buffer
            if fail:
                raise KeyError("late")
        finally:
            self.closed = True

    def append(self, item):
        self.value.append(item)

    def meet(self, folder, name):
        open(f"{folder}/{name}", "w").close()
        while len(os.listdir(folder)) < 2:
            time.sleep(0.01)

    def lock_up(self):
        self.value = threading.Lock()

    def grow_index(self):
        self.value, self.index = [], Index(self)

    def put(self, item):
        self.index.owner.value.append(item)

    def fan_out(self, other):
        for n in range(3):
            other.say_later.spawn(n)

    def say_later(self, n):
        time.sleep(0.05)
        print("said", n)

    def linger_in_a_thread(self, folder):
        threading.Thread(target=self.meet, args=(folder, "thread")).start()

    def __enter__(self):
        return self

    def __exit__(self, kind, error, trace):
        self.value = error.code

    def __iter__(self):
        return iter(self.value)

    def die(self):
        os._exit(3)

    def __len__(self):
        return len(self.value)

    @property
    def doubled(self):
        return self.value * 2


@roost.component(anchor="client")
class Console(Thing):
    pass


@roost.component
class Log:
    def __init__(self, path):
        self.file = open(path, "a")  # noqa: SIM115

    def write(self, line):
        print(line, file=self.file, flush=True)

    def checkpoint(self):
        return self.file.name

    def restore(self, path):
        self.file = open(path, "a")  # noqa: SIM115


@roost.component
class Ledger:
    def __init__(self):
        self.entries = {}
        self.trouble = None

    def add(self, caller, number):
        # In two steps, which only its own lock keeps together.
        entries = self.entries.get(caller, [])
        time.sleep(0)
        self.entries[caller] = [*entries, number]

    def checkpoint(self):
        if self.trouble == "checkpoint":
            raise OSError("no checkpoint")
        return self.entries, self.trouble

    def restore(self, state):
        self.entries, self.trouble = state
        if self.trouble == "restore":
            raise OSError("no restore")
        if self.trouble == "kill" and roost.where(Thing()) != "client":
            os.kill(os.getpid(), signal.SIGKILL)


@roost.component
class Vain:
    def __init__(self):
        self.mirror = Thing()

    def name(self):
        return "vain"

    def checkpoint(self):
        return self.mirror

    def restore(self, mirror):
        mirror.apply(self.name)


@roost.component
class Writer:
    def run(self, ledger, name, count):
        for number in range(count):
            ledger.add(name, number)
            time.sleep(0.002)


def raised(action, *args):
    try:
        action(*args)
    except Exception as error:
        return error
    raise AssertionError(f"{action} raised nothing")


def behave_alike(place):
    thing = Thing.options(anchor=place)([1])
    assert isinstance(thing, Thing) and (thing.pid() == os.getpid()) == (place == "client")
    given = [1, 2]
    kept = thing.keep(given)
    given.append(3)
    kept.append(4)
    assert thing.value == [1, 2] and len(thing) == 2 and thing.doubled == [1, 2, 1, 2]
    thing.value = "set"
    assert thing.me() is thing and thing.keep({"a": [thing]})["a"][0] is thing
    assert roost.where(thing.make()) == roost.where(thing)

    assert repr(raised(thing.fail, "key")) == "KeyError('key')"
    assert raised(thing.fail, "odd").code == 7
    assert type(raised(getattr, thing, "missing")) is AttributeError
    assert "cannot be sent" in str(raised(thing.keep, threading.Lock()))
    assert "from __init__" in str(raised(Thing.options(anchor=place), "fail"))

    console = Console()
    assert thing.bounce(console, 9) == 9
    assert thing.apply(console.pid) == os.getpid()

    assert list(thing.count(3)) == [[0], [1], [2]]
    stream, seen = thing.count(2, fail=True), []
    assert type(raised(seen.extend, stream)) is KeyError and seen == [[0], [1]]
    thing.produced, thing.closed = 0, False
    stream = thing.count(10**9)
    assert [next(stream) for _ in range(1000)][-1] == [999]
    assert thing.produced == 1000
    stream.close()
    assert thing.closed

    thing.value = []
    spawned = [thing.append.spawn(n) for n in range(100)]
    thing.append("last")
    assert thing.value == [*range(100), "last"] and spawned[0].result(timeout_s=1) is None
    assert type(raised(thing.fail.spawn("key").result)) is KeyError

    with suppress(Odd), thing:
        raise Odd(9, "within")
    assert thing.value == 9
    assert list(thing.keep([1, 2]) and thing) == [1, 2]
    stream = thing.count(5)
    assert console.apply(list, stream) == [[n] for n in range(5)]
    assert "passed to another" in str(raised(next, stream))
    assert type(raised(thing.bounce, console, 5000)) is RecursionError

    roost.free(thing)
    assert "has been freed" in str(raised(thing.pid))


def everywhere():
    for place in ("client", *roost.nodes()):
        behave_alike(place)


def between_nodes(folder):
    first, second = (Thing.options(anchor=node)() for node in roost.nodes())
    assert first.bounce(second, 6) == 6
    for each in [first.meet.spawn(folder, "first"), second.meet.spawn(folder, "second")]:
        each.result()


def moves(folder):
    node = roost.nodes()[0]
    thing, log = Thing([1]), Log(f"{folder}/log")
    thing.value = [Thing("inner"), thing]
    for place in (node, "client", node):
        roost.move(thing, place)
        roost.move(log, place)
        log.write(roost.where(log))
        assert thing.value[0].value == "inner" and thing.value[1] is thing
    with open(f"{folder}/log") as file:
        assert file.read().split() == [node.name, "client", node.name]

    thing.grow_index()
    for place in ("client", node):
        roost.move(thing, place)
        thing.put(roost.where(thing))
    assert thing.value == ["client", node.name]
    vain = Vain()
    assert "its own state was restored" in str(raised(roost.move, vain, node))
    assert vain.name() == "vain"
    os.mkdir(f"{folder}/meeting")
    threaded = Thing()
    threaded.linger_in_a_thread(f"{folder}/meeting")
    while not os.listdir(f"{folder}/meeting"):
        time.sleep(0.01)
    assert "a thread that it started" in str(raised(roost.move, threaded, node))
    threaded.meet(f"{folder}/meeting", "main")

    stream = thing.count(1000)
    assert "generators is still open" in str(raised(roost.move, thing, "client"))
    stream.close()
    thing.lock_up()
    assert "checkpoint() and restore" in str(raised(roost.move, thing, "client"))
    assert roost.where(thing) == node.name and thing.pid() != os.getpid()
    assert "anchored" in str(raised(roost.move, Console(), node))
    assert "no node has the label" in str(raised(roost.move, log, "nowhere"))


def death():
    node = roost.nodes()[0]
    thing, other = Thing.options(anchor=node)(), Thing.options(anchor=node)()
    during = raised(thing.die)
    assert during.kind == "node_lost" and "exited with status 3" in str(during)
    assert f"was lost on {node.name}" in str(raised(other.pid))
    assert Thing.options(anchor=node)("new").value == "new"
    assert f"was lost on {node.name}" in str(raised(other.pid))


def two_hundred_moves():
    rng, ledger, stop = random.Random(1), Ledger(), threading.Event()
    home, spare = roost.nodes()
    counts = {"remote": 400}
    remote = Writer.options(anchor=home)().run.spawn(ledger, "remote", counts["remote"])

    def write(name, spawns):
        number = 0
        while not stop.wait(0.001):
            (ledger.add.spawn if spawns else ledger.add)(name, number)
            number += 1
            if number % 20 == 0:
                len(ledger.trouble or "")
        counts[name] = number
        len(ledger.trouble or "")

    threads = [threading.Thread(target=write, args=(n, n == 2)) for n in range(3)]
    for thread in threads:
        thread.start()
    moved = failed = 0
    while moved < 200:
        before = roost.where(ledger)
        target = rng.choice([p for p in ("client", home.name, spare.name) if p != before])
        troubles = ["checkpoint", "restore", *["kill"] * (target == spare.name)]
        ledger.trouble = trouble = rng.choice(troubles) if rng.random() < 0.15 else None
        if trouble:
            assert f"stays on {before}" in str(raised(roost.move, ledger, target))
            failed += 1
        else:
            roost.move(ledger, target)
            moved += 1
        assert roost.where(ledger) == (before if trouble else target)
    stop.set()
    for thread in threads:
        thread.join()
    remote.result()
    assert failed > 10 and ledger.entries == {name: list(range(n)) for name, n in counts.items()}


def unawaited():
    there = Thing.options(anchor=roost.nodes()[0])
    there().fan_out(there())
    Thing().fail.spawn("unseen")


def linger():
    print(Thing.options(anchor=roost.nodes()[0])().pid(), flush=True)
    time.sleep(100)


@roost.function
def from_a_function():
    thing = Thing.options(anchor=roost.nodes()[-1])("there")
    return thing.value, thing.pid() != os.getpid()


def main(name, *args):
    globals()[name](*args)
