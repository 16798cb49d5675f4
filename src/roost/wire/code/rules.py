"""How functions and classes are pickled for a call that is made with code by value.

Such a call has a *bundle*: one cloudpickle of its function, with all that this uses and with the
classes of its arguments. The worker loads the bundle first, and gives its `__main__` the same
names. Arguments, results and exceptions then only refer to those classes. So they stay small, and
a result has the caller's own class, whose methods cloudpickle would have replaced with copies.
"""

from __future__ import annotations

import importlib
import io
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import Enum
from functools import cache, cached_property, lru_cache
from pickle import UnpicklingError
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NewType
from weakref import WeakValueDictionary

from roost.wire.code import reducers
from roost.wire.code.hook import hook
from roost.wire.portable import PYTHON

# Within Roost's package, in an app's environment or a container: the libraries that it needs there.
LIBRARIES_FOLDER = "_libraries"

_CACHED = type(cache(print))
# Of a class that is written in C, such as `int`.
_IMMUTABLE_TYPE_FLAG = 1 << 8
# Their objects stand for values that are elsewhere, and whose classes are therefore unknown.
_REFERENCE_MODULES = ("roost.sdk.ref", "roost.sdk.call", "roost.sdk.job", "roost.wire.inputs")

# A class that `__main__` does not name is known by a token: a local one, or one since redefined.
classes_by_token: WeakValueDictionary[str, type] = WeakValueDictionary()
# The names of the classes and functions of `__main__` that may be in a stored value.
sent_names: set[str] = set()
# The files of the code that has been sent.
sent_files: set[str] = set()


@cache
def load_cloudpickle() -> Any:
    """The environment's own, or else the one that Roost has put there with its library."""
    try:
        return importlib.import_module("cloudpickle")
    except ModuleNotFoundError:
        package = os.path.dirname(sys.modules["roost"].__file__ or "")
        sys.path.append(folder := os.path.join(package, LIBRARIES_FOLDER))
        try:
            return importlib.import_module("cloudpickle")
        finally:
            sys.path.remove(folder)


class ResultRules:
    """Refers to what the caller has sent, and pickles any other code by value."""

    def __init__(self) -> None:
        self.has_code = False
        # Those that loading the pickle imports, in order.
        self.modules: dict[str, None] = {}
        self._cloudpickler = load_cloudpickle().Pickler(io.BytesIO(), 5)
        self._reducers = dict(self._cloudpickler.dispatch_table)
        self._sentinels = reducers.Sentinels()

    @contextmanager
    def applied(self) -> Iterator[None]:
        former = hook.current.set(self)
        try:
            yield
        finally:
            hook.current.reset(former)

    def __call__(self, value: Any) -> Any:
        kind = type(value)
        if kind is FunctionType or kind is _CACHED or issubclass(kind, type):
            if not _is_importable(value):
                return self._reduce_definition(value)
            self.modules[value.__module__] = None
            return NotImplemented
        if kind is ModuleType and sys.modules.get(name := value.__name__) is value:
            self.modules[name] = None
            return importlib.import_module, (name,)
        if kind is CodeType:
            sent_files.add(value.co_filename)
            return make_code, (PYTHON, value.co_filename, *self._reducers[kind](value))
        if kind is cached_property:
            # Before Python 3.12 it holds a lock.
            return cached_property, (value.func,), {"attrname": value.attrname}
        if kind is NewType and value.__module__ == "__main__":
            return NewType, (value.__name__, value.__supertype__)
        if kind in (MethodType, BuiltinMethodType) and (home := reducers.home_of_method(value)):
            self.modules[home.module] = None
            return reducers.find_variable, (*home,)
        if kind is object and (home := self._sentinels.home_of(value)):
            return reducers.find_singleton, (*home, kind)
        reducer = self._reducers.get(kind)
        return self._reduce_other(value) if reducer is None else reducer(value)

    def _reduce_definition(self, value: Any) -> Any:
        if is_named_in_main(value):
            return NotImplemented
        if isinstance(value, type) and (token := token_of(value)):
            return find_class, (token, value.__qualname__)
        # A copy of a method would have globals of its own, which no `setup` has set.
        if type(value) is FunctionType and (owner := _class_in_main(value)):
            return reducers.find_method, (owner, value.__name__)
        return self._by_value(value)

    def _reduce_other(self, value: Any) -> Any:
        return NotImplemented

    def _by_value(self, value: Any) -> Any:
        self.has_code = True
        if type(value) is _CACHED:
            parameters = value.cache_parameters()
            return _cached, (value.__wrapped__, parameters["maxsize"], parameters["typed"])
        if reducers.is_dispatcher(value):
            return reducers.reduce_dispatcher(value)
        reduced = self._cloudpickler.reducer_override(value)
        if isinstance(value, type) and issubclass(value, Enum):
            return reducers.with_members(value, reduced)
        return reduced


class ArgumentRules(ResultRules):
    """Notes what the call's bundle must hold. Only lambdas and closures are pickled in place."""

    def __init__(self) -> None:
        super().__init__()
        # By id.
        self.needed: dict[int, Any] = {}
        self.has_references = False

    def note_stored(self) -> None:
        """What has been pickled is stored, and any call with a reference may get it."""
        named = filter(is_named_in_main, self.needed.values())
        sent_names.update(each.__qualname__ for each in named)

    def _reduce_definition(self, value: Any) -> Any:
        if _note_class(value) or is_named_in_main(value):
            self.needed[id(value)] = value
        return super()._reduce_definition(value)

    def _reduce_other(self, value: Any) -> Any:
        self.has_references |= type(value).__module__ in _REFERENCE_MODULES
        return NotImplemented


class BundleRules(ArgumentRules):
    """Pickles by value all that cannot be imported, and notes it as `needed`."""

    def _reduce_definition(self, value: Any) -> Any:
        _note_class(value)
        self.needed[id(value)] = value
        return self._by_value(value)

    def _reduce_other(self, value: Any) -> Any:
        if home := reducers.home_of_singleton(value):
            return reducers.find_singleton, (*home, type(value))
        return super()._reduce_other(value)


def is_named_in_main(value: Any) -> bool:
    found = vars(sys.modules["__main__"]).get(getattr(value, "__qualname__", ""))
    return found is value and getattr(value, "__module__", None) == "__main__"


def token_of(kind: type) -> str | None:
    return next((token for token, each in classes_by_token.items() if each is kind), None)


def sent_definitions() -> list[Any]:
    """All that a stored value may need, as they are defined now."""
    named = map(vars(sys.modules["__main__"]).get, sorted(sent_names))
    return [*(each for each in named if is_named_in_main(each)), *classes_by_token.values()]


def find_class(token: str, name: str) -> Any:
    """Find the class that a pickle refers to. Stored pickles name this function; keep it here."""
    return classes_by_token.get(token) or _attribute(sys.modules["__main__"], name)


def make_code(python: str, file: str, make: Callable[..., CodeType], fields: Any) -> CodeType:
    """Rebuild a code object. Stored pickles name this function, so it must stay here."""
    # Another Python's bytecode would crash this one.
    if python != PYTHON:
        raise UnpicklingError(
            f"code that {python} has sent by value cannot run on {PYTHON}. Use {PYTHON} for the "
            f"caller too; or give the function an image= or labels= with {python}; or put it in a "
            "module that the caller imports"
        )
    # cloudpickle may leave the file out, which tracebacks need.
    return make(*fields).replace(co_filename=file)


def _cached(function: Callable[..., Any], most: int | None, is_typed: bool) -> Any:
    return lru_cache(most, is_typed)(function)


def _note_class(value: Any) -> bool:
    """If it is a program's class, make it one that values can refer to."""
    if not isinstance(value, type) or value.__flags__ & _IMMUTABLE_TYPE_FLAG:
        return False
    if is_named_in_main(value):
        sent_names.add(value.__qualname__)
    elif token_of(value) is None:
        classes_by_token[os.urandom(8).hex()] = value
    return True


def _class_in_main(function: FunctionType) -> type | None:
    """The class of `__main__` whose method it is."""
    owner = vars(sys.modules["__main__"]).get(function.__qualname__.rpartition(".")[0])
    if not isinstance(owner, type) or not is_named_in_main(owner):
        return None
    return owner if reducers.find_method(owner, function.__name__) is function else None


def _is_importable(value: Any) -> bool:
    try:
        module = sys.modules[value.__module__]
        return module is not sys.modules["__main__"] and (
            _attribute(module, value.__qualname__) is value
        )
    except (KeyError, AttributeError):
        return False


def _attribute(owner: object, dotted_name: str) -> Any:
    for name in dotted_name.split("."):
        owner = getattr(owner, name)
    return owner
