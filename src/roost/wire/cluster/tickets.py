"""A ticket: one word that holds all that a machine needs to join a cluster."""

import base64
import json
import re
import zlib
from typing import NamedTuple

from roost.model.errors import InvalidInput

# Of the messages between controller and nodes. Both must have the same.
LINK_VERSION = 4
MAX_TICKET_CHARS = 64 * 1024

_PREFIX = "roost2-"
# Its tickets have no certificate.
_FIRST_PREFIX = "roost1-"


class Invitation(NamedTuple):
    urls: tuple[str, ...]
    secret: str
    # The certificates that vouch for the controllers, in PEM.
    ca: str | None
    # The cluster's own, which a controller shows at an http:// URL, in PEM.
    certificate: str | None = None


def write_ticket(invitation: Invitation) -> str:
    packed = zlib.compress(json.dumps(invitation).encode(), 9)
    return _PREFIX + base64.urlsafe_b64encode(packed).decode().rstrip("=")


def read_ticket(text: str) -> Invitation:
    # A mail or a terminal may have wrapped or quoted it.
    text = "".join(text[: 2 * MAX_TICKET_CHARS].split()).strip("\ufeff\"'")
    is_known = text.startswith((_PREFIX, _FIRST_PREFIX))
    if re.match(r"roost[0-9]+-", text) and not is_known:
        raise InvalidInput("the ticket is from a later release; upgrade Roost")
    if not is_known or len(text) > MAX_TICKET_CHARS:
        raise InvalidInput(f"that is no ticket: `roost nodes ticket` prints one, from {_PREFIX} on")
    try:
        inflater = zlib.decompressobj()
        data = inflater.decompress(base64.urlsafe_b64decode(text[len(_PREFIX) :] + "=="), 2**20)
        urls, secret, ca, certificate = Invitation(*json.loads(data if inflater.eof else b""))
        texts = (*urls, secret, ca or "", certificate or "")
        if urls and all(isinstance(each, str) for each in texts):
            return Invitation(tuple(urls), secret, ca, certificate)
    except (ValueError, TypeError, zlib.error):
        pass
    raise InvalidInput("the ticket is damaged or cut short; copy it again")
