"""The socket on which a node serves its values, and the addresses that it announces."""

import errno
import ipaddress
import socket
from collections.abc import Sequence

from roost.invoker.values.paths import NetworkPath
from roost.model.errors import InvalidInput
from roost.server.certificate import ClusterCertificate
from roost.server.http.listener import BACKLOG, own_address
from roost.server.settings import Settings, split_peer_address
from roost.wire.cluster.peers import PeerPort
from roost.wire.sockets import url_host


class PeerListener:
    def __init__(
        self, settings: Settings, paths: Sequence[NetworkPath], urls: Sequence[str], link_key: bytes
    ) -> None:
        """`urls` are those of the controllers and of NATS, which show the cluster's network."""
        certificate = ClusterCertificate(link_key, "Roost node")
        self.tls = certificate.server_tls
        own = [path.address for path in paths if path.address] or [_address_towards(urls)]
        is_one = len(own) == 1 and settings.peer_address is None
        self.socket = _bind(own[0] if is_one else None, settings.peer_port)
        port = self.socket.getsockname()[1]
        hosts = [url_host(address) for address in own]
        if settings.peer_address is not None:
            host, outer_port = split_peer_address(settings.peer_address)
            hosts, port = [host], outer_port or port
        self.port = PeerPort(tuple(f"https://{host}:{port}" for host in hosts), certificate.pem)


def _address_towards(urls: Sequence[str]) -> str:
    """This machine's address towards the first of the URLs that is not reached by loopback."""
    for url in urls:
        address = own_address(url, socket.AF_INET) or own_address(url, socket.AF_INET6)
        if address is not None and not ipaddress.ip_address(address).is_loopback:
            return address
    return "127.0.0.1"


def _bind(address: str | None, port: int) -> socket.socket:
    """Listen on one address, or on all of the machine's if it is None."""
    is_dual = address is None and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if is_dual or ":" in (address or "") else socket.AF_INET
    try:
        return socket.create_server(
            (address or "", port), family=family, backlog=BACKLOG, dualstack_ipv6=is_dual
        )
    except OSError as error:
        cause = "it is in use" if error.errno == errno.EADDRINUSE else error.strerror
        raise InvalidInput(
            f"cannot listen for other nodes on port {port}: {cause}; "
            "give another --peer-port, or --no-peers"
        ) from None
