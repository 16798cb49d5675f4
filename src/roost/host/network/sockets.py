"""The byte counts of live TCP sockets, from the kernel's sock_diag interface."""

import errno
import socket
import struct
from collections.abc import Collection, Iterator
from functools import cached_property

from roost.host.network import netlink
from roost.worker.measuring.traffic import tcp_bytes

_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_INET_DIAG_INFO = 2

# These have no descriptor or carry no data, and a busy machine has thousands of the second.
_SYN_RECV, _TIME_WAIT, _LISTEN = 3, 6, 10
_STATES = 0xFFF & ~(1 << _SYN_RECV | 1 << _TIME_WAIT | 1 << _LISTEN)

_REQUEST = struct.Struct("=BBBxI48x")  # inet_diag_req_v2: family, protocol, extensions, states
_SOCKET = struct.Struct("=68xI")  # inet_diag_msg: inode


class SocketTable:
    """A snapshot of this network namespace's TCP sockets, taken at its first use."""

    def total_bytes(self, inodes: Collection[int]) -> int | None:
        """The bytes sent and received by the TCP sockets with these inodes, or None if unknown."""
        if not inodes:
            return 0
        by_inode = self._by_inode
        return None if by_inode is None else sum(by_inode.get(inode, 0) for inode in inodes)

    @cached_property
    def _by_inode(self) -> dict[int, int] | None:
        try:
            with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as link:
                link.settimeout(1.0)
                return {
                    inode: moved_bytes
                    for family in (socket.AF_INET, socket.AF_INET6)
                    for inode, moved_bytes in map(_parse, _dump(link, family))
                }
        except (OSError, struct.error):
            return None


def _dump(link: socket.socket, family: int) -> Iterator[memoryview]:
    request = _REQUEST.pack(family, socket.IPPROTO_TCP, 1 << (_INET_DIAG_INFO - 1), _STATES)
    return netlink.ask(link, _SOCK_DIAG_BY_FAMILY, netlink.DUMP, request)


def _parse(message: memoryview) -> tuple[int, int]:
    (inode,) = _SOCKET.unpack_from(message)
    info = netlink.attributes(message[_SOCKET.size :]).get(_INET_DIAG_INFO)
    moved_bytes = 0 if info is None else tcp_bytes(bytes(info))
    if moved_bytes is None:
        raise OSError(errno.ENOTSUP, "this kernel's tcp_info has no byte counts")
    return inode, moved_bytes
