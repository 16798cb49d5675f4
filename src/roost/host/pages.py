"""Moves a process's memory to the NUMA nodes of its pin.

A pin never narrows a cpuset's memory nodes, since the kernel kills a process whose nodes are full
though others have room. It need not: a new page comes from the node of the CPU that first touches
it, or from the nearest other when that is full. Only the pages from before the pin must be moved.
"""

import ctypes
import platform
from collections.abc import Collection

from roost.host import libc

_MIGRATE_PAGES = {"x86_64": 256, "aarch64": 238, "riscv64": 238, "ppc64le": 258, "s390x": 287}


def move_pages(pid: int, allowed: Collection[int], preferred: Collection[int]) -> None:
    """Move a process's pages to the preferred nodes as far as they fit. Blocks. Raises OSError."""
    targets, sources = set(allowed).intersection(preferred), set(allowed).difference(preferred)
    if not (targets and sources) or (number := _MIGRATE_PAGES.get(platform.machine())) is None:
        return
    words = max(allowed) // 64 + 1

    def mask(nodes: Collection[int]) -> object:
        bits = sum(1 << node for node in nodes)
        return (ctypes.c_uint64 * words)(*(bits >> 64 * word for word in range(words)))

    # The kernel reads one bit fewer than it is told.
    arguments = map(ctypes.c_long, (number, pid, words * 64 + 1))
    libc.call("syscall", *arguments, mask(sources), mask(targets))
