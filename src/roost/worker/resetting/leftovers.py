"""Undoes what a call has changed in its process. `process_state` lists what that can be.

Code that will not run again must keep its effects. So what a module's first import changes is the
worker's own state from then on, as are the settings of a call that fills one of the app's caches.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import Context, copy_context
from functools import partial, wraps
from time import monotonic, thread_time
from typing import Any

from roost.sdk.loading.patching import patch_on_import
from roost.worker import event_loop
from roost.worker.resetting.app_globals import app_globals
from roost.worker.resetting.importlib_bootstrap import surround_imports
from roost.worker.resetting.process_state import DESCRIPTORS, SETTERS, STATE, Setter, watch_handlers

_DESCRIPTORS_AT = STATE.index(DESCRIPTORS)
# After its first, a worker's calls are taken to have filled no cache if they are shorter than this
# and change nothing else. A mistake keeps a setting that could have been undone.
_LOADING_S = 0.001
# Or shorter than this many times what it takes to look, which bounds the cost in a large app.
_LOOKING_FACTOR = 50

# For each setter that the call has used: how to put its part back.
_undo: dict[str, Callable[[], object]] = {}
_is_watching = False


class Spoiled(Exception):
    """A call has changed its worker in a way that cannot be undone. The message says how."""


def watch_setters() -> None:
    """Call this before the app is imported, which may take the functions by name."""
    watch_handlers()
    patch_on_import({each.module: partial(_wrap_setters, each.module) for each in SETTERS})


def _wrap_setters(name: str, module: Any) -> None:
    for setter in SETTERS:
        for function in setter.functions if setter.module == name else ():
            setattr(module, function, _noting(setter, module, function))


def _noting(setter: Setter, module: Any, name: str) -> Callable[..., object]:
    function = getattr(module, name)

    @wraps(function)
    def noting(*args: object, **kwargs: object) -> object:
        if _is_watching and setter.name not in _undo:
            _undo[setter.name] = partial(setter.write, module, setter.read(module))
        return function(*args, **kwargs)

    # Pickle finds a function by these, as when it is a pool's initializer.
    noting.__module__, noting.__qualname__ = setter.module, name
    return noting


class Leftovers:
    """Undoes what calls change in the process, back to its state when this object was made."""

    def __init__(self, *, has_one_call: bool) -> None:
        global _is_watching
        self._has_one_call = has_one_call
        # The context variables that every call starts with. The decimal context is among them, and
        # reading it may make it, so the state is read first.
        self._expected = _read()
        self.variables = copy_context()
        for part, value in zip(STATE, self._expected, strict=True):
            if part.hold is not None:
                part.hold(value)
        self._quick_reads = [part.read for part in STATE]
        self._quick_reads[_DESCRIPTORS_AT] = partial(self._expected.__getitem__, _DESCRIPTORS_AT)
        self._tasks = _tasks()
        self._open_loop: Any = None
        if "asyncio.events" in sys.modules:
            self._mend_current_loop()
        self._is_first = _is_watching = True
        self._has_loaded()
        surround_imports(self.keeping)

    def is_urgent(self) -> bool:
        """Whether clearing must come before the call's outcome is sent.

        A limit or a umask could hinder the sending, and cancelling a task runs the call's own code.
        """
        return bool(_undo) or (event_loop.current is not None and not _tasks() <= self._tasks)

    def clear(self, began_s: float, variables: Context) -> None:
        """Undo what a call has changed in the process, or raise Spoiled.

        The call began at `began_s` on the monotonic clock, and ran in the context `variables`.
        """
        try:
            DESCRIPTORS.write(self._expected[_DESCRIPTORS_AT])
            # The readings are not kept: a stream among them must go when it is replaced.
            is_changed = bool(_undo) or (
                self.variables.copy().run(_call_each, self._quick_reads) != self._expected
            )
        except Exception:
            is_changed = True
        new_tasks = set()
        if (loop := event_loop.current) is not None:
            if loop.is_closed():
                raise Spoiled("closed its event loop")
            if self._has_one_call:
                new_tasks = _tasks() - self._tasks
        if is_changed or new_tasks or self._is_first or monotonic() - began_s > self._loading_s:
            self._is_first = False
            has_loaded = self._has_loaded()
            # Where calls overlap, their variables also say which call each is.
            if has_loaded and self._has_one_call:
                self.variables = variables
            if new_tasks:
                if not has_loaded:
                    _cancel_strays(new_tasks)
                self._tasks = _tasks()
            if is_changed or new_tasks or has_loaded:
                self.variables.copy().run(self._restore, keeps_settings=has_loaded)
        if "asyncio.events" in sys.modules:
            self._mend_current_loop()

    def _has_loaded(self) -> bool:
        """Whether one of the app's caches was filled since the last asking."""
        began_s = thread_time()
        were_filled = app_globals.caches.were_filled() | app_globals.sent_caches.were_filled()
        self._loading_s = max(_LOADING_S, _LOOKING_FACTOR * (thread_time() - began_s))
        return were_filled

    def _mend_current_loop(self) -> None:
        """After `asyncio.run`, or a loop that was closed, `asyncio.get_event_loop` is of no use."""
        # Its public reading would make a loop, or raise.
        policy = getattr(sys.modules["asyncio.events"], "_event_loop_policy", None)
        if (local := getattr(policy, "_local", None)) is None:
            return
        if local._loop is not None and not local._loop.is_closed():
            self._open_loop = local._loop
        elif self._open_loop is not None and not self._open_loop.is_closed():
            sys.modules["asyncio"].set_event_loop(self._open_loop)
        else:
            vars(local).clear()

    def _restore(self, *, keeps_settings: bool) -> None:
        name = ""
        try:
            for index, part in enumerate(STATE):
                name = part.name
                if part.read() != self._expected[index]:
                    if not (keeps_settings and part.is_setting):
                        part.write(self._expected[index])
                    self._expected[index] = part.read()
            while _undo:
                name, undo = _undo.popitem()
                if not keeps_settings:
                    undo()
        except Exception as error:
            raise Spoiled(f"changed its {name}, which could not be restored ({error})") from None

    @contextmanager
    def keeping(self) -> Iterator[None]:
        """Exempt what changes within the block from being undone."""
        try:
            before, variables, undo = _read(), copy_context(), _undo.copy()
        except OSError:
            # The call has closed its output.
            yield
            return
        _undo.clear()
        try:
            yield
        finally:
            kept = set(_undo)
            _undo.clear()
            _undo.update({name: each for name, each in undo.items() if name not in kept})
            self._keep(before, variables)

    def _keep(self, before: list[Any], variables: Context) -> None:
        for index, part in enumerate(STATE):
            try:
                after = part.read()
            except OSError:
                continue
            if after != before[index]:
                self._expected[index] = _merged(self._expected[index], before[index], after)
                if part.hold is not None:
                    part.hold(after)
        updated = self.variables.copy()
        for variable, value in copy_context().items():
            if variable not in variables or variables[variable] is not value:
                updated.run(variable.set, value)
        self.variables = updated
        app_globals.find_modules()


def _call_each(reads: list[Callable[[], Any]]) -> list[Any]:
    return [read() for read in reads]


def _read() -> list[Any]:
    return [part.read() for part in STATE]


def _merged(expected: Any, before: Any, after: Any) -> Any:
    """`expected`, changed as `before` was changed to `after`."""
    if not type(expected) is type(before) is type(after):
        return after
    if type(after) is tuple and len(expected) == len(before) == len(after):
        places = zip(expected, before, after, strict=True)
        return tuple(old if b is a or b == a else _merged(old, b, a) for old, b, a in places)
    if type(after) is dict:
        kept = {name: v for name, v in expected.items() if name in after or name not in before}
        return kept | dict(after.items() - before.items())
    if type(after) is set:
        return expected - (before - after) | (after - before)
    if type(after) is list:
        # Without what the call had added, and with what it had taken out.
        merged = [each for each in after if each in expected or each not in before]
        return merged + [each for each in expected if each not in before and each not in after]
    return after


def _tasks() -> set[Any]:
    loop = event_loop.current
    return set() if loop is None else sys.modules["asyncio"].all_tasks(loop)


def _cancel_strays(tasks: set[Any]) -> None:
    """Cancel the app's own tasks that it does not keep. The others may serve a kept client."""
    own = {
        task
        for task in tasks
        if (code := getattr(task.get_coro(), "cr_code", None))
        and code.co_filename.startswith(app_globals.root)
    }
    if own:
        event_loop.cancel(app_globals.unreachable(own, event_loop.current))
