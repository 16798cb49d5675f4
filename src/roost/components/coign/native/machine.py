"""What native code does that needs the client's machine: other programs, and the network."""

from __future__ import annotations

import os
import re
import socket
import stat
import sys
from contextlib import suppress
from urllib.parse import urlsplit

from roost.components.coign.native.seccomp import HeldCall, read_memory
from roost.components.coign.native.syscalls import Use
from roost.components.coign.native.terms import Terms
from roost.components.coign.remote.guards import CONNECTS, STARTS
from roost.components.coign.remote.requests import place
from roost.model.components import CLIENT
from roost.model.errors import RoostError
from roost.sdk.connection.link import current_address

# Those of Roost, of process pools, and of the services behind `getpwnam` and CUDA.
_OWN_SOCKETS = re.compile(rb"^\0|/relay|/pymp-|/nscd/|/run/systemd/|/sss/|nvidia")
_DNS_PORT = 53
_MAX_ADDRESS_BYTES = 128


def machine_use(call: HeldCall, paths: list[str], terms: Terms) -> str | None:
    """What a call of the program's own Python does that needs the client's machine, in words."""
    if call.use not in (Use.RUN, Use.CONNECT) or not _is_python(call.thread_id, terms):
        return None
    if call.use == Use.RUN:
        # A process pool starts Pythons.
        return None if terms.python in map(os.path.realpath, paths) else STARTS
    size_bytes = min(call.argument("n") % 2**32, _MAX_ADDRESS_BYTES)
    address = read_memory(call.thread_id, call.argument("b"), size_bytes)
    if (family := int.from_bytes(address[:2], sys.byteorder)) == socket.AF_UNIX:
        return None if _OWN_SOCKETS.search(address[2:].rstrip(b"\0")) else CONNECTS
    if family not in (socket.AF_INET, socket.AF_INET6):
        return None
    # Looking up a name connects UDP sockets, to sort its addresses.
    link = f"/proc/{call.thread_id}/fd/{call.argument('s') % 2**32}"
    is_tcp = os.getxattr(link, "system.sockprotoname").startswith(b"TCP")
    is_own = int.from_bytes(address[2:4]) in (_DNS_PORT, *_server_ports())
    return CONNECTS if is_tcp and not is_own else None


def opens_clients_input(call: HeldCall, path: str) -> bool:
    """Whether it would find an empty input on a node, where the client's may not be."""
    is_input = call.use == Use.OPEN and path in ("/dev/stdin", "/dev/fd/0", "/proc/self/fd/0")
    return is_input and place.name != CLIENT and call.folder(0) == os.devnull


def needs_privileges(call: HeldCall, path: str) -> bool:
    """Whether it starts a program like `sudo`, which a filtered process starts without them."""
    with suppress(OSError):
        if call.use == Use.RUN and os.geteuid():
            status = os.stat(path)
            return bool(status.st_mode & stat.S_ISUID) and status.st_uid != os.geteuid()
    return False


def _server_ports() -> list[int]:
    try:
        urls = map(urlsplit, current_address().url.split(","))
    except RoostError:
        return []
    return [url.port or (443 if url.scheme == "https" else 80) for url in urls]


def _is_python(thread_id: int, terms: Terms) -> bool:
    return os.readlink(f"/proc/{thread_id}/exe") == terms.python
