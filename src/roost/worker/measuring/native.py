"""Telling whether loaded native code can open sockets, whose closing Python would not see."""

from __future__ import annotations

import os
from typing import Any

from roost.worker.linux import procfs

_SOCKET_FUNCTIONS = ("socket", "connect", "accept", "accept4", "getaddrinfo")

# Python and its standard library load these. They import the functions above, but on behalf of
# the socket module, for name look-ups, or for features that Python does not use.
_HARMLESS = (
    "_socket.",
    "ld-",
    "libc-",
    "libc.",
    "libcrypto",
    "libnsl",
    "libnss_",
    "libpthread",
    "libpython",
    "libresolv",
    "libssl",
    "libuuid",
)

_SHT_DYNSYM = 11


class NativeCode:
    """Watches for native code that opens sockets. Once set, `opens_sockets` stays set."""

    __slots__ = ("_checked", "_code_kb", "opens_sockets")

    def __init__(self) -> None:
        self.opens_sockets = False
        self._checked: set[bytes] = set()
        self._code_kb: int | None = -1

    def check(self, status: bytes) -> None:
        """Inspect new libraries, if /proc/self/status shows that the amount of code changed."""
        code_kb = procfs.field(status, b"VmLib:")
        if self.opens_sockets or code_kb == self._code_kb:
            return
        self._code_kb = code_kb
        for line in procfs.read("/proc/self/maps").splitlines():
            if b" r-xp " not in line:
                continue
            path = line.split(None, 5)[-1]
            if path in self._checked or not path.startswith(b"/"):
                continue
            self._checked.add(path)
            name = os.fsdecode(os.path.basename(path))
            if ".so" in name and not name.startswith(_HARMLESS) and _may_open_sockets(path):
                self.opens_sockets = True
                return

    def patch_ctypes(self, ctypes: Any) -> None:
        """Notice an app that calls the C library's own socket functions."""
        look_up = ctypes.CDLL.__getitem__

        def __getitem__(library: Any, name: Any) -> Any:
            if name in _SOCKET_FUNCTIONS:
                self.opens_sockets = True
            return look_up(library, name)

        ctypes.CDLL.__getitem__ = __getitem__


def _may_open_sockets(path: bytes) -> bool:
    """Whether an ELF library imports a socket function. One that cannot be read might."""
    import struct

    try:
        with open(path, "rb", buffering=0) as file:
            fd = file.fileno()
            header = os.pread(fd, 64, 0)
            # The library is loaded, so it has this machine's byte order. The formats pick out
            # (offset, entry size, count), (type, offset, size, link) and (name, section).
            if header[4] == 2:
                layouts = "=40xQ10xHH", "=4xI16xQQI20x", "=I2xH16x"
            else:
                layouts = "=32xI10xHH", "=4xI8xIII12x", "=I10xH"
            table_at, entry_bytes, count = struct.unpack_from(layouts[0], header)
            table = os.pread(fd, entry_bytes * count, table_at)
            sections = list(struct.iter_unpack(layouts[1], table))
            _, symbols_at, symbols_bytes, link = next(s for s in sections if s[0] == _SHT_DYNSYM)
            _, names_at, names_bytes, _ = sections[link]
            names = os.pread(fd, names_bytes, names_at)
            wanted = tuple(name.encode() + b"\0" for name in _SOCKET_FUNCTIONS)
            if not any(name in names for name in wanted):
                return False
            symbols = struct.iter_unpack(layouts[2], os.pread(fd, symbols_bytes, symbols_at))
            # Section 0 means undefined here, and so imported.
            return any(not section and names.startswith(wanted, at) for at, section in symbols)
    except (OSError, IndexError, StopIteration, struct.error):
        return True
