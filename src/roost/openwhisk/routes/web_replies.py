"""A web action's result as an HTTP response. Nothing in it is trusted."""

import binascii
import re
from base64 import b64decode
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
from starlette.responses import Response

from roost.api.http.handling import BytesResponse, encode_json
from roost.api.http.media import is_json, is_text, media_type
from roost.model.errors import InvalidInput, NotFound
from roost.model.limits import KB

MAX_HEADER_BYTES = 64 * KB

_TOKEN = r"[!#$%&'*+.^_`|~0-9A-Za-z-]+"
_HEADER_NAME = re.compile(_TOKEN)
_MEDIA_TYPE = re.compile(f"{_TOKEN}/{_TOKEN}")
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
# The first lot frame the response. The rest would act on all of this origin, the dashboard too.
_DROPPED = {
    "connection", "content-length", "keep-alive", "trailer", "transfer-encoding", "upgrade",
    "alt-svc", "clear-site-data", "nel", "report-to", "service-worker-allowed",
    "strict-transport-security",
}  # fmt: skip
_UTF8 = "; charset=UTF-8"


def _as_json(result: Any) -> Response:
    if not isinstance(result, dict | list):
        raise _invalid("application/json", "it is no object or array")
    return BytesResponse(encode_json(result), b"application/json")


def _markup(field: str, content_type: str) -> Callable[[Any], Response]:
    def render(result: Any) -> Response:
        body = result.get("body", result.get(field)) if isinstance(result, dict) else result
        if not isinstance(body, str):
            raise _invalid(media_type(content_type), f"it has no text as `body` or `{field}`")
        return BytesResponse(body.encode(), content_type.encode())

    return render


def _as_text(result: Any) -> Response:
    if isinstance(result, dict):
        if not result.keys() & {"body", "text"}:
            raise NotFound("the action's result has neither `body` nor `text`")
        result = result.get("body", result.get("text"))
    body = result.encode() if isinstance(result, str) else msgspec.json.format(encode_json(result))
    return BytesResponse(body, f"text/plain{_UTF8}".encode())


def _as_http(result: Any) -> Response:
    if not isinstance(result, dict):
        raise _invalid("HTTP", "it is no object")
    headers = _headers(result.get("headers"))
    content_type = next((value for name, value in headers if name == "content-type"), None)
    body, content_type = _body(result.get("body"), content_type)
    status = _status(result.get("statusCode"), 200 if body else 204)
    if status in (204, 205, 304):
        body = b""
    response = Response(body, status)
    headers = [(name, value) for name, value in headers if name != "content-type"]
    if body:
        headers.append(("content-type", content_type))
    for name, value in headers:
        # Starlette writes Latin-1, and OpenWhisk UTF-8.
        response.headers.append(name, value.encode().decode("latin-1"))
    return response


RENDERERS: dict[str, Callable[[Any], Response]] = {
    "http": _as_http,
    "json": _as_json,
    "html": _markup("html", f"text/html{_UTF8}"),
    "svg": _markup("svg", "image/svg+xml"),
    "text": _as_text,
}


def _status(given: object, default: int) -> int:
    if given is None:
        return default
    # An interim status would leave the client waiting for another response.
    if not re.fullmatch(r"[2-5][0-9]{2}(\.0)?", str(given)):
        raise _invalid("HTTP", f"statusCode must be from 200 to 599, not {given!r:.40}")
    return int(str(given)[:3])


def _headers(given: object) -> list[tuple[str, str]]:
    if not isinstance(given, dict | None):
        raise _invalid("HTTP", "`headers` is no object")
    headers = []
    for name, values in (given or {}).items():
        if not _HEADER_NAME.fullmatch(name):
            raise _invalid("HTTP", f"{name!r:.60} cannot be a header's name")
        for value in values if isinstance(values, list) else [values]:
            if not isinstance(value, str | int | float):
                raise _invalid("HTTP", f"the header {name:.60} must be text, a number or a boolean")
            text = value if isinstance(value, str) else encode_json(value).decode()
            if _CONTROL.search(text):
                raise _invalid("HTTP", f"the header {name:.60} has a line end or control character")
            if name.lower() not in _DROPPED:
                headers.append((name.lower(), text.strip(" \t")))
    if sum(len(name) + len(text.encode()) + 4 for name, text in headers) > MAX_HEADER_BYTES:
        raise _invalid("HTTP", f"its headers take more than {MAX_HEADER_BYTES // KB} KB")
    return headers


def _body(given: object, content_type: str | None) -> tuple[bytes, str]:
    if given is None or given == "":
        return b"", ""
    content_type = content_type or ("text/html" if isinstance(given, str) else "application/json")
    if not _MEDIA_TYPE.fullmatch(media := media_type(content_type)):
        raise _invalid("HTTP", f"{content_type!r:.60} is not a content type")
    if not isinstance(given, str):
        if not is_json(media):
            raise _invalid("HTTP", f"a body of the type {media:.60} must be a string")
        return encode_json(given), content_type
    if is_json(media):
        # Older actions send JSON as base64.
        with suppress(ValueError, msgspec.DecodeError, RecursionError):
            if isinstance(
                msgspec.json.decode(data := b64decode(given, validate=True)), dict | list
            ):
                return data, content_type
        return given.encode(), content_type
    if is_text(media):
        return given.encode(), re.sub(r";\s*charset=[^;]*", "", content_type, flags=re.I) + _UTF8
    try:
        return b64decode("".join(given.split()), validate=True), content_type
    except (binascii.Error, ValueError):
        raise _invalid("HTTP", f"a body of the type {media:.60} must be base64") from None


def _invalid(what: str, why: str) -> InvalidInput:
    return InvalidInput(f"the action's result is not a valid {what} response: {why}")
