"""The process setting that `os` does not offer."""

import ctypes

_SET_CHILD_SUBREAPER = 36

_prctl = ctypes.CDLL(None).prctl
_prctl.argtypes = (ctypes.c_int, *[ctypes.c_ulong] * 4)


def adopt_orphans() -> None:
    """Descendants whose parent dies become children of this process instead of init."""
    _prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
