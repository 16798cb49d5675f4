"""Every common form of cache shows when it is filled, so that its loader's settings can stay."""

import weakref

import pytest

from roost.worker.resetting.caches import Caches

APP = """
import collections, dataclasses, functools, logging, pickle, threading, warnings
from os import environ

MODEL, IS_READY, MODELS, STATE, LOADED = None, False, {"a": 1}, {"model": None}, set()
LOCAL, WRAPPED, LINES, COUNT = threading.local(), collections.UserDict(), ["first"], 1
IS_FIRST, CALLS, PATH, UNSET, READY = True, 0, "", object(), threading.Event()
LOG = logging.Logger("app")

class Model: ...

class Lazy:
    instances = {}
    def __init__(self): self.model, self.models = None, {}
    @functools.cached_property
    def loaded(self): return 1
    @staticmethod
    @functools.cache
    def shared(): return 1

@dataclasses.dataclass(slots=True)
class Slotted:
    model: object = None

@functools.lru_cache(maxsize=1)
def cached(name): return name

def closed(done):
    return lambda: done.append(1) if not done else None

def plain(): ...
def defaulted(name, cache={}): cache.setdefault(name, 1)

LAZY, SLOTTED, once = Lazy(), Slotted(), closed([])
cached("a")
"""
FILLS = [
    "MODEL = 1",
    "IS_READY = True",
    "MODELS['b'] = 1",
    "STATE['model'] = 1",
    "LOADED.add('a')",
    "LOCAL.model = 1",
    "WRAPPED['a'] = 1",
    "NEW = 1",
    "IS_FIRST = False",
    "CALLS += 1",
    "PATH = '/models'",
    "UNSET = Model()",
    "READY.set()",
    "LAZY.model = 1",
    "LAZY.models['a'] = 1",
    "LAZY.loaded",
    "Lazy.instances[Lazy] = 1",
    "Lazy.instance = 1",
    "Lazy.shared()",
    "SLOTTED.model = 1",
    "cached('b')",
    "once()",
    "plain.model = 1",
    "defaulted('a')",
]
OTHERS = [
    "COUNT += 1",
    "LINES.append('next')",
    "MODELS['a'] = 2",
    "cached('a')",
    "LOG.debug('said')",
    "__warningregistry__ = {}; Model().__reduce_ex__(5)",
]


def watched():
    namespace, caches = {"__name__": "app"}, Caches()
    exec(APP, namespace)
    caches.add_modules(["app"])
    for each in (namespace, vars(namespace["Lazy"]), vars(namespace["Model"])):
        caches.add(each)
    assert not caches.were_filled()
    return namespace, caches


@pytest.mark.parametrize("code", FILLS + OTHERS)
def test_only_the_first_call_that_stores_something_fills_a_cache(code):
    namespace, caches = watched()
    for fills in (code in FILLS, False):
        exec(code, namespace)
        assert caches.were_filled() == fills


def test_the_environment_is_not_a_cache(monkeypatch):
    _, caches = watched()
    monkeypatch.setenv("PASSING", "1")
    assert not caches.were_filled()


def test_a_cache_that_the_app_drops_is_freed():
    namespace, caches = watched()
    exec("MODELS['b'] = Model()", namespace)
    model = weakref.ref(namespace["MODELS"]["b"])
    assert caches.were_filled()
    exec("MODELS = {}", namespace)
    assert model() is None
