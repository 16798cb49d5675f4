"""Finds and sizes the thread pools of numerical libraries."""

import os
import sys
from collections.abc import Callable, Container
from functools import wraps
from typing import Any, NamedTuple

from roost.sdk.loading.patching import patch_on_import
from roost.worker.linux.procfs import mapped_files

THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
)

# A part of a library's file name, and the names under which it may export its setter. The
# OpenBLAS builds in NumPy's and SciPy's wheels rename their symbols.
_OPENBLAS_SETTERS = tuple(
    f"{prefix}openblas_set_num_threads{suffix}"
    for prefix in ("", "scipy_")
    for suffix in ("", "64_", "_64")
)
_POOL_SETTERS = {
    "openblas": _OPENBLAS_SETTERS,
    "libblas": (*_OPENBLAS_SETTERS, "bli_thread_set_num_threads"),
    "libblis": ("bli_thread_set_num_threads",),
    "libflexiblas": ("flexiblas_set_num_threads",),
    "libmkl_rt": ("MKL_Set_Num_Threads",),
    "libgomp": ("omp_set_num_threads",),
    "libiomp": ("omp_set_num_threads",),
    "libomp": ("omp_set_num_threads",),
}
# The other getters are named as their setters are.
_GETTERS = {
    "MKL_Set_Num_Threads": "MKL_Get_Max_Threads",
    "omp_set_num_threads": "omp_get_max_threads",
}

# `os.environb` gives out copies of its values.
_environment: dict[bytes, bytes] = os.environ._data  # type: ignore[attr-defined]


class Pool(NamedTuple):
    name: str
    get: Callable[[], int]
    set: Callable[[int], object]


class _Default(bytes):
    """A variable's value as Roost gave it. An app that assigns the same text replaces it."""


class _Torch:
    """Tracks whether the app has sized PyTorch's pool itself, which a size of one cannot show."""

    def __init__(self) -> None:
        self.is_sized_by_user = False
        self.pool: Pool | None = None

    def patch(self, module: Any) -> None:
        setter = module.set_num_threads
        self.pool = Pool("torch", module.get_num_threads, setter)

        @wraps(setter)
        def set_num_threads(threads: int) -> None:
            self.is_sized_by_user = True
            setter(threads)

        # Pickle finds a function by these, as when it is a pool's initializer.
        set_num_threads.__module__, set_num_threads.__qualname__ = "torch", "set_num_threads"
        module.set_num_threads = set_num_threads


torch = _Torch()


def watch_thread_settings(*, user_sets_threads: bool) -> None:
    """Begin with one thread, unless the user has a number. Call this before the app is imported."""
    patch_on_import({"torch": torch.patch})
    if not user_sets_threads:
        os.environb.update({name.encode(): _Default(b"1") for name in THREAD_VARIABLES})
        # An idle thread spins for 2 to this power of cycles. OpenBLAS's own setting costs 50 ms a
        # thread, which a call that only sleeps would be charged with.
        os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")


def is_users_choice() -> bool:
    """Whether the user has said how many threads there are to be, by now."""
    values = (_environment.get(name.encode()) for name in THREAD_VARIABLES)
    return torch.is_sized_by_user or any(type(value) is not _Default for value in values)


def size_thread_pools(threads: int) -> None:
    """Make numerical libraries use `threads` threads, whether they are loaded yet or not."""
    # A library reads its variable once, when it is loaded.
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(threads)))
    for pool in loaded_pools():
        pool.set(threads)
    if setter := getattr(sys.modules.get("numexpr"), "set_num_threads", None):
        setter(threads)


def loaded_pools(skip: Container[str] = ()) -> list[Pool]:
    """The thread pools of the loaded BLAS and OpenMP libraries, by path, and then PyTorch's."""
    found = [
        _pool_of(path, setters)
        for path in mapped_files()
        for part, setters in _POOL_SETTERS.items()
        if part in path and part in os.path.basename(path) and path not in skip
    ]
    return [pool for pool in (*found, torch.pool) if pool and pool.name not in skip]


def _pool_of(path: str, setters: tuple[str, ...]) -> Pool | None:
    try:
        import ctypes

        library = ctypes.CDLL(path, mode=os.RTLD_NOLOAD)
    except (ImportError, OSError):
        return None
    for name in setters:
        getter = getattr(library, _GETTERS.get(name) or name.replace("_set_", "_get_"), None)
        if getter and (setter := getattr(library, name, None)):
            # BLIS takes 64 bits; the others read the low half of the same register.
            setter.argtypes = [ctypes.c_long]
            return Pool(path, getter, setter)
    return None
