"""Noticing that the other end of a connection has vanished."""

import socket
from contextlib import suppress


def fail_when_silent(link: socket.socket, silence_s: float) -> None:
    """End the connection when the other machine stops answering. Its program may take its time."""
    with suppress(OSError):
        link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option in (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL):
            link.setsockopt(socket.IPPROTO_TCP, option, max(int(silence_s / 4), 1))
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(silence_s * 1000))
