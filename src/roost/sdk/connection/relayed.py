"""Reaching the controllers from a container, whose loopback is not its node's."""

import errno
import http.client
import os
import socket


class _RelaySocket(socket.socket):
    def setsockopt(self, level: int, *rest: object) -> None:
        """Ignore TCP's options, which `http.client` sets and a Unix socket refuses."""
        if level != socket.IPPROTO_TCP:
            super().setsockopt(level, *rest)  # type: ignore[call-overload]


def use_relay(connection: http.client.HTTPConnection, path: str) -> None:
    """Route a connection through the node's relay. TLS still runs from here to the server."""

    def connect(address: tuple[str, int], timeout_s: float, *_: object) -> socket.socket:
        link = _RelaySocket(socket.AF_UNIX)
        try:
            link.connect(path)
            link.settimeout(timeout_s)
            link.sendall(f"{address[0]} {address[1]}\n".encode())
            if not link.recv(1):
                raise ConnectionRefusedError(errno.ECONNREFUSED, os.strerror(errno.ECONNREFUSED))
        except BaseException:
            link.close()
            raise
        return link

    connection._create_connection = connect  # type: ignore[attr-defined]
