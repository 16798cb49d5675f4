"""The system calls that some builds of Python do not offer, or not in full.

A build has only what the C library of its build machine had, and conda's is an old one. The C
library of the machine that runs Roost has all of these.
"""

import ctypes
import fcntl
import os

_CLONE_NEWNET = 0x40000000
_MFD_CLOEXEC, _MFD_ALLOW_SEALING = 1, 2
_F_ADD_SEALS = 1033
_F_SEAL_SEAL, _F_SEAL_SHRINK, _F_SEAL_GROW = 1, 2, 4
_RWF_NOWAIT = 8

_libc = ctypes.CDLL(None, use_errno=True)


class _Iovec(ctypes.Structure):
    _fields_ = (("base", ctypes.c_void_p), ("length", ctypes.c_size_t))


def call(function: str, *arguments: object) -> int:
    """Call a function of the C library that returns an int, and raise OSError if it fails."""
    result: int = getattr(_libc, function)(*arguments)
    if result < 0:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
    return result


def enter_network(namespace_fd: int) -> None:
    """Move the calling thread, and no other, into a network namespace."""
    call("setns", namespace_fd, _CLONE_NEWNET)


def memory_file(name: str, size_bytes: int) -> int:
    """Open a file that lives only in memory, and whose size nobody can change."""
    fd = call("memfd_create", name.encode(), _MFD_CLOEXEC | _MFD_ALLOW_SEALING)
    try:
        os.ftruncate(fd, size_bytes)
        fcntl.fcntl(fd, _F_ADD_SEALS, _F_SEAL_SHRINK | _F_SEAL_GROW | _F_SEAL_SEAL)
    except OSError:
        os.close(fd)
        raise
    return fd


def read_cached(fd: int, block: bytearray, offset: int) -> int:
    """Fill `block` as far as the page cache can, without waiting. Returns the count of bytes."""
    target = _Iovec(ctypes.addressof(ctypes.c_char.from_buffer(block)), len(block))
    try:
        return call("preadv2", fd, ctypes.byref(target), 1, ctypes.c_int64(offset), _RWF_NOWAIT)
    except OSError:
        return 0
