"""Follows an app's import and its setup, and then says whether the process may be forked."""

from __future__ import annotations

import atexit
import gc
import importlib._bootstrap
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from signal import ITIMER_REAL, SIGALRM, setitimer, signal
from types import ModuleType
from typing import Any, NoReturn

from roost.sdk.function import Function
from roost.worker.forking import descriptors, process_state
from roost.worker.forking.app_code import AppCode
from roost.worker.forking.draws import DrawWatch
from roost.worker.forking.exits import ExitWatch
from roost.worker.forking.generators import Generators
from roost.worker.forking.heap import Heap
from roost.worker.forking.numpy_generators import NumpyGenerators
from roost.worker.forking.spies import SpiedCall, Spies
from roost.worker.forking.torch_generator import TorchGenerator
from roost.worker.linux import procfs

# An exit handler may wait for a thread or a child that nothing tells to end.
_EXIT_HANDLERS_LIMIT_S = 5.0
_CLOCK_WORDS = (b"time", b"now", b"torch")
_SEED_WORDS = (b"seed", b"Seed", b"Random", b"random_state", b"rng", b"RNG", b"random.")


class ImportWatch:
    """Watches an import for what makes forking unsafe. Call `end` before the first fork."""

    def __init__(self, root: str) -> None:
        # Frozen objects are left out of searches, which then take little time for a small app.
        gc.freeze()
        self._app = app = AppCode(root)
        self._descriptors = descriptors.open_descriptors()
        self._shared_memory = process_state.shared_memory()
        self._files: list[str] = []
        self._imported: set[str] = set()
        self._spies = spies = Spies()
        self._draws = DrawWatch(app, spies)
        self._exits = ExitWatch(app, spies)
        self._generators = Generators(app, spies, self._draws.is_by_chance)
        self._numpy = NumpyGenerators(app, spies, self._generators)
        self._torch = TorchGenerator(spies, self._generators)
        for name in list(sys.modules):
            self._on_import(name)
        # Every import takes this lock. A wrapper of `__import__` or of a loader would stay on
        # the stack, and so show in tracebacks and mislead libraries that look for their importer.
        lock = importlib._bootstrap._ModuleLockManager  # type: ignore[attr-defined]
        spies.place(lock, "__enter__", before=self._before_import)
        spies.place(lock, "__exit__", after=self._after_import)
        spies.place(gc, "freeze", after=self._on_freeze)
        self._app_has_frozen = False

    def hazard(
        self,
        functions: Iterable[Function[..., Any]] = (),
        setup: Callable[..., object] | None = None,
    ) -> str | None:
        """Why forking is unsafe now that the app is imported, and this setup has run, or None.

        Every other thread and child process is blamed on the app.
        """
        # One with a setup undoes that, and each worker then calls both.
        teardowns = [each._teardown for each in functions if each._setup is None]
        if self._app_has_frozen:
            gc.unfreeze()
        try:
            hazard = self._find_hazard(setup, teardowns)
            if hazard and hazard.startswith("left"):
                # An unreachable connection, file or temporary folder goes when it is collected.
                gc.collect()
                hazard = self._find_hazard(setup, teardowns)
            if self._spies.error is not None and not hazard:
                raise self._spies.error
        except Exception as error:
            self._spies.error = error
            hazard = f"could not be followed ({error!r:.200})"
        return hazard and f"{'its setup' if setup else 'importing it'} {hazard}"

    def after_library_import(self) -> None:
        """Roost has imported a library for the app, whose draws count as if the app had done so."""
        self._compare_generators(None)

    def end(self) -> None:
        """Undo the watching."""
        self._spies.remove()
        if self._spies.error is None:
            self._generators.prepare_for_forks()
            self._numpy.drop_cached_normals()

    def reseed(self) -> None:
        """In a fork, give each unseeded random generator a stream of its own."""
        self._generators.reseed()

    def discard_import(self) -> None:
        """Do what the end of a plain process would, in one that is about to be killed."""
        gc.unfreeze()
        # Some apps leave by a handler, so as not to wait for their threads.
        atexit.unregister(leave := os._exit)
        os._exit = _interrupt
        signal(SIGALRM, _interrupt)
        setitimer(ITIMER_REAL, _EXIT_HANDLERS_LIMIT_S, 0.1)
        try:
            atexit._run_exitfuncs()
            descriptors.close_files(self._descriptors)
        except _Interrupted:
            pass
        finally:
            setitimer(ITIMER_REAL, 0)
            os._exit = leave
        self._exits.remove_temporaries()

    def _find_hazard(
        self, setup: Callable[..., object] | None, teardowns: Sequence[object]
    ) -> str | None:
        if process_state.has_started_cuda():
            return "started CUDA, which does not work in a fork"
        if left := process_state.child_processes() or process_state.python_threads():
            return f"left {left}"
        heap = Heap(gc.get_objects())
        descriptors.flush_files(heap)
        if hazard := self._exits.hazard(heap, teardowns):
            return hazard
        left = descriptors.left_open(self._descriptors, heap) or process_state.timers_and_signals()
        if not left and process_state.shared_memory() - self._shared_memory:
            left = "shared memory, such as a lock of `multiprocessing`"
        if left := left or process_state.native_threads():
            return f"left {left}"
        hazard = self._draws.hazard or self._numpy.hazard(heap)
        code = getattr(setup, "__code__", None)
        last = code.co_filename if code else "".join(self._files[-1:])
        self._compare_generators(self._app.file(last) if self._app.owns(last) else "in a library")
        return hazard or self._generators.hazard() or self._varying_seed(setup)

    def _varying_seed(self, setup: Callable[..., object] | None) -> str | None:
        sources = {self._app.file(path): procfs.read(path) for path in self._files}
        text = b"".join(sources.values())
        if not all(any(word in text for word in words) for words in (_CLOCK_WORDS, _SEED_WORDS)):
            return None
        from roost.worker.forking.seeds import varying_seed

        while hasattr(setup, "func"):
            setup = setup.func  # type: ignore[union-attr]
        return varying_seed(sources, getattr(setup, "__name__", None))

    def _on_freeze(self, *_: object) -> None:
        self._app_has_frozen = True

    def _before_import(self, _: SpiedCall) -> None:
        if frame := self._app.importer():
            self._compare_generators(self._app.file(frame.f_code.co_filename))

    def _after_import(self, call: SpiedCall, _: object) -> None:
        if path := self._on_import(call.args[0]._name):
            self._compare_generators(self._app.file(path))
        elif self._app.importer():
            self._compare_generators(None)

    def _on_import(self, name: str) -> str | None:
        """Watch a new module of a library. Returns its path if it is the app's instead."""
        module = sys.modules.get(name)
        if name in self._imported or not issubclass(type(module), ModuleType):
            return None
        # Not `getattr`, which would load a lazy module.
        names = object.__getattribute__(module, "__dict__")
        if getattr(names.get("__spec__"), "_initializing", False):
            return None
        self._imported.add(name)
        if self._app.owns(path := names.get("__file__")):
            self._files += [path] if path.endswith(".py") else []
            return str(path)
        for part in (self._draws, self._exits, self._generators, self._numpy, self._torch):
            part.on_import(name, module)
        return None

    def _compare_generators(self, blamed: str | None) -> None:
        self._numpy.adopt_new()
        self._generators.compare(blamed)


class _Interrupted(BaseException):
    pass


def _interrupt(*_: object, **__: object) -> NoReturn:
    raise _Interrupted
