"""Programs that run until their components have been moved, or have been left alone."""

import threading
import time

import roost
from roost.components.abacus import manager
from roost.sdk.context import context

BLOCK = bytes(512 * 1024)


@roost.component
class Store:
    def read(self):
        return BLOCK


@roost.component
class Filter:
    def __init__(self, store):
        self.store, self.calls = store, 0

    def first(self):
        self.calls += 1
        return self.store.read()[:8]


def new_filter():
    return Filter(Store.options(anchor=roost.nodes()[0])())


def work(filters, until):
    calls, deadline_s = 0, time.monotonic() + 30
    while not until():
        assert time.monotonic() < deadline_s
        for each in filters:
            assert each.first() == bytes(8)
        calls += 1
    assert all(each.calls == calls for each in filters)


def selective():
    """It goes on until its standard input ends, so that its record can be read while it runs."""
    mobile, done = new_filter(), threading.Event()
    work([mobile], until=lambda: roost.where(mobile) != "client")
    print(roost.where(mobile), flush=True)
    threading.Thread(target=lambda: (open(0).read(), done.set())).start()  # noqa: SIM115
    while not done.is_set():
        mobile.first()


def left_alone():
    mobile, by_hand, locked = (new_filter() for _ in range(3))
    roost.move(by_hand, "client")
    locked._roost_cell.stuck = "a plan says so"
    work([mobile, by_hand, locked], until=lambda: roost.where(mobile) != "client")
    assert roost.where(by_hand) == roost.where(locked) == "client"


def idle():
    new_filter()
    print("ready", flush=True)
    time.sleep(100)


def turned_off():
    context.adapts = False
    new_filter().first()
    assert "roost-resources" not in [thread.name for thread in threading.enumerate()]


def broken_manager():
    failures = []
    manager.Manager._report = lambda *_: failures.append(1) or 1 / 0
    work([new_filter()], until=lambda: len(failures) >= 2)


def main(name):
    globals()[name]()
