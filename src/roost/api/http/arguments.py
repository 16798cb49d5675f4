"""A call's arguments and settings out of an HTTP request."""

import asyncio
import codecs
import json
import re
from typing import Any

import msgspec

from roost.api.http import media
from roost.api.http.callers import NAMESPACE_HEADER
from roost.model.errors import InvalidInput
from roost.model.limits import MB
from roost.model.settings.options import CALL_OPTIONS, check_key, check_option
from roost.scheduler.calls.submission import Submission
from roost.sdk.transport import REPEAT_HEADER

DELAY_HEADER = b"roost-delay-s"
_HEADERS = {f"roost-{name.replace('_', '-')}".encode(): name for name in CALL_OPTIONS}
_NOT_OPTIONS = (NAMESPACE_HEADER, REPEAT_HEADER.encode())
_NOT_PLAIN = (b"idempotency-key", b"content-encoding", b"transfer-encoding", b"expect")
_BINARY_TYPES = ("application/octet-stream", "application/pdf", "audio/", "image/", "video/")
# With no fields, it checks an object's syntax and builds neither its keys nor its values.
_check_object = msgspec.json.Decoder(msgspec.defstruct("Keywords", ())).decode


def apply_option_headers(headers: dict[bytes, bytes], submission: Submission) -> None:
    """`Roost-Timeout-S: 5` sets `timeout_s`, and so on."""
    for header, text in headers.items() if b"roost-" in b" ".join(headers) else ():
        if header.startswith(b"roost-") and header not in _NOT_OPTIONS:
            name = _HEADERS.get(header)
            if name is None:
                known = ", ".join(each.decode().title() for each in _HEADERS)
                raise InvalidInput(f"no header {header.decode().title()!r:.60}; there are {known}")
            value: Any = text.decode(errors="replace")
            for number in (int, float):
                try:
                    value = number(text)
                    break
                except ValueError:
                    continue
            check_option(name, value)
            setattr(submission, name, value)


def is_plain(headers: dict[bytes, bytes]) -> bool:
    """Whether a call's headers say only who is calling, and that its body is JSON as it stands."""
    return headers.get(b"content-type") == b"application/json" and not any(
        name in _NOT_PLAIN or (name.startswith(b"roost-") and name != NAMESPACE_HEADER)
        for name in headers
    )


def idempotency_key(headers: dict[bytes, bytes]) -> str | None:
    text = headers.get(b"idempotency-key")
    return None if text is None else check_key(text.decode("latin-1"))


def is_json(headers: dict[bytes, bytes], body: bytes, *, unless_binary: bool) -> bool:
    """Whether a body holds keyword arguments, as opposed to the bytes of one argument."""
    if (content_type := headers.get(b"content-type", b"")) == b"application/json":
        return True
    media_type = media.media_type(content_type.decode("latin-1"))
    if media_type == "multipart/form-data":
        raise InvalidInput(
            "a form upload is not taken; send the file itself, as with --data-binary"
        )
    if unless_binary:
        # aiohttp calls a missing body binary.
        return not body or not media_type.startswith(_BINARY_TYPES)
    # The second is what `curl -d` sends unless told otherwise.
    if media_type in ("", "application/x-www-form-urlencoded"):
        return not body or body[:64].removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{")
    return media.is_json(media_type)


async def checked_keywords(body: bytes) -> bytes:
    """The body as UTF-8 JSON, once it is known to be an object."""
    return await asyncio.to_thread(check_keywords, body) if len(body) > MB else check_keywords(body)


def check_keywords(body: bytes) -> bytes:
    """Like `checked_keywords`, on the event loop however large the body is."""
    try:
        # Windows tools save JSON with a byte order mark, or as UTF-16.
        if not body.startswith(b'{"') and (encoding := json.detect_encoding(body)) != "utf-8":
            body = body.decode(encoding).encode()
        elif not body.isascii():
            body.decode()
        if not body or body.isspace():
            return b"{}"
        _check_object(body)
    except msgspec.ValidationError:
        raise InvalidInput(
            'the arguments must be a JSON object of keyword arguments, such as {"path": "a.txt"}'
        ) from None
    except (msgspec.DecodeError, UnicodeError) as error:
        cause = str(error).removeprefix("JSON is malformed: ")
        if at := re.search(r"\(byte (\d+)\)", cause):
            cause += f", at {body[int(at[1]) :][:20].decode(errors='replace')!r}"
        raise InvalidInput(f"the arguments are not valid JSON: {cause}") from None
    except RecursionError:
        raise InvalidInput("the arguments are nested too deeply: keep to 500 levels") from None
    return body
