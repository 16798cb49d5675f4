"""A web request as the arguments of a call, and the head of its reply as a piece of a stream."""

import marshal
import re
from collections.abc import Iterable
from typing import NamedTuple

from roost.model.limits import KB, MB

# A request's head and a small body ride together in one datagram.
MAX_HEAD_BYTES = 32 * KB
INLINE_BODY_BYTES = 24 * KB
MAX_MESSAGE_BYTES = 16 * MB

SWITCHING_PROTOCOLS = 101
# The status, a line for each header, and an empty line.
_REPLY_HEAD = re.compile(
    rb"(?:101|[2-5][0-9][0-9])\n(?:[-!#$%&'*+.^_`|~0-9a-z]+: [^\x00-\x08\x0a-\x1f\x7f]*\n)*\n"
)
# Every Python that Roost supports reads this version.
_MARSHAL_VERSION = 4

Headers = list[tuple[bytes, bytes]]


class Request(NamedTuple):
    # "http", "https", "ws" or "wss".
    scheme: str
    http_version: str
    method: str
    raw_path: bytes
    query: bytes
    headers: Headers
    client: tuple[str, int] | None
    server: tuple[str, int] | None
    # None if the worker is to ask for it.
    body: bytes | None

    def pack(self) -> bytes:
        return marshal.dumps(tuple(self), _MARSHAL_VERSION)


def unpack_request(data: bytes) -> Request:
    """Decode a request. Only a worker may do so, and only with data from its controller."""
    return Request._make(marshal.loads(data))


def pack_reply_head(status: int, headers: Iterable[Iterable[bytes]]) -> bytes:
    """Encode a reply's status and headers. Raises ValueError unless they are valid HTTP."""
    lines = [b"%b: %b\n" % (name.lower(), value) for name, value in headers]
    head = b"%d\n%b\n" % (status, b"".join(lines))
    if len(head) > MAX_HEAD_BYTES:
        raise ValueError(f"the reply's headers are over the limit of {MAX_HEAD_BYTES // KB} KB")
    if head.count(b"\n") != len(lines) + 2 or not _REPLY_HEAD.fullmatch(head):
        raise ValueError("the reply's status, or one of its headers, is not valid in HTTP")
    return head


def unpack_reply_head(data: bytes) -> tuple[int, Headers, bytes]:
    """The status, the headers and what follows them. Raises ValueError."""
    if (head := _REPLY_HEAD.match(data)) is None:
        raise ValueError("this is no head of a reply")
    status, *lines = data[: head.end() - 2].split(b"\n")
    return int(status), [line.partition(b": ")[::2] for line in lines], data[head.end() :]


def plain_reply(data: bytes) -> tuple[int, bytes, bytes] | None:
    """The status, the other header lines and the body, if Content-Length alone frames the reply."""
    if (match := _REPLY_HEAD.match(data)) is None:
        return None
    head, body = data[: match.end() - 1], data[match.end() :]
    before, length, after = head.partition(b"\ncontent-length: %d\n" % len(body))
    if not (length and body) or b"\nconnection:" in head or b"\ntransfer-encoding:" in head:
        return None
    return int(head[:3]), (b"%b\n%b" % (before, after))[4:].replace(b"\n", b"\r\n"), body


def status_in(head: bytes) -> int | None:
    return int(head[:3]) if head[:3].isdigit() else None
