"""Sizes the thread pools of numerical libraries."""

import os
import sys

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


def size_thread_pools(threads: int) -> None:
    """Make numerical libraries use `threads` threads, whether they are loaded yet or not."""
    wanted = str(max(threads, 1))
    if wanted == "1" and all(os.environ.get(name) == "1" for name in THREAD_VARIABLES):
        return
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, wanted))
    # A library reads its variable once, when it is loaded.
    for path in mapped_files():
        for part, setters in _POOL_SETTERS.items():
            if part in os.path.basename(path):
                _call_setter(path, setters, int(wanted))
    for name in ("torch", "numexpr"):
        if setter := getattr(sys.modules.get(name), "set_num_threads", None):
            setter(int(wanted))


def _call_setter(path: str, setters: tuple[str, ...], threads: int) -> None:
    try:
        import ctypes

        library = ctypes.CDLL(path, mode=os.RTLD_NOLOAD)
    except (ImportError, OSError):
        return
    for name in setters:
        if setter := getattr(library, name, None):
            # BLIS takes 64 bits; the others read the low half of the same register.
            setter(ctypes.c_long(threads))
            return
