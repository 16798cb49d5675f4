"""How a node is told which other node, its peer, to fetch a value from, and shows that it was.

The controller gives each node a key over its link, and signs grants with that. A grant opens one
value on one node, until that node gets a new key, as all do when any member is removed.
"""

import hmac
from typing import NamedTuple

MAX_SHUNNED_PEERS = 256


class PeerPort(NamedTuple):
    """Where a node serves its values."""

    urls: tuple[str, ...]
    # In PEM. Nodes trust it because the controller, which had it over the node's link, names it.
    certificate: str


class Source(NamedTuple):
    """A controller's answer to a node that asks where to fetch a value."""

    node: str
    port: PeerPort
    grant: str


def write_grant(holders_key: bytes, asker: str, digest: str) -> str:
    signed = f"{asker} {digest}".encode(errors="replace")
    return f"{asker}.{hmac.digest(holders_key, signed, 'sha256').hex()}"


def granted_to(holders_key: bytes, grant: str, digest: str) -> str | None:
    """The name of the node that may fetch the value, or None if the grant is not good for it."""
    asker = grant.partition(".")[0]
    genuine = write_grant(holders_key, asker, digest).encode(errors="replace")
    return asker if hmac.compare_digest(grant.encode(errors="replace"), genuine) else None
