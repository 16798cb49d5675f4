"""The version of the private routes that the SDK and the commands use, and its check.

A client states its protocol number and its release with each such request. The server refuses a
later number than its own, and an earlier one only on the routes that have changed since. So a
program that only calls functions need not be upgraded together with its server.
"""

from roost.model.errors import InvalidInput
from roost.model.release import __version__

PROTOCOL = 2
# By route, the protocol in which its request or reply last changed. The others are as in the first.
CHANGED_IN = {"/v1/sdk/deploys": 2, "/v1/sdk/runs": 2, "/v1/data/links/{name}": 2}
PRIVATE_PATHS = ("/v1/sdk/", "/v1/data/links/")
# A server of 0.1.0 checks no protocol, and would ignore a call's key or delay. It lacks this route.
SUBMIT_PATH = "/v1/sdk/submissions"

# How the refusal of a submission begins whose uploaded arguments have been deleted since.
NO_BLOB = "there is no blob"

# How often the server writes to the connection that a map's caller keeps open.
PRESENCE_BEAT_S = 2.0

PICKLE_MEDIA_TYPE = "application/vnd.roost.pickle"
PROTOCOL_HEADER = "roost-protocol"
OWN_PROTOCOL = f"{PROTOCOL} {__version__}"
# The one release that neither states nor checks a number.
FIRST_RELEASE = "0.1.0"


def check_client(stated: str, route: str) -> None:
    """Raise InvalidInput unless this server can serve the route to a client with that header."""
    number, _, release = (stated or f"1 {FIRST_RELEASE}").partition(" ")
    if not (number.isascii() and number.isdigit() and len(number) < 10 and 0 < len(release) < 60):
        raise InvalidInput(f"Roost-Protocol must be like {OWN_PROTOCOL!r}, not {stated!r:.60}")
    if int(number) > PROTOCOL:
        raise server_too_old(client=release, server=__version__)
    if int(number) < CHANGED_IN.get(route, 1):
        raise InvalidInput(
            f"this is Roost {release}, which is too old for the server's Roost {__version__}; "
            f"install Roost {__version__} here"
        )


def server_too_old(*, client: str, server: str) -> InvalidInput:
    return InvalidInput(
        f"this is Roost {client}, which is too new for the server's Roost {server}; "
        f"upgrade the server, or install Roost {server} here"
    )
