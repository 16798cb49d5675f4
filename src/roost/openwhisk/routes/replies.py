"""OpenWhisk's refusals, and the headers that all its replies share."""

from collections.abc import Iterable

from starlette.requests import Request
from starlette.responses import Response

from roost.api.http.handling import json_response, status_of
from roost.model.errors import RoostError
from roost.openwhisk.errors import Conflict, Unsupported

_ALLOWED_HEADERS = "Authorization, Origin, X-Requested-With, Content-Type, Accept, User-Agent"


class NotAllowed(RoostError):
    def __init__(self, method: str, allowed: Iterable[str]) -> None:
        self.allowed = ", ".join(allowed)
        super().__init__(f"this path takes {self.allowed}, not {method}")


_STATUSES: dict[type, int] = {NotAllowed: 405, Conflict: 409, Unsupported: 501}


def error_reply(status: int, message: str, transaction: str) -> Response:
    message = message.encode(errors="backslashreplace").decode()
    return json_response({"error": message, "code": transaction}, status)


def refused(error: RoostError, transaction: str) -> Response:
    status = _STATUSES.get(type(error)) or status_of(error)
    response = error_reply(status, str(error), transaction)
    if isinstance(error, NotAllowed):
        response.headers["Allow"] = error.allowed
    elif status == 429:
        response.headers["Retry-After"] = "1"
    elif status == 415:
        response.headers["Accept-Encoding"] = "gzip"
    return response


def allow_any_origin(request: Request, response: Response) -> None:
    """Add CORS headers that allow no credentials, so a page must send a key of its own."""
    asked = request.headers.get("access-control-request-headers", _ALLOWED_HEADERS)
    methods = "OPTIONS, GET, DELETE, POST, PUT, HEAD, PATCH"
    for name, value in (("origin", "*"), ("headers", asked), ("methods", methods)):
        response.headers.setdefault(f"access-control-allow-{name}", value)
