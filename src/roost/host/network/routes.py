"""Reading a multipath route, and changing its weights and nothing else.

The route goes back to the kernel as the bytes that came from it. pyroute2 would decode and encode
it, and so lose what it does not know of metrics and encapsulations.
"""

import ipaddress
import socket
import struct
from collections.abc import Iterator
from typing import NamedTuple

from roost.host.network import netlink
from roost.model.errors import InvalidInput, NotFound

Network = ipaddress.IPv4Network | ipaddress.IPv6Network

_ROUTE = struct.Struct("=BB6xI")  # rtmsg: family, dst_len, flags
_HOP = struct.Struct("=HBBi")  # rtnexthop: length, flags, weight - 1, device
_NEW_ROUTE, _GET_ROUTE = 24, 26
_DST, _GATEWAY, _PRIORITY, _MULTIPATH, _TABLE, _VIA, _NEXTHOP_GROUP = 1, 5, 6, 9, 15, 18, 30
# A hop's flags but the second describe its state, and the kernel refuses a route that has them.
_DEAD, _ONLINK = 1, 4


class Hop(NamedTuple):
    device_index: int
    gateway: str | None


class Route:
    def __init__(self, network: Network, table: int) -> None:
        """Of several to that network, the one in use. Raises NotFound or InvalidInput."""
        found = list(_routes_to(network, table))
        if not found:
            raise NotFound(f"there is no route to {network} in table {table}")
        self._message, attributes = min(found, key=lambda each: _number(each[1], _PRIORITY))
        if _NEXTHOP_GROUP in attributes:
            raise InvalidInput(f"the route to {network} uses a nexthop object, not its own hops")
        if _MULTIPATH not in attributes:
            raise InvalidInput(f"the route to {network} has only one next hop")
        # Views into the message.
        self._hops = list(netlink.records(attributes[_MULTIPATH]))
        self.hops = [Hop(_HOP.unpack_from(hop)[3], _gateway(hop)) for hop in self._hops]
        self.weights = [hop[3] + 1 for hop in self._hops]
        self.is_up = not any(hop[2] & _DEAD for hop in self._hops)

    def set_weights(self, weights: list[int]) -> None:
        """Set each hop's weight, from 1 to 256. Raises OSError, also if a hop's device is down."""
        self._message[_ROUTE.size - 4 : _ROUTE.size] = bytes(4)
        for hop, weight in zip(self._hops, weights, strict=True):
            hop[2], hop[3] = hop[2] & _ONLINK, weight - 1
        list(_ask(_NEW_ROUTE, netlink.REPLACE_AND_ACK, bytes(self._message)))
        self.weights = weights


def _routes_to(network: Network, table: int) -> Iterator[tuple[memoryview, dict[int, memoryview]]]:
    family = socket.AF_INET if network.version == 4 else socket.AF_INET6
    for message in _ask(_GET_ROUTE, netlink.DUMP, _ROUTE.pack(family, 0, 0)):
        if _ROUTE.unpack_from(message)[:2] == (family, network.prefixlen):
            found = netlink.attributes(message[_ROUTE.size :])
            is_there = not network.prefixlen or found[_DST] == network.network_address.packed
            if is_there and _number(found, _TABLE) == table:
                yield message, found


def _ask(kind: int, flags: int, body: bytes) -> Iterator[memoryview]:
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as link:
        yield from netlink.ask(link, kind, flags, body)


def _number(attributes: dict[int, memoryview], kind: int) -> int:
    return int(struct.unpack("=I", attributes.get(kind, bytes(4)))[0])


def _gateway(hop: memoryview) -> str | None:
    found = netlink.attributes(hop[_HOP.size :])
    # One of the other family comes after that family's number.
    packed = found[_VIA][2:] if _VIA in found else found.get(_GATEWAY)
    return None if packed is None else str(ipaddress.ip_address(bytes(packed)))
