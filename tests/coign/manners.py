"""A script that prints what a proxy or a wrapper would change."""

from __future__ import annotations

import atexit
import copy
import gc
import pickle
import sys
import weakref

EVENTS = []


class Automaton:
    def __init__(self):
        self.state = self.idle

    def idle(self):
        return self

    @property
    def name(self):
        EVENTS.append("name")
        return self.state.__name__


class Child(Automaton):
    def idle(self):
        return super().idle()


class Slotted:
    __slots__ = ("__weakref__", "left")

    def __init__(self, left):
        self.left = left

    def __iter__(self):
        return self

    def __next__(self):
        self.left -= 1
        if self.left < 0:
            raise StopIteration
        return self.left

    def __enter__(self):
        return self

    def __exit__(self, kind, error, trace):
        return trace is not None

    def __add__(self, other):
        return Slotted(self.left + other.left)


class Nosy:
    def __getattr__(self, name):
        EVENTS.append(name)
        raise AttributeError(name)

    def __reduce__(self):
        EVENTS.append("reduce")
        return Nosy, ()

    def __hash__(self):
        EVENTS.append("hash")
        return 1


def same(value: Undefined):  # noqa: F821 - the import from __future__ allows it
    return value


def main(argv):
    one, child, nosy = Automaton(), Child(), Nosy()
    print(one.state == one.idle, one.state.__self__ is one, one.idle() is one, one.name)
    print(type(child).__mro__, child.idle() is child, list(vars(child)), same(nosy) is nosy)
    with Slotted(2) as counted:
        print(list(counted + Slotted(1)), counted.left)
        raise KeyError
    print(pickle.loads(pickle.dumps(counted)).left, copy.deepcopy(one).name, EVENTS)
    gc.disable()
    gone = weakref.ref(same(Slotted(0)))
    print(gone(), argv, sys.stdin.read(), __name__, __file__, __package__, sys.path[0])
    atexit.register(print, "at exit")
    return {"fails": 3, "text": "some words"}.get(argv[-1]) or len(argv) // (
        argv[-1] != "raises"
    ) - 2


if __name__ == "__main__":
    sys.exit(main(sys.argv))
