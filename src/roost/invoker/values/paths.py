"""The addresses of a node, each of which is a path to the controllers."""

import ipaddress
import math
import re
import socket
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import urlsplit

from roost.model.errors import InvalidInput

MAX_PATHS = 16


class NetworkPath(NamedTuple):
    # The node's own. None leaves the choice to the kernel.
    address: str | None = None
    # The controllers as they are reached from it, if not by the URLs that they advertise.
    urls: tuple[str, ...] = ()


def read_paths(texts: Sequence[str]) -> tuple[NetworkPath, ...]:
    """Parse `ADDRESS` or `ADDRESS=URL[,URL…]`. Each address must be one of this machine's."""
    if len(texts) > MAX_PATHS:
        raise InvalidInput(f"--address can be given {MAX_PATHS} times, not {len(texts)}")
    return tuple(dict.fromkeys(map(_read_path, texts)))


def nearest_first(path: NetworkPath, urls: Sequence[str]) -> list[str]:
    """A peer's URLs, beginning with the address that is most like the path's own."""

    def distance(url: str) -> float:
        try:
            own, other = map(
                ipaddress.ip_address, (path.address or "", urlsplit(url).hostname or "")
            )
        except ValueError:
            return math.inf
        return int(own) ^ int(other) if own.version == other.version else math.inf

    return sorted(urls[:MAX_PATHS], key=distance)


def _read_path(text: str) -> NetworkPath:
    own, paired, rest = text.partition("=")
    urls = tuple(url.strip().rstrip("/") for url in rest.split(",")) if paired else ()
    try:
        address = ipaddress.ip_address(own.strip().strip("[]"))
    except ValueError:
        address = None
    if address is None or not all(map(_is_url, urls)):
        raise InvalidInput(
            f"--address is like 10.0.1.2 or 10.0.1.2=http://10.0.1.1:7667, not {text!r:.80}"
        )
    try:
        with socket.socket(socket.AF_INET6 if address.version == 6 else socket.AF_INET) as probe:
            probe.bind((str(address), 0))
    except OSError:
        raise InvalidInput(f"--address {address} is not an address of this machine") from None
    return NetworkPath(str(address), urls)


def _is_url(url: str) -> bool:
    host, prefix = r"(?:[\w.-]+|\[[0-9a-fA-F:.]+\])", r"(?:/[A-Za-z0-9._~%-]+)*"
    match = re.fullmatch(rf"https?://{host}(?::([0-9]{{1,5}}))?{prefix}", url)
    return match is not None and int(match[1] or 0) < 2**16
