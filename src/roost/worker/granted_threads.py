"""Gives BLAS and OpenMP the threads that each call has been granted.

The environment keeps saying one thread. So a program that a call starts does not take the whole
grant for itself, and a library that has another number was given that by the user.
"""

from __future__ import annotations

import os
import sys
from _thread import get_ident
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from roost.worker.resetting.importlib_bootstrap import surround_imports
from roost.worker.starting.thread_pools import is_users_choice, loaded_pools, torch

# No grant is 0, so the next call sizes the pools whatever its own is.
_STALE = 0


class GrantedThreads:
    """Sizes thread pools for each call. Use the main thread, since OpenMP sizes are per thread."""

    def __init__(self) -> None:
        self.threads = 1
        # Whether a library has had several threads in the latest call.
        self.was_wide = False
        # What the libraries were last given.
        self._applied = 1
        self._main_thread = get_ident()
        # The setter of each library that has been found, or None if the user has sized it.
        self._setters: dict[str, Callable[[int], object] | None] = {}
        self._scanned_modules = 0
        self._is_following = False

    def grant(self, threads: int) -> None:
        """Size the thread pools for a call whose grant differs from `threads`."""
        if not self._is_following:
            self._is_following = True
            surround_imports(self._following_import)
            os.register_at_fork(before=self._before_fork)
        self.threads, self.was_wide = threads, False
        if not is_users_choice():
            self._find_libraries()
            self._set(threads)
        elif self._applied > 1:
            # A variable that a call has set cannot reach a library that was already loaded.
            self._set(1)

    def _find_libraries(self) -> None:
        if self._scanned_modules == len(sys.modules):
            return
        self._scanned_modules = len(sys.modules)
        for pool in loaded_pools(skip=self._setters):
            # A library can depend on one that is already found, and then shows that one's number.
            is_ours = pool.get() in (1, self._applied)
            self._setters.setdefault(pool.name, pool.set if is_ours else None)

    def _set(self, threads: int) -> None:
        self._applied = threads
        for name, setter in list(self._setters.items()):
            # PyTorch's own setter sizes OpenMP and MKL too.
            if setter is not None and ("blas" in name or not torch.is_sized_by_user):
                setter(threads)
                self.was_wide |= threads > 1

    @contextmanager
    def _following_import(self) -> Iterator[None]:
        yield
        if self.threads <= 1 or self._scanned_modules == len(sys.modules):
            return
        if get_ident() != self._main_thread:
            self.threads = _STALE
        elif not is_users_choice():
            known = len(self._setters)
            self._find_libraries()
            # Only then, since the call may be inside a limit of its own.
            if len(self._setters) > known:
                self._set(self.threads)

    def _before_fork(self) -> None:
        """Go back to one thread for the rest of the call.

        Each fork would otherwise take the whole grant, and GNU OpenMP hangs in a fork that asks for
        threads which only its parent has.
        """
        if self._applied > 1:
            self._set(1)
        self.threads = _STALE
