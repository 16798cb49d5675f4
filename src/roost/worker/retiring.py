"""How a worker ends when it is no longer wanted: its teardown, then Python's own exit.

Python waits for threads, calls the `atexit` handlers, and then destroys every object. In a fork
that last step copies all the pages that it shares, and takes 0.2 s with pandas loaded. So it is
left out if no object has anything to do as it goes.
"""

from __future__ import annotations

import atexit
import gc
import io
import os
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from types import AsyncGeneratorType, CoroutineType, FunctionType, GeneratorType
from typing import NoReturn

from roost.sdk.context import context
from roost.worker import event_loop
from roost.worker.resetting.open_files import open_files, written_files

# One that is suspended runs its `finally` blocks as it is destroyed.
_SUSPENDED = (GeneratorType, AsyncGeneratorType, CoroutineType)
_ARCHIVES = (("gzip", "GzipFile"), ("bz2", "BZ2File"), ("lzma", "LZMAFile"), ("zipfile", "ZipFile"))

_loaded_finalizers = False


def note_loaded() -> None:
    """Look at what an import or a setup has left, before a zygote freezes it out of sight."""
    global _loaded_finalizers
    open_files.flush()
    _loaded_finalizers = _loaded_finalizers or _has_finalizers()


def retire(
    teardowns: Iterable[Callable[[], object] | None], format_error: Callable[..., str]
) -> NoReturn:
    """Run the teardowns, and raise SystemExit, which callers let through to the interpreter."""
    code = 0
    for step in filter(None, (*teardowns, event_loop.close)):
        try:
            event_loop.finished(step())
        except BaseException as error:
            code = 1
            os.write(2, format_error(error).encode(errors="backslashreplace"))
    # Now as well, since a thread that never ends keeps Python from getting any further.
    open_files.flush()
    # Python drops the handlers' arguments once it has called the last of them.
    atexit.register(id, _AfterHandlers(code))
    # The last to be registered is the first to be called.
    atexit.register(setattr, context, "is_exiting", True)
    raise SystemExit(code)


class _AfterHandlers:
    def __init__(self, code: int) -> None:
        self._code = code
        self._pid = os.getpid()

    def __del__(self) -> None:
        if os.getpid() != self._pid:
            return
        open_files.flush()
        if _loaded_finalizers or written_files() or _has_finalizers():
            gc.unfreeze()
            _close_archives()
            return
        _exit(self._code)


def end_copy(error: BaseException | None) -> NoReturn:
    """End a process that the function forked, with the exit status that Python would give it."""
    code = int(error is not None)
    try:
        if not isinstance(error, SystemExit):
            if error is not None:
                sys.excepthook(type(error), error, error.__traceback__)
        elif isinstance(error.code, int | None):
            code = (error.code or 0) & 0xFF
        else:
            print(error.code, file=sys.stderr)
        open_files.flush()
    finally:
        _exit(code)


def _exit(code: int) -> NoReturn:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with suppress(Exception):
            stream.flush()  # type: ignore[union-attr]
    os._exit(code)


def _has_finalizers() -> bool:
    """Whether destroying the objects that are not frozen could write, or run Python code."""
    objects = gc.get_objects()
    try:
        kinds = set(map(type, objects))
    except TypeError:
        # A metaclass has made its classes unhashable.
        return True
    for kind in kinds - {_AfterHandlers}:
        finalizers = (vars(base).get("__del__") for base in kind.__mro__)
        if kind in _SUSPENDED or any(type(each) is FunctionType for each in finalizers):
            return True
    return io.BufferedWriter in kinds and any(
        type(each) is io.BufferedWriter and not _is_standard(each) for each in objects
    )


def _is_standard(writer: io.BufferedWriter) -> bool:
    streams = (sys.__stdout__, sys.__stderr__)
    return any(stream is not None and stream.buffer is writer for stream in streams)


def _close_archives() -> None:
    """The collector may close an archive's file first, and its last bytes are then lost."""
    loaded = (getattr(sys.modules.get(module), name, None) for module, name in _ARCHIVES)
    if not (kinds := tuple(filter(None, loaded))):
        return
    objects = gc.get_objects()
    texts = {
        id(getattr(each, "buffer", None)): each
        for each in objects
        if type(each) is io.TextIOWrapper
    }
    for archive in [each for each in reversed(objects) if issubclass(type(each), kinds)]:
        # One that cannot be closed now says so when it is destroyed.
        with suppress(Exception):
            texts.get(id(archive), archive).close()
