"""The requests that the SDK and the commands send to the server."""

import http.client
import json
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import urlencode

from roost.sdk.connection.link import (
    HANG_S,
    Body,
    ConnectionLost,
    Link,
    no_reply,
    refused,
    request_once,
)
from roost.sdk.connection.posting import Reply
from roost.sdk.connection.retrying import patiently
from roost.sdk.context import context
from roost.wire.sdk_protocol import CHANGED_IN

# Says that the same request may have arrived before.
REPEAT_HEADER = "roost-repeat"


def flush_main_output() -> None:
    """Write out what `main` has printed, which must precede what `roost run` prints for workers."""
    if context.await_output is not None:
        with suppress(Exception):
            sys.stdout.flush()


def request(
    method: str,
    path: str,
    body: Body = None,
    *,
    headers: dict[str, str] | None = None,
    patient: bool = False,
    repeatable: bool = False,
    wait_s: float | None = None,
) -> bytes:
    """Send one request, to whichever of the server's URLs takes it.

    A `patient` one is repeated while the server restarts. So is a `repeatable` one, a GET, and one
    that has had no effect, unless there seems never to have been a server. `wait_s` is how long it
    asks the server to take at most.
    """
    if path in CHANGED_IN:
        # A server of the first release would misread the request. It lacks this route.
        request("GET", "/v1/sdk/protocol", repeatable=True, wait_s=HANG_S)
    flush_main_output()

    def send(is_repeat: bool) -> bytes:
        sent = {**(headers or {}), REPEAT_HEADER: "1"} if is_repeat else headers
        return request_once(method, path, body, sent, wait_s)

    return patiently(
        send, patient=patient, repeatable=repeatable, reads=method == "GET", wait_s=wait_s
    )


def resume_post(
    link: Link, read: Callable[[], Reply], path: str, body: bytes, wait_s: float
) -> bytes:
    """Go on with a repeatable POST that has been sent on the link, and whose reply `read` gives."""
    unread = [read]

    def send(is_repeat: bool) -> bytes:
        if not unread:
            headers = {REPEAT_HEADER: "1"} if is_repeat else None
            return request_once("POST", path, body, headers, wait_s)
        try:
            reply = unread.pop()()
        except (OSError, http.client.HTTPException) as error:
            link.connection.close()
            raise no_reply(link, error, untouched=False) from None
        if reply.status < 300:
            return reply.data
        if isinstance(failure := refused(link, reply), ConnectionLost):
            link.connection.close()
        raise failure

    return patiently(send, repeatable=True, wait_s=wait_s)


def request_json(method: str, path: str, body: object = None, *, patient: bool = False) -> Any:
    data = None if body is None else json.dumps(body).encode()
    return json.loads(request(method, path, data, patient=patient))


def get(path: str, *, patient: bool = False, **query: object) -> Any:
    given = {name: value for name, value in query.items() if value is not None}
    encoded = urlencode(given, errors="backslashreplace")
    # A listing may have to scan the store.
    wait_s = float(str(given.get("wait", 0))) + HANG_S
    target = f"{path}?{encoded}" if given else path
    return json.loads(request("GET", target, patient=patient, wait_s=wait_s))
