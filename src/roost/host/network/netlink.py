"""Asking the kernel over netlink, without the half second that pyroute2 takes to import."""

import os
import socket
import struct
from collections.abc import Iterator

DUMP, REPLACE_AND_ACK = 0x301, 0x105

_HEADER = struct.Struct("=IHH8x")  # nlmsghdr: length, type, flags
_ATTRIBUTE = struct.Struct("=HH")  # rtattr: length, type
_NLMSG_ERROR, _NLMSG_DONE = 2, 3


def ask(link: socket.socket, kind: int, flags: int, body: bytes) -> Iterator[memoryview]:
    """Send a request, and yield the writable bodies of the replies. Raises OSError."""
    link.send(_HEADER.pack(_HEADER.size + len(body), kind, flags) + body)
    while True:
        for message in records(memoryview(bytearray(link.recv(65536))), "=I"):
            if _HEADER.unpack_from(message)[1] in (_NLMSG_DONE, _NLMSG_ERROR):
                # A dump's closing message can refuse too, as on a kernel without tcp_diag.
                if code := -struct.unpack_from("=i", message, _HEADER.size)[0]:
                    raise OSError(code, os.strerror(code))
                return
            yield message[_HEADER.size :]


def records(data: memoryview, length_format: str = "=H") -> Iterator[memoryview]:
    """Split data into records that each begin with their length and are padded to four bytes."""
    while data:
        (length,) = struct.unpack_from(length_format, data)
        yield data[:length]
        data = data[max(length + 3 & ~3, 4) :]


def attributes(data: memoryview) -> dict[int, memoryview]:
    return {_ATTRIBUTE.unpack_from(each)[1]: each[_ATTRIBUTE.size :] for each in records(data)}
