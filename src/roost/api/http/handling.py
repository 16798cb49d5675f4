"""What every route needs: bounded input, and JSON or an error in reply."""

import asyncio
import codecs
import math
from collections.abc import Callable
from typing import Any, TypeVar, cast, get_args

import msgspec
from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from roost.api.http.bodies import UNCHARGED_BYTES, read_large_body
from roost.api.http.encodings import UnsupportedEncoding, unpacked
from roost.model.calls import Failure, parse_id
from roost.model.errors import (
    ERRORS_BY_STATUS,
    InvalidInput,
    NotFound,
    RoostError,
    SloRefused,
    Stopping,
    TooLarge,
    Unavailable,
)
from roost.model.internal_errors import PREFIX, place_of
from roost.model.limits import MAX_VALUE_BYTES, MB, over_limit
from roost.store.blobs.files import Blobs, BlobWriter
from roost.store.blobs.outages import BlobOutage

T = TypeVar("T")

MAX_SMALL_BODY_BYTES = MB
MAX_WAIT_S = 3600.0

_STATUS = {error: status for status, error in ERRORS_BY_STATUS.items()} | {UnsupportedEncoding: 415}
_CODES = {
    400: "invalid_input",
    401: "unauthorized",
    403: "forbidden",
    404: "not_found",
    405: "method_not_allowed",
    409: "cancelled",
    412: "slo_refused",
    413: "too_large",
    415: "unsupported_encoding",
    422: "load_failed",
    426: "upgrade_required",
    429: "busy",
    431: "too_large",
    503: "unavailable",
    507: "store_full",
}
_FAILURE_STATUS = {"bad_arguments": 422, "timeout": 504, "node_lost": 502, "crash": 502}
_EXTRA_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "1"},
    415: {"Accept-Encoding": "gzip"},
}

encode_json = msgspec.json.Encoder().encode


class BytesResponse(Response):
    """Skips the general handling of headers, which a warm call would notice."""

    def __init__(self, body: bytes, media_type: bytes, status: int = 200) -> None:
        self.status_code = status
        self.body = body
        headers = [(b"content-length", b"%d" % len(body)), (b"content-type", media_type)]
        self._start: Message = {"type": "http.response.start", "headers": headers}

    @property
    def headers(self) -> MutableHeaders:
        return MutableHeaders(scope=self._start)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._start["status"] = self.status_code
        await send(self._start)
        await send({"type": "http.response.body", "body": self.body})


def json_response(value: object, status: int = 200) -> Response:
    return BytesResponse(encode_json(value), b"application/json", status)


def refusal(status: int, message: str, code: str | None = None) -> Response:
    message = message.encode(errors="backslashreplace").decode()
    response = json_response(
        {"error": {"code": code or _CODES.get(status), "message": message}}, status
    )
    response.headers.update(_EXTRA_HEADERS.get(status, {}))
    return response


def internal_error(error: BaseException) -> Response:
    """Without the error's text, since the caller may have no token."""
    cause = f"{PREFIX}server, in {place_of(error)}: {type(error).__name__}"
    return refusal(500, f"{cause}; its log says why", "internal")


def error_response(error: RoostError) -> Response:
    body: dict[str, object]
    if isinstance(error, SloRefused):
        body = {"code": _CODES[412], "message": str(error), "would_fit": error.would_fit}
        return json_response({"error": body}, 412)
    if isinstance(error, Stopping):
        body = {"code": _CODES[503], "message": str(error), "stopping": True}
        response = json_response({"error": body}, 503)
        response.headers["Retry-After"] = "1"
        return response
    response = refusal(status_of(error), str(error))
    if isinstance(error, BlobOutage):
        response.headers["Retry-After"] = "1"
    return response


def status_of(error: RoostError) -> int:
    return _STATUS.get(type(error), 503 if isinstance(error, Unavailable) else 500)


def failure_status(failure: Failure) -> int:
    return _FAILURE_STATUS.get(failure.kind, 500)


def transport_of(receive: Receive) -> Any:
    """ASGI does not offer it, but the server's `receive` is a method of the object that has it."""
    return cast(Any, receive).__self__.transport


def when_gone(receive: Receive, react: Callable[[], None] | None) -> None:
    """Have that called if the client leaves before the whole reply, or has left already."""
    exchange = cast(Any, receive).__self__
    exchange.on_gone = react
    if react is not None and exchange.gone:
        react()


def wait_for_reader(receive: Receive) -> None:
    """Keep the client of this reply however long it reads nothing. The caller bounds the reply."""
    cast(Any, receive).__self__.keep_stalled_reader()


def has_replied(request: Request) -> bool:
    """Whether the last byte of the reply went to a client that was still there."""
    return bool(cast(Any, request.receive).__self__.replied)


def raw_headers(request: Request) -> dict[bytes, bytes]:
    """Starlette's own search the whole list for each name, which a warm call would notice."""
    return dict(request.scope["headers"])


def plain_body(request: Request, what: str, limit_bytes: int) -> Request:
    """Check the size that a body declares, and return the request to read it from, unpacked."""
    headers = raw_headers(request)
    declared = headers.get(b"content-length", b"")
    if declared.isdigit() and int(declared) > limit_bytes:
        raise TooLarge(over_limit(what, int(declared), limit_bytes))
    if b"content-encoding" in headers or b"transfer-encoding" in headers:
        return unpacked(request, limit_bytes)
    return request


async def read_body(request: Request, limit_bytes: int) -> bytes:
    request = plain_body(request, "the body has", limit_bytes)
    message = await request.receive()
    if message["type"] != "http.request":
        raise ClientDisconnect
    body: bytes = message["body"]
    if message["more_body"] or len(body) > UNCHARGED_BYTES:
        return await read_large_body(request, body, message["more_body"], limit_bytes)
    return body


def decode_json(data: bytes, shape: type[T], what: str = "the body") -> T:
    try:
        return msgspec.json.decode(data.removeprefix(codecs.BOM_UTF8), type=shape)
    except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
        raise InvalidInput(f"{what} cannot be read: {error}") from None


async def read_json(request: Request, shape: type[T]) -> T:
    return decode_json(await read_body(request, MAX_SMALL_BODY_BYTES), shape)


async def receive_blob(request: Request, blobs: Blobs, limit_bytes: int = MAX_VALUE_BYTES) -> str:
    await blobs.share(digest := await receive_file(request, blobs, limit_bytes))
    return digest


async def receive_file(request: Request, blobs: Blobs, limit_bytes: int = MAX_VALUE_BYTES) -> str:
    """Store the body as a blob on this machine alone, and return its digest."""
    request = plain_body(request, "the upload has", limit_bytes)
    size_bytes = 0
    with BlobWriter(blobs) as writer:
        async for chunk in request.stream():
            size_bytes += len(chunk)
            if size_bytes > limit_bytes:
                raise TooLarge(over_limit("the upload has", size_bytes, limit_bytes))
            writer.write(chunk)
        return await asyncio.to_thread(writer.finish)


def number(text: str, name: str, least: float, most: float) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not least <= value <= most:
        raise InvalidInput(f"{name} must be a number from {least:g} to {most:g}, not {text!r:.60}")
    return value


def query_count(request: Request, name: str, default: int, most: int) -> int:
    text = request.query_params.get(name, str(default))
    if not (value := number(text, name, 1, most)).is_integer():
        raise InvalidInput(f"{name} must be a whole number, not {text!r:.60}")
    return int(value)


def query_flag(request: Request, name: str) -> bool:
    text = request.query_params.get(name, "false").lower()
    if text not in ("true", "1", "false", "0"):
        raise InvalidInput(f"{name} must be true or false, not {text!r:.60}")
    return text in ("true", "1")


def optional_id(name: str, text: str | None) -> int | None:
    try:
        return None if text is None else parse_id(text)
    except NotFound:
        raise InvalidInput(f"{name} must be 16 hexadecimal digits, not {text!r:.60}") from None


def optional_choice(name: str, text: str | None, choices: object) -> Any:
    """Return the text, once it is known to be None or a value of the Literal type `choices`."""
    if text not in (None, *get_args(choices)):
        raise InvalidInput(f"no {name} {text!r:.40}; there are {', '.join(get_args(choices))}")
    return text


def wait_s(request: Request, default_s: float | None) -> float | None:
    """`?wait=SECONDS`. None is for as long as it takes."""
    text = request.query_params.get("wait") if request.scope["query_string"] else None
    if text is None:
        return default_s
    if text.lower() in ("true", "false"):
        return None if text.lower() == "true" else 0.0
    return number(text, "wait", 0, MAX_WAIT_S)
