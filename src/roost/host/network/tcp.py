"""What Linux tells an ordinary user about a TCP connection, and lets them set on it."""

import fcntl
import socket
import struct
import termios
from contextlib import suppress

from roost.policy.shares.flows.sending import Signal

_SO_MAX_PACING_RATE = 47
_UNLIMITED = 2**32 - 1
# From struct tcp_info, as of Linux 4.9: snd_mss, sacked, rtt, total_retrans, bytes_acked, segs_out,
# min_rtt and delivery_rate.
_TCP_INFO = struct.Struct("=16xI8xI36xI28xI16xQ8xI8xI8xQ")
_INT = struct.Struct("=i")


def read_signal(link: socket.socket) -> Signal | None:
    """Read a connection's delay and losses, or None if the kernel does not give them."""
    info = link.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
    if len(info) < _TCP_INFO.size:
        return None
    mss, sacked, rtt_us, resent, acked, sent, least_us, delivery = _TCP_INFO.unpack(info)
    try:
        (queued,) = _INT.unpack(fcntl.ioctl(link.fileno(), termios.TIOCOUTQ, bytes(_INT.size)))
    except OSError:
        return None
    waiting = max(queued - sacked * mss, 0)
    return Signal(rtt_us / 1e6, min(least_us, rtt_us) / 1e6, waiting, acked, sent, resent, delivery)


def leave_rate_to_sender(link: socket.socket) -> None:
    """Switch to Reno, which reacts only to loss and so leaves delay to Roost's own pacing."""
    with suppress(OSError):
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"reno")


def limit_rate(link: socket.socket, bytes_per_s: float) -> None:
    with suppress(OSError):
        rate = struct.pack("=I", int(min(bytes_per_s, _UNLIMITED)))
        link.setsockopt(socket.SOL_SOCKET, _SO_MAX_PACING_RATE, rate)
