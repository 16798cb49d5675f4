"""A script whose `Store` goes to a node, and then does what its profile has not shown."""

from __future__ import annotations

import atexit
import contextlib
import contextvars
import csv
import ctypes
import decimal
import functools
import gzip
import io
import logging
import mimetypes
import os
import signal
import sqlite3
import string
import subprocess
import sys
import threading
import time
import traceback
import warnings
import weakref
from signal import alarm

# A node runs these too.
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
sys.stderr = io.TextIOWrapper(sys.stderr.detach(), write_through=True)

LOCAL, VARIABLE = threading.local(), contextvars.ContextVar("variable")
TABLE = list(range(200_000))


class Record:
    pass


class Screen:
    def show(self):
        print("shown")


@functools.cache
def size_of(path):
    return os.path.getsize(path)


class Store:
    def __init__(self, path):
        self.path, self.records, self.own = path, [], Record()

    def read(self):
        with open(self.path) as file:
            return len(file.read())

    def add(self, record):
        self.records.append(record)

    def has(self, record):
        return record in self.records or {record} in self.records

    def count(self):
        if not hasattr(self, "database"):
            self.database = sqlite3.connect(":memory:")
        return self.database.execute("select 1").fetchone()[0], threading.current_thread().name

    def first(self):
        return self.own

    def pop(self):
        return self.records.pop()

    def speak(self):
        print("to the redirect", sys.stdout is sys.__stdout__)
        print("past it", file=sys.__stdout__)
        warnings.warn("old", stacklevel=1)

    def speak_natively(self):
        print("first", flush=True)
        (libc := ctypes.CDLL(None)).write(1, b"second\n", 7)
        print("third", flush=True)
        subprocess.run(["echo", "fourth"], stdout=sys.stdout, check=True)
        libc.printf(b"when C flushes\n")
        logging.warning("with no handler yet")

    def spell(self):
        try:
            print("na\xefve")
        except UnicodeEncodeError:
            print("naive")

    def read_natively(self):
        return ctypes.CDLL(None).read(0, ctypes.create_string_buffer(1), 1)

    def look(self, path):
        kind, hour = mimetypes.guess_type("a.zork")[0], time.localtime(0).tm_hour
        return kind, hour, os.path.expanduser("~"), size_of(path), decimal.Decimal(1) / 3

    def fail(self):
        try:
            return {}["key"]
        except KeyError as error:
            raise ValueError(repr(error.__context__)) from error

    def reraise(self):
        raise  # noqa: PLE0704 - its caller is handling one

    def write(self, path):
        self.files = open(path, "w"), gzip.open(f"{path}.gz", "wt")  # noqa: SIM115
        for file in self.files:
            file.write("never closed")

    def mourn(self):
        weakref.finalize(self, print, "freed")

    def close(self):
        print("closed", getattr(LOCAL, "value", None), VARIABLE.get(None))

    def look_up(self):
        return TABLE[5], csv.list_dialects(), string.Template.delimiter

    def change(self, what, screen):
        match what:
            case "signal":
                alarm(0)
            case "atexit":
                atexit.register(print)
            case "stdout":
                sys.stdout = io.StringIO()
            case "redirect":
                with contextlib.redirect_stdout(io.StringIO()):
                    screen.show()
            case "logging":
                logging.basicConfig(format="%(message)s", force=True)
            case "cache":
                size_of.cache_clear()
            case "own-table":
                TABLE[5] = -1
            case "own-dialect":
                csv.register_dialect("pipes", delimiter="|")
            case "exit":
                print("leaving", flush=True)
                os._exit(7)


def use_identities(store):
    print(len({store.count() for _ in range(200)}))
    store.add(record := Record())
    store.add({member := Record()})
    print(store.has(record), store.has(member), store.has(Record()))
    print(store.first() is store.first(), store.pop() == {member}, store.pop() is record)


def use_streams(store):
    text = io.StringIO()
    with contextlib.redirect_stdout(text), warnings.catch_warnings(record=True) as caught:
        store.speak()
    print(repr(text.getvalue()), [(each.category, each.lineno) for each in caught])
    store.speak_natively()
    sys.stdout.reconfigure(encoding="ascii")
    store.spell()


def use_settings(store, path):
    for content in ("short", "and longer"):
        with open(path, "w") as file:
            file.write(content)
        size_of.cache_clear()
        print(store.look(path))
        mimetypes.add_type("text/zork", ".zork")
        os.environ.update(TZ="ZRK-9", HOME="/nowhere")
        time.tzset()
        decimal.getcontext().prec = 3


def use_errors(store):
    try:
        raise OSError("being handled")
    except OSError as handled:
        try:
            store.reraise()
        except OSError as error:
            print(error is handled)
        try:
            store.fail()
        except ValueError as error:
            cause = error.__cause__
            print(error, repr(cause), cause.__cause__, repr(cause.__context__))
            print(traceback.format_tb(cause.__traceback__), cause.__context__.__context__)


def use_lifetimes(store, path):
    other = Store(store.path)
    other.write(f"{path}.dropped")
    other.mourn()
    del other
    with open(f"{path}.dropped") as file:
        print(file.read())
    store.write(path)
    # No Python code calls these.
    atexit.register(store.close)
    atexit.register(os.remove, f"{path}.dropped")


def main(rows, mode):
    store, screen = Store(rows), Screen()
    store.read(), screen.show(), store.change(None, screen)
    if mode == "all":
        for use in (use_identities, use_streams, use_errors):
            use(store)
        use_settings(store, f"{rows}.note")
        use_lifetimes(store, f"{rows}.left")
    elif mode == "input":
        print(store.read_natively())
    elif mode in ("local", "context"):
        setattr(LOCAL, "value", 1) if mode == "local" else VARIABLE.set(1)
        store.close()
    elif mode in ("table", "late-table", "dialect", "patch"):
        for _ in range(300 if mode == "late-table" else 1):
            store.look_up()
        if mode == "dialect":
            csv.register_dialect("pipes", delimiter="|")
        elif mode == "patch":
            string.Template.delimiter = "%"
        else:
            TABLE[5] = -1
        store.look_up()
    elif mode != "usual":
        store.change(mode, screen)


if __name__ == "__main__":
    main(*sys.argv[1:])
