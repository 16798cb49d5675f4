"""What the frames of a tap say, a column at a time: Python is too slow to look at each packet."""

import ipaddress
import socket
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from roost.host.network.tap import NETWORK_AT, TCP_KEPT_BYTES, UDP_KEPT_BYTES, Frames

_SYN, _PSH, _ACK = 0x02, 0x08, 0x10
# Folds an IPv6 address into 64 bits. Being odd, it keeps addresses of one subnet apart.
_FOLD = 0x9E3779B97F4A7C15


class Packets(NamedTuple):
    # As `address_key` gives it.
    source: NDArray[np.uint64]
    # As `port_key` gives them.
    source_port: NDArray[np.int64]
    target_port: NDArray[np.int64]
    payload_bytes: NDArray[np.int64]
    # A datagram, or the last segment of a write.
    ends_message: NDArray[np.bool_]
    # The source has accepted a connection.
    accepts: NDArray[np.bool_]


def address_key(address: str) -> int:
    high, low = divmod(int(ipaddress.ip_address(address)), 2**64)
    return (high * _FOLD + low) % 2**64


def port_key(protocol: int, port: int) -> int:
    return protocol << 16 | port


def read_packets(frames: Frames) -> Packets:
    rows = np.arange(len(frames))
    ip = frames[:, NETWORK_AT:]

    def number(at: int, kind: str) -> NDArray[np.uint64]:
        return ip[:, at : at + int(kind[-1])].view(kind)[:, 0].astype(np.uint64)

    _, whole_bytes, kept_bytes = frames[:, :12].view(np.uint32).astype(np.int64).T
    is_v6 = ip[:, 0] >> 4 == 6
    is_extended = (ip[:, 6] == socket.IPPROTO_HOPOPTS) | (ip[:, 6] == socket.IPPROTO_FRAGMENT)
    protocol = np.where(is_v6, np.where(is_extended, ip[:, 40], ip[:, 6]), ip[:, 9])
    is_tcp = protocol == socket.IPPROTO_TCP
    transport_at = kept_bytes - np.where(is_tcp, TCP_KEPT_BYTES, UDP_KEPT_BYTES)

    def byte(at: int) -> NDArray[np.int64]:
        return np.asarray(ip[rows, transport_at + at], np.int64)

    # The stated length leaves out a link's padding. Offloaded segments over 64 KB state none.
    stated_bytes = np.where(is_v6, number(4, ">u2"), number(2, ">u2")).astype(np.int64)
    ip_bytes = np.where(stated_bytes > 0, stated_bytes + 40 * is_v6, whole_bytes)
    datagram_bytes = byte(4) << 8 | byte(5)
    payload_bytes = np.where(
        is_tcp,
        ip_bytes - transport_at - (byte(12) >> 4) * 4,
        np.where(datagram_bytes > 0, datagram_bytes, ip_bytes - transport_at) - UDP_KEPT_BYTES,
    ).clip(0)
    flags, family = byte(13), protocol.astype(np.int64) << 16
    return Packets(
        np.where(is_v6, number(8, ">u8") * np.uint64(_FOLD) + number(16, ">u8"), number(12, ">u4")),
        family | byte(0) << 8 | byte(1),
        family | byte(2) << 8 | byte(3),
        payload_bytes,
        ~is_tcp | (flags & _PSH > 0) & (payload_bytes > 0),
        is_tcp & (flags & (_SYN | _ACK) == _SYN | _ACK),
    )
