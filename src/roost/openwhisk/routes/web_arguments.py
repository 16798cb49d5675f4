"""An HTTP request as a web action's arguments."""

from base64 import b64encode
from email.message import Message
from typing import Any
from urllib.parse import parse_qsl

from msgspec import Raw
from starlette.requests import Request

from roost.api.http.handling import decode_json
from roost.api.http.media import is_json, is_text, media_type
from roost.model.errors import InvalidInput

MAX_FIELDS = 10_000

_RESERVED = {f"__ow_{name}" for name in ("method", "headers", "path", "user", "query", "body")}


def web_arguments(request: Request, body: bytes, *, raw: bool) -> dict[str, Any]:
    """The arguments from a request's query and body, without its method, headers, path and user."""
    query = request.scope["query_string"].decode(errors="replace")
    content_type = request.headers.get("content-type", "")
    media = media_type(content_type)
    if raw:
        return {"__ow_query": query, "__ow_body": _opaque(body, content_type)}
    given: dict[str, Any] = _fields(query)
    other: object = None
    if body and is_json(media):
        text = _text(body, content_type).lstrip("\ufeff \t\r\n").encode()
        if text.startswith(b"{"):
            given |= decode_json(text, dict[str, Raw])
        else:
            other = decode_json(text, Raw)
    elif body and media == "application/x-www-form-urlencoded":
        given |= _fields(body.decode(errors="replace"))
    elif body:
        other = _opaque(body, content_type)
    if taken := given.keys() & _RESERVED:
        raise InvalidInput(f"{min(taken)} is reserved, and cannot be given")
    return given if other is None else given | {"__ow_body": other}


def header_arguments(request: Request, body: bytes) -> dict[str, str]:
    headers: dict[str, str] = {}
    for name, value in request.headers.items():
        joint = "; " if name == "cookie" else ", "
        headers[name] = f"{headers[name]}{joint}{value}" if name in headers else value
    # The action gets the body unpacked, and must not try to unpack it again.
    if headers.pop("content-encoding", None) and "content-length" in headers:
        headers["content-length"] = str(len(body))
    return headers


def _fields(text: str) -> dict[str, Any]:
    try:
        return dict(parse_qsl(text, keep_blank_values=True, max_num_fields=MAX_FIELDS))
    except ValueError:
        raise InvalidInput(f"there are more than the limit of {MAX_FIELDS:,} fields") from None


def _opaque(body: bytes, content_type: str) -> str:
    if is_text(media_type(content_type)):
        return _text(body, content_type)
    return b64encode(body).decode()


def _text(body: bytes, content_type: str) -> str:
    header = Message()
    header["content-type"] = content_type
    try:
        charset = header.get_content_charset("utf-8")
        return body.decode(charset, errors="replace").encode(errors="replace").decode()
    except (LookupError, ValueError):
        raise InvalidInput(f"the charset of {content_type!r:.80} is not known") from None
