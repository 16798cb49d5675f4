"""Repeats of a request, answered straight from the parser with no task and no ASGI.

A route that has served a plain request offers its connection a shortcut. The next small request
with the same URL and header names goes there, and whatever is not plain about it is handed back.
On a web app's port, any small request does.
"""

from collections.abc import Callable
from typing import Protocol, TypeVar

from starlette.types import ASGIApp, Scope

from roost.bus.supervision import report
from roost.model.errors import RoostError

T = TypeVar("T")

# In a request's scope: the server's function that takes a `Shortcut` for requests like it, and
# the app that serves its path.
OFFER_SHORTCUT = "roost.offer_shortcut"
ENDPOINT = "roost.endpoint"
# From a shortcut: the caller and the call, which the route has only to answer for.
BEGUN = "roost.begun"


class WholeRequest(Protocol):
    """A request whose body has arrived. It takes one `reply` that succeeds, or one `serve`."""

    scope: Scope
    # Is called if the client leaves before the reply.
    on_gone: Callable[[], None] | None

    def reply(self, headers: bytes, body: bytes, status: int = 200) -> bool:
        """Send a reply with these further header lines. False if that cannot be done at once."""

    def serve(self, app: ASGIApp | None = None) -> None:
        """Leave it to an ASGI app, by default the server's. That can still read the body."""


class Shortcut(Protocol):
    def begin(self, request: WholeRequest, headers: dict[bytes, bytes], body: bytes) -> None: ...


def begin_or_serve(
    submit: Callable[[WholeRequest, dict[bytes, bytes], bytes], T | None],
    request: WholeRequest,
    headers: dict[bytes, bytes],
    body: bytes,
    refusal: type[Exception] = RoostError,
) -> T | None:
    """Return what `submit` has begun. If it begins nothing, leave the request to its route."""
    try:
        if (begun := submit(request, headers, body)) is not None:
            return begun
    except refusal:
        # The route meets the same refusal, and words it.
        pass
    except Exception as error:
        report("server", error)
    request.serve()
    return None
