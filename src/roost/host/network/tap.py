"""The headers of the TCP and UDP packets that a network namespace receives.

A packet socket inside the namespace sees every connection, however short or old, changes nothing
there, and is gone with this process. Only what arrives is taken, so a packet between two tapped
namespaces is seen once, and after any NAT. A filter in the kernel cuts each packet down to its
headers, and a shared ring hands them over without a system call for each.
"""

import ctypes
import mmap
import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from roost.host import libc
from roost.model.limits import KB

# One row a packet: the kernel's tpacket2_hdr, then from NETWORK_AT on the packet's own headers.
Frames = NDArray[np.uint8]
NETWORK_AT = 80
KEPT_BYTES = 160
# Of the transport's header: as far as TCP's flags, and all of UDP's.
TCP_KEPT_BYTES, UDP_KEPT_BYTES = 14, 8

_FRAME_BYTES = 256
_BLOCK_BYTES = max(16 * KB, mmap.PAGESIZE)
_SCAN_FRAMES = 1024

_ETH_P_ALL = 3
_SO_ATTACH_FILTER = 26
_SOL_PACKET = 263
_RX_RING, _STATISTICS, _VERSION, _IGNORE_OUTGOING = 5, 6, 10, 23
_TPACKET_V2 = 1

# Classic BPF, from linux/filter.h.
_LD, _LDH, _LDB, _LDB_X, _LD_LEN, _LD_SAVED = 0x20, 0x28, 0x30, 0x50, 0x80, 0x60
_LDX, _LDX_IP_LENGTH, _SAVE_X, _TAX, _TXA = 0x01, 0xB1, 0x03, 0x07, 0x87
_ADD, _ADD_X, _AND, _RSH = 0x04, 0x0C, 0x54, 0x74
_JEQ, _JGT, _JGT_X, _JSET, _RET, _RET_A = 0x15, 0x25, 0x2D, 0x45, 0x06, 0x16
_PROTOCOL, _PACKET_TYPE, _DEVICE_TYPE = (0xFFFFF000 + at for at in (0, 4, 28))
_LOOPBACK = 772

# A label, or (operation, operand, where to if true, where to if false); "" is the next one.
# The result is how many bytes to keep. From "transport" on, X is the length of the IP headers.
_FILTER: tuple[str | tuple[int, int] | tuple[int, int, str, str], ...] = (
    (_LD, _PACKET_TYPE),
    (_JGT, socket.PACKET_MULTICAST, "drop", ""),
    (_LD, _DEVICE_TYPE),
    (_JEQ, _LOOPBACK, "drop", ""),
    (_LD, _PROTOCOL),
    (_JEQ, 0x0800, "", "ipv6"),
    # Of a fragmented datagram only the first part is needed: it has the length of the whole.
    (_LDH, 6),
    (_JSET, 0x1FFF, "drop", ""),
    (_LDX_IP_LENGTH, 0),
    (_LDB, 9),
    (_JEQ, 0, "drop", "transport"),
    "ipv6",
    (_JEQ, 0x86DD, "", "drop"),
    (_LDX, 40),
    (_LDB, 6),
    (_JEQ, socket.IPPROTO_FRAGMENT, "", "options"),
    (_LDH, 42),
    (_JSET, 0xFFF8, "drop", "extended"),
    "options",
    # Segments over 64 KB carry eight bytes of them.
    (_JEQ, socket.IPPROTO_HOPOPTS, "", "transport"),
    (_LDB, 41),
    (_JEQ, 0, "", "drop"),
    "extended",
    (_LDX, 48),
    (_LDB, 40),
    "transport",
    (_JEQ, socket.IPPROTO_UDP, "", "tcp"),
    # A load past the end drops the packet.
    (_LDB_X, UDP_KEPT_BYTES - 1),
    (_TXA, 0),
    (_ADD, UDP_KEPT_BYTES),
    (_RET_A, 0),
    "tcp",
    (_JEQ, socket.IPPROTO_TCP, "", "drop"),
    (_SAVE_X, 0),
    # A SYN says who listens. Other segments without payload are of no use.
    (_LDB_X, 13),
    (_JSET, 0x02, "keep", ""),
    (_LDB_X, 12),
    (_AND, 0xF0),
    (_RSH, 2),
    (_ADD_X, 0),
    (_TAX, 0),
    (_LD_LEN, 0),
    (_JGT_X, 0, "keep", "drop"),
    "keep",
    (_LD_SAVED, 0),
    (_ADD, TCP_KEPT_BYTES),
    (_RET_A, 0),
    "drop",
    (_RET, 0),
)


class Tap:
    """A packet socket in a network namespace. Opening or closing one takes tens of milliseconds."""

    def __init__(self, namespace_fd: int, ring_bytes: int) -> None:
        # In a thread that then ends, so that nothing else ever runs in that namespace.
        with ThreadPoolExecutor(1) as visitor:
            self._socket = visitor.submit(_socket_in, namespace_fd).result()
        try:
            self._memory = _start(self._socket, ring_bytes)
        except OSError:
            self._socket.close()
            raise
        self._ring: Frames = np.frombuffer(self._memory, np.uint8).reshape(-1, _FRAME_BYTES)
        self._status = self._ring.view(np.uint32)[:, 0]
        self._next = 0

    def take(self) -> tuple[list[Frames], int]:
        """What has arrived since the last time, and how many packets found the ring full."""
        taken, left = [], len(self._ring)
        while left > 0 and self._status[self._next] & 1:
            ready = self._status[self._next : self._next + _SCAN_FRAMES] & 1
            end = self._next + (len(ready) if ready.all() else int(ready.argmin()))
            taken.append(self._ring[self._next : end, :KEPT_BYTES].copy())
            self._status[self._next : end] = 0
            left -= end - self._next
            self._next = end % len(self._ring)
        if not taken:
            return [], 0
        _, dropped = struct.unpack("II", self._socket.getsockopt(_SOL_PACKET, _STATISTICS, 8))
        return taken, dropped

    def close(self) -> None:
        del self._ring, self._status
        self._memory.close()
        self._socket.close()


def _socket_in(namespace_fd: int) -> socket.socket:
    libc.enter_network(namespace_fd)
    # Without a protocol it receives nothing until it is bound.
    return socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM, 0)


def _start(tap: socket.socket, ring_bytes: int) -> mmap.mmap:
    code = _assemble()
    program = ctypes.create_string_buffer(code)
    described = struct.pack("HP", len(code) // 8, ctypes.addressof(program))
    tap.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, described)
    # Since Linux 4.20 this spares a copy of each packet sent. The filter drops them anyway.
    with suppress(OSError):
        tap.setsockopt(_SOL_PACKET, _IGNORE_OUTGOING, 1)
    tap.setsockopt(_SOL_PACKET, _VERSION, _TPACKET_V2)
    blocks = max(1, ring_bytes // _BLOCK_BYTES)
    frames = blocks * _BLOCK_BYTES // _FRAME_BYTES
    layout = struct.pack("4I", _BLOCK_BYTES, blocks, _FRAME_BYTES, frames)
    tap.setsockopt(_SOL_PACKET, _RX_RING, layout)
    # To every interface, also those that come later, for which Python's own bind has no name.
    address = struct.pack("HH16x", socket.AF_PACKET, socket.htons(_ETH_P_ALL))
    libc.call("bind", tap.fileno(), address, len(address))
    return mmap.mmap(tap.fileno(), blocks * _BLOCK_BYTES)


def _assemble() -> bytes:
    steps: list[tuple[int, int, str, str]] = []
    labels = {}
    for step in _FILTER:
        if isinstance(step, str):
            labels[step] = len(steps)
        else:
            steps.append(step if len(step) == 4 else (*step, "", ""))
    return b"".join(
        struct.pack("HBBI", code, *(labels[to] - at - 1 if to else 0 for to in jumps), operand)
        for at, (code, operand, *jumps) in enumerate(steps)
    )
