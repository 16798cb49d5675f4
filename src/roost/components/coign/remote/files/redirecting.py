"""Replaces `open` and the functions of `os` with those that use each path at its site.

No hook of the interpreter's can redirect a file. The functions are replaced only under a plan that
has paths, or in a profile with `--data`.
"""

from __future__ import annotations

import builtins
import errno
import fcntl
import glob
import io
import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from functools import partial, update_wrapper
from types import FunctionType, ModuleType
from typing import Any

from roost.components.coign.native.marking import Marked
from roost.components.coign.remote.files.listing import listdir, scandir
from roost.components.coign.remote.files.locking import lock
from roost.components.coign.remote.files.opening import (
    ON_DESCRIPTORS,
    close_descriptor,
    on_descriptor,
    open_descriptor,
    open_file,
    walk_descriptors,
)
from roost.components.coign.remote.files.renaming import on_two_paths
from roost.components.coign.remote.files.routing import CHANGES, LOOKS, chdir, on_path
from roost.components.coign.remote.requests import is_roosts, place, stop
from roost.components.coign.remote.view import view


def install(cwd: str) -> None:
    """Redirect this process's use of files, as `view` says."""
    # Looking for that folder writes to it.
    tempfile.gettempdir()
    view.enter(cwd)
    own: dict[str, Callable[..., Any]] = {
        **{name: partial(on_path, name) for name in (*LOOKS, *CHANGES)},
        **{name: partial(on_two_paths, name) for name in ("rename", "replace", "link", "symlink")},
        **{name: partial(on_descriptor, name) for name in ON_DESCRIPTORS},
        "open": open_descriptor, "close": close_descriptor, "listdir": listdir, "scandir": scandir,
        "chdir": chdir, "fwalk": walk_descriptors,
        "getcwd": lambda real: view.cwd, "getcwdb": lambda real: os.fsencode(view.cwd),
    }  # fmt: skip
    new = {id(getattr(os, name)): _Redirected(getattr(os, name), how) for name, how in own.items()}
    for name in ("flock", "lockf"):
        new[id(getattr(fcntl, name))] = _Redirected(getattr(fcntl, name), partial(lock, name))
    new[id(builtins.open)] = _Redirected(builtins.open, open_file)
    new[id(io.open_code)] = _Redirected(io.open_code, lambda _, path: open_file(open, path, "rb"))
    os.supports_follow_symlinks.update(
        [new[id(each)] for each in os.supports_follow_symlinks if id(each) in new]
    )
    # So that `shutil.rmtree` goes by paths.
    vars(shutil).update(_use_fd_functions=False, _rmtree_impl=vars(shutil)["_rmtree_unsafe"])
    # A module may have taken one by `from os import`. Importing itself uses those of `posix`.
    for name, module in list(sys.modules.items()):
        if isinstance(module, ModuleType) and name not in ("posix", "_io"):
            found = list(vars(module).items())
            vars(module).update({key: new[id(each)] for key, each in found if id(each) in new})
    # These two also keep some in their classes, as static methods and as default arguments.
    for cls in (each for module in (glob, tempfile) for each in vars(module).values()):
        for name, member in list(vars(cls).items()) if isinstance(cls, type) else ():
            if isinstance(member, staticmethod) and id(member.__func__) in new:
                setattr(cls, name, new[id(member.__func__)])
            elif isinstance(member, FunctionType) and member.__defaults__:
                member.__defaults__ = tuple(new.get(id(e), e) for e in member.__defaults__)


class _Redirected:
    """A stand-in for a built-in function, which likewise does not become a method in a class."""

    def __init__(self, real: Callable[..., Any], how: Callable[..., Any]) -> None:
        update_wrapper(self, real)
        self._real, self._how = real, how

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # Not `any` with a generator, which crashes Python 3.14 at the very end of its exit. The
        # resource trackers of process pools call `os.close` then.
        dir_fds = [fd for key, fd in kwargs.items() if key.endswith("dir_fd") and fd is not None]
        if dir_fds:
            if place.why_unguarded:
                stop(f"the program uses a folder's descriptor, and {place.why_unguarded}")
            return self._real(*args, **kwargs)
        is_own = is_roosts(sys._getframe().f_back)
        while True:
            try:
                with Marked():
                    if is_own:
                        return self._real(*args, **kwargs)
                    return self._how(self._real, *args, **kwargs)
            except OSError as error:
                # A signal can interrupt the wait for the guard, as it could no disk.
                if error.errno == errno.EINTR and Marked.is_guarded:
                    continue
                # The traceback is that of the function that this stands for.
                error.__traceback__ = None
                raise

    def __reduce__(self) -> str:
        return self._real.__name__
