"""The two process settings that `os` does not offer."""

import ctypes

_SET_PDEATHSIG = 1
_SET_CHILD_SUBREAPER = 36

_prctl = ctypes.CDLL(None).prctl
_prctl.argtypes = (ctypes.c_int, *[ctypes.c_ulong] * 4)


def adopt_orphans() -> None:
    """Descendants whose parent dies become children of this process instead of init."""
    _prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def signal_on_parent_death(signal_number: int) -> None:
    """0 for none."""
    _prctl(_SET_PDEATHSIG, signal_number, 0, 0, 0)
