"""Sockets' addresses in URLs, and noticing that the other end of a connection has vanished."""

import socket
from contextlib import suppress
from urllib.parse import urlsplit


def fail_when_silent(link: socket.socket, silence_s: float) -> None:
    """End the connection when the other machine stops answering. Its program may take its time."""
    with suppress(OSError):
        link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option in (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL):
            link.setsockopt(socket.IPPROTO_TCP, option, max(int(silence_s / 4), 1))
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(silence_s * 1000))


def address_of(url: str) -> tuple[str, int]:
    parts = urlsplit(url.strip())
    return parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)


def url_host(host: str) -> str:
    """A host as it is written in a URL, where an IPv6 address has brackets."""
    return f"[{host}]" if ":" in host else host
