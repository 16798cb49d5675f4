"""References to the server's own paths that hold behind a proxy that serves it under a prefix."""

import re

from starlette.requests import Request

from roost.api.http.handling import raw_headers

# Never with two slashes in a row, with which a reference would name another host.
_PREFIX = re.compile(rb"((?:/[\w.~%!$&'()*+;=:@-]+)+)/?")
_SIGNS_OF_A_PROXY = {b"forwarded", b"via", b"x-forwarded-for"}


def stated_prefix(request: Request) -> str:
    """Return the path that the proxy says it has taken off the request's, or an empty one."""
    stated = raw_headers(request).get(b"x-forwarded-prefix")
    return match[1].decode() if stated and (match := _PREFIX.fullmatch(stated)) else ""


def location(request: Request, path: str) -> str:
    """Return the value of a Location header that leads to one of the server's paths."""
    prefix = stated_prefix(request)
    # A bare nginx adds no header, but speaks HTTP/1.0.
    is_proxied = request.scope["http_version"] == "1.0" or (
        raw_headers(request).keys() & _SIGNS_OF_A_PROXY
    )
    if prefix or not is_proxied:
        return prefix + path
    # The proxy may have a prefix that it does not state, and a relative reference keeps any.
    depth: int = request.scope["raw_path"].count(b"/") - 1
    return "../" * depth + path.removeprefix("/")
