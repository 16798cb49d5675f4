"""A refusal over HTTP as an exception, whether the server gave it or a proxy in front of it."""

import json
from typing import Any

from roost.model.errors import ERRORS_BY_STATUS, RoostError, SloRefused, TooLarge, Unavailable
from roost.model.release import __version__
from roost.wire.sdk_protocol import FIRST_RELEASE, server_too_old

# With these a proxy says that it got no reply from the server.
GATEWAY_STATUSES = (502, 503, 504)


def is_roosts(data: bytes) -> bool:
    """Whether a reply's body is a Roost server's refusal."""
    return _roosts_error(data) is not None


def refusal(status: int, data: bytes, url: str) -> RoostError:
    if (error := _roosts_error(data)) is None:
        return _proxys_refusal(status, url)
    message = str(error["message"])
    if message.startswith("no route '/v1/"):
        # Later releases name themselves in this message.
        return server_too_old(client=__version__, server=FIRST_RELEASE)
    if ERRORS_BY_STATUS.get(status) is SloRefused:
        return SloRefused(message, error.get("would_fit"))
    return ERRORS_BY_STATUS.get(status, RoostError)(message)


def no_tunnel(url: str) -> Unavailable:
    return Unavailable(
        f"components need the proxy at {url} to pass on HTTP upgrades, as for WebSockets; "
        "let it pass the headers Upgrade and Connection"
    )


def _roosts_error(data: bytes) -> dict[str, Any] | None:
    try:
        error = json.loads(data)["error"]
        return error if error.keys() >= {"code", "message"} else None
    except (ValueError, KeyError, TypeError, AttributeError):
        return None


def _proxys_refusal(status: int, url: str) -> RoostError:
    if status == 413:
        return TooLarge(
            f"the proxy at {url} refused the request as too large (413); raise its limit on "
            "bodies, which in nginx is client_max_body_size and 1 MB unless set"
        )
    if status in GATEWAY_STATUSES:
        return Unavailable(
            f"the proxy at {url} got no answer from the server ({status}); "
            "is `roost serve` running?"
        )
    return Unavailable(f"{url} answered {status}, but not as a Roost server does")
