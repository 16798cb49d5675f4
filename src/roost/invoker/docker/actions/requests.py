"""What is sent to an action's server, and what its replies mean. They may be anything."""

import asyncio
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import httptools
import msgspec

from roost.bus.messages import Attempt, WorkerSpec
from roost.formats.apps.actions import unpack_code
from roost.model.actions.code import APPLICATION_ERROR, MAX_RESULT_BYTES, ActionCode, activation_id
from roost.model.calls import Failure
from roost.model.limits import KB

PORT = 8080
# With headers and the framing of chunks.
MAX_REPLY_BYTES = 2 * MAX_RESULT_BYTES
QUOTED_CHARS = 2000
# Runtimes expect a deadline of every call.
NO_TIMEOUT_S = 86_400

_PASSED_ON = ("value", "namespace", "action_name", "action_version", "transaction_id")
_UNREADABLE = (msgspec.MsgspecError, UnicodeError, RecursionError)

Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class NoReply(Exception):
    """The action's server gave no HTTP reply. The message says what it did instead."""


class Reply(NamedTuple):
    status: int
    # None if it is too large.
    body: bytes | None


class Ending(NamedTuple):
    value: bytes = b""
    failure: Failure | None = None


class Arguments(msgspec.Struct):
    """A call's arguments. `variables` are the `init` parameters of its package and binding."""

    value: msgspec.Raw
    namespace: str
    action_name: str
    action_version: str
    transaction_id: str
    variables: dict[str, str] | None = None


def read_arguments(data: bytes) -> Arguments | None:
    """Decode a call's arguments, or return None if the call did not come through /api/v1."""
    with suppress(*_UNREADABLE):
        return msgspec.json.decode(data, type=Arguments)
    return None


def read_code(action: ActionCode, archive: Path) -> msgspec.Raw:
    """Read an action's code as a JSON string. Blocks."""
    data = archive.read_bytes()
    code = data if action.packing == "zip" else unpack_code(data)
    # Bytes are encoded as base64.
    text = code.decode(errors="replace") if action.packing == "text" else code
    return msgspec.Raw(msgspec.json.encode(text))


def init_request(
    spec: WorkerSpec, action: ActionCode, code: msgspec.Raw | None, variables: dict[str, str]
) -> bytes:
    """The body of /init. As in OpenWhisk, an action without code gets one too."""
    env = {"__OW_NAMESPACE": spec.namespace, "__OW_ACTION_NAME": action.name}
    if action.provides_key:
        env["__OW_API_KEY"] = _api_key(spec)
    value: dict[str, object] = {
        "name": action.name.rpartition("/")[2],
        "main": action.main,
        "binary": action.packing in ("zip", "bytes"),
        "env": variables | action.variables | env,
    }
    if code is not None:
        value["code"] = code
    return msgspec.json.encode({"value": value})


def run_request(spec: WorkerSpec, action: ActionCode, attempt: Attempt, given: Arguments) -> bytes:
    request: dict[str, object] = {
        **{key: getattr(given, key) for key in _PASSED_ON},
        "activation_id": activation_id(attempt.call),
        "deadline": str(round((time.time() + (attempt.timeout_s or NO_TIMEOUT_S)) * 1000)),
    }
    if action.provides_key:
        request["api_key"] = _api_key(spec)
    return msgspec.json.encode(request)


async def post(connection: Connection, host: str, path: str, body: bytes) -> Reply:
    """Send the connection's only request, and read the reply. The caller limits the time."""
    reader, writer = connection
    head = (
        f"POST {path} HTTP/1.1\r\nHost: {host}:{PORT}\r\nConnection: close\r\n"
        f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
    )
    parsing = _Parsing()
    try:
        writer.writelines([head.encode(), body])
        while parsing.reply is None:
            parsing.feed(await reader.read(64 * KB))
    except (OSError, RuntimeError):
        # uvloop raises the latter if the connection has been reset before the write.
        raise NoReply("closed the connection") from None
    return parsing.reply


def read_run_reply(reply: Reply) -> Ending:
    if reply.status != 200:
        return Ending(failure=Failure("exception", describe_refusal("/run", reply)))
    if reply.body is None:
        return _too_large()
    try:
        result = msgspec.json.decode(reply.body)
    except _UNREADABLE:
        result = None
    if isinstance(result, dict) and "error" in result:
        return _application_error(result["error"])
    if isinstance(result, dict | list):
        return Ending(reply.body)
    text = f"the action's result is not a JSON object or array: {_quote(reply.body) or 'nothing'}"
    return Ending(failure=Failure("bad_result", text))


def describe_refusal(path: str, reply: Reply) -> str:
    """Describe a failed request. As in OpenWhisk, the runtime's own `error` is passed on."""
    with suppress(*_UNREADABLE, KeyError, TypeError):
        if error := _readable(msgspec.json.decode(reply.body or b"")["error"]):
            return error
    said = _quote(reply.body or b"")
    return f"the action answered {path} with status {reply.status}{': ' if said else ''}{said}"


class _Parsing:
    def __init__(self) -> None:
        self.reply: Reply | None = None
        self._parser = httptools.HttpResponseParser(self)
        self._body = bytearray()
        self._fed_bytes = self._status = 0
        self._says_its_length = False

    def feed(self, data: bytes) -> None:
        """Parse more of the reply. Empty data means that the connection has ended."""
        if not data:
            if self._status < 200 or self._says_its_length:
                raise NoReply("closed the connection")
            self.on_message_complete()
            return
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            if self.reply is None:
                raise NoReply("sent something other than HTTP") from None
        self._fed_bytes += len(data)
        if len(self._body) > MAX_RESULT_BYTES or self._fed_bytes > MAX_REPLY_BYTES:
            if self._status < 200:
                raise NoReply("sent headers without end")
            self.reply = Reply(self._status, None)

    def on_header(self, name: bytes, _: bytes) -> None:
        self._says_its_length |= name.lower() in (b"content-length", b"transfer-encoding")

    def on_headers_complete(self) -> None:
        self._status = self._parser.get_status_code()

    def on_body(self, data: bytes) -> None:
        self._body += data

    def on_message_complete(self) -> None:
        if self._status >= 200 and self.reply is None:
            self.reply = Reply(self._status, bytes(self._body))


def _application_error(error: Any) -> Ending:
    value = msgspec.json.encode({"error": error})
    # Numbers can grow when they are written again.
    if len(value) > MAX_RESULT_BYTES:
        return _too_large()
    return Ending(value, Failure("exception", _readable(error), APPLICATION_ERROR))


def _too_large() -> Ending:
    return _application_error(f"the result is over the limit of {MAX_RESULT_BYTES:,} bytes")


def _readable(error: Any) -> str:
    return _quote(error.encode() if isinstance(error, str) else msgspec.json.encode(error))


def _quote(data: bytes) -> str:
    return data[: 4 * QUOTED_CHARS].decode(errors="replace").strip()[:QUOTED_CHARS]


def _api_key(spec: WorkerSpec) -> str:
    return f"{spec.code.version}:{spec.credential}"
