"""A plain program with the habits that a profile has to notice. Each class has one."""

import asyncio
import contextlib
import copy
import decimal
import io
import logging
import os
import queue
import signal
import threading
import warnings
import zipfile
from dataclasses import dataclass
from os.path import getsize

SETTINGS = {}
HOOKS = []
LIMIT = 3
LOCAL = threading.local()


# These are free to be anywhere.
class Fresh:
    def rows(self):
        return [[n] for n in range(LIMIT)]


class Taker:
    def take(self, *values):
        pass


class Owner:
    def __init__(self, items):
        self.items = items

    def add(self, item):
        self.items.append(item)

    def size(self):
        return len(self.items)


class Streamer:
    def numbers(self, count):
        yield from range(count)


class Listener:
    def listen(self, source):
        source.each(self.hear)

    def hear(self, data):
        self.last = data


class Source:
    def each(self, callback):
        callback(b"x" * 5000)


class Deep:
    def down(self, levels):
        return levels and 1 + Deep().down(levels - 1)


# These have to stay with their callers.
class Filler:
    def fill(self, rows):
        rows[0].append(1)


class Lender(Owner):
    pass


class Borrower(Owner):
    pass


class Sharer(Owner):
    pass


class Passer:
    def wrap(self, items):
        return Heir(items)


class Heir(Owner):
    pass


class Locker:
    def hold(self, lock):
        with lock:
            return True


class Peeked(Owner):
    pass


class Copied:
    def one(self):
        return 1


# These use files, or the client.
def first_part(path):
    with open(path, "rb") as file:
        return len(file.read(20_000))


class Starter:
    def start(self):
        return os.system("true")


class Hooked:
    def count(self):
        return len(HOOKS)


class Piper:
    def hush(self):
        signal.signal(signal.SIGPIPE, signal.getsignal(signal.SIGPIPE))


class Capturer:
    def capture(self):
        with contextlib.redirect_stdout(io.StringIO()):
            Talker().say("unheard")


class Rounder:
    def round(self):
        decimal.getcontext().prec = 3


class Leveller:
    def quiet(self):
        logging.getLogger("habits").setLevel(logging.ERROR)


class Threaded:
    def value(self):
        return getattr(LOCAL, "value", None)


def size_of(path):
    return getsize(path)


class Sizer:
    def size(self, path):
        return size_of(path)


class Zipper:
    def is_zip(self, path):
        return zipfile.is_zipfile(path)


# These only could.
class Talker:
    def say(self, text):
        print(text)


class Tidy:
    def work(self):
        logging.debug("with no handler yet")
        with warnings.catch_warnings(), contextlib.redirect_stdout(None), decimal.localcontext():
            warnings.simplefilter("ignore")
            asyncio.run(asyncio.sleep(0))


class Window:
    def open(self):
        import tkinter

        return tkinter.Tk()


class Configured:
    def level(self):
        return SETTINGS["level"]


class Numbered:
    made = 0

    def number(self):
        Numbered.made += 1
        return Numbered.made


# These are left out.
@dataclass
class Point:
    x: int


class Mailbox:
    def __init__(self):
        self.letters = queue.Queue()

    def get(self):
        return self.letters.get()


class Node:
    def is_me(self, other):
        return other is self


class Early:
    def ready(self):
        return True


class Table(dict):
    def first(self):
        return next(iter(self))


class Exact:
    def one(self):
        return 1


class Base:
    def one(self):
        return 1


class Later(Base):
    async def wait(self):
        pass


EARLY = Early()


def main(path):
    HOOKS.append(lambda: None)
    SETTINGS["level"] = 2
    rows = Fresh().rows()
    rows[0].append("mine")
    owner = Owner([])
    for n in range(3):
        owner.add(n)
        assert len(owner.items) == n + 1
    Listener().listen(Source())
    Filler().fill(rows)
    lender = Lender([])
    lender.items.append("from outside")
    given, shared = [], []
    borrower, sharer = Borrower(given), Sharer(shared)
    given.append("later")
    sharer.add("from inside")
    passed = []
    heir = Passer().wrap(passed)
    passed.append("later")
    assert heir.size() == 1 and Deep().down(200) == 200
    node = Node()
    with contextlib.suppress(IndexError):
        Filler().fill([])
    assert Peeked(()).items == ()
    copy.copy(Copied()).one()
    Taker().take(Point(1), Mailbox(), Table(), Exact(), Base(), EARLY)
    Window()
    Piper().hush(), Capturer().capture(), Rounder().round(), Leveller().quiet()
    Threaded().value(), Tidy().work()
    seen = [
        *(rows, shared, lender.size(), borrower.size(), sum(Streamer().numbers(1000))),
        *(Locker().hold(threading.Lock()), Sizer().size(path), Zipper().is_zip(path)),
        *(first_part(path), Starter().start(), Hooked().count()),
        *(Configured().level(), Numbered().number(), node.is_me(node), type(Exact()) is Exact),
    ]
    Talker().say(seen)
