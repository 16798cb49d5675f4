"""Finds the web app that a request is for, checks the request, and makes its call."""

from collections import Counter
from functools import partial

from starlette.types import Receive, Scope, Send

from roost.api.http.callers import Routes
from roost.api.http.credentials import is_own_secret
from roost.api.http.handling import refusal, status_of
from roost.api.http.shortcuts import BEGUN, OFFER_SHORTCUT
from roost.api.http.tenancy import ON_TENANT
from roost.api.web.relay import MAX_BODY_BYTES, Refusal, Relay
from roost.api.web.shortcut import WebShortcut
from roost.api.web.websocket import WebSocketRelay, check_handshake
from roost.controller.calls.streams import Stream
from roost.controller.facade import Facade
from roost.model.calls import HttpRequest, Key, Payload
from roost.model.errors import Forbidden, InvalidInput, NotFound, RoostError, Unauthorized
from roost.model.limits import KB, over_limit
from roost.scheduler.calls.submission import Submission
from roost.wire import web

TOKEN_HEADER = b"roost-token"
# For each web app, WebSockets included.
MAX_OPEN_REQUESTS = 2048
MAX_RECORDED_PATH_CHARS = 256

# In a request's scope, from the server.
IS_WEBSOCKET = "roost.is_websocket"


_NO_APP = "no web app is deployed here"
_PROXIES = ("127.0.0.1", "::1")


class WebFront(Routes):
    def __init__(self, controller: Facade, token: str) -> None:
        super().__init__(controller, token)
        self._open: Counter[Key] = Counter()

    async def serve(self, key: Key | None, scope: Scope, receive: Receive, send: Send) -> None:
        """`key` is the web app whose port this is. None for the port of all host names."""
        try:
            if BEGUN in scope:
                await Relay(scope[BEGUN], scope, receive, send).run()
            else:
                await self._relay(key, scope, receive, send)
        except Refusal as refused:
            self.controller.metrics.refusals[refused.status] += 1
            response = refusal(refused.status, str(refused))
            response.headers.update(refused.headers)
            await response(scope, receive, send)

    async def _relay(self, key: Key | None, scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope["headers"])
        key = key or self._by_host(headers.get(b"host", b""))
        scope[ON_TENANT](f"{key[0]}'s web apps", False)
        # Before any of the body is read.
        refuses_late = self._submission(key, headers).function.refuse_late
        if IS_WEBSOCKET in scope:
            check_handshake(scope["method"], headers)
            stream = self._open_stream(key, scope, headers, None)
            await WebSocketRelay(self.controller, stream, headers, scope, receive, send).run()
            return
        declared_bytes, body = int(headers.get(b"content-length", 0)), None
        if declared_bytes > MAX_BODY_BYTES:
            raise Refusal(413, over_limit("the body has", declared_bytes, MAX_BODY_BYTES))
        is_small = declared_bytes <= web.INLINE_BODY_BYTES
        if is_small and b"transfer-encoding" not in headers and b"expect" not in headers:
            # So that a slow client holds no place in a worker.
            body = await _whole_body(receive)
            if body is None:
                return
        # Its refusals are counted, and after the shortcut's this would make a second.
        if not refuses_late:
            shortcut = WebShortcut(partial(self._open_stream, key), headers.get(b"host"))
            scope[OFFER_SHORTCUT](shortcut)
        await Relay(self._open_stream(key, scope, headers, body), scope, receive, send).run()

    def _open_stream(
        self, key: Key, scope: Scope, headers: dict[bytes, bytes], body: bytes | None
    ) -> Stream:
        what, data = self._submission(key, headers), self._request(scope, headers, body).pack()
        if len(data) - len(body or b"") > web.MAX_HEAD_BYTES:
            limit = f"the limit of {web.MAX_HEAD_BYTES // KB} KB"
            raise Refusal(431, f"the request's address and headers are over {limit}")
        if self._open[key] >= MAX_OPEN_REQUESTS:
            raise Refusal(503, f"the app has its limit of {MAX_OPEN_REQUESTS:,} open requests")
        what.http = HttpRequest(scope["method"], scope["path"][:MAX_RECORDED_PATH_CHARS])
        try:
            stream = self.controller.streams.open(what, Payload("bytes", len(data), data))
        except RoostError as error:
            cause = "the app cannot take a request now" if what.function.public else str(error)
            raise Refusal(503, cause) from None
        self._open[key] += 1
        stream.on_close = partial(self._count_closed, key)
        return stream

    def _count_closed(self, key: Key) -> None:
        self._open[key] -= 1

    def _by_host(self, host: bytes) -> Key:
        origins = self.controller.origins
        label, _, domain = host.decode("latin-1").lower().partition(":")[0].partition(".")
        if domain.rstrip(".") != origins.domain or label not in origins.by_label:
            raise Refusal(404, _NO_APP)
        return origins.by_label[label]

    def _submission(self, key: Key, headers: dict[bytes, bytes]) -> Submission:
        try:
            version, spec = self.controller.catalog.resolve(*key)
        except NotFound:
            raise Refusal(404, _NO_APP) from None
        except InvalidInput:
            raise Refusal(503, "the app lacks a secret that it needs") from None
        if spec.web is None:
            raise Refusal(404, _NO_APP)
        what = Submission(version, spec, "json", secret_arguments=True)
        if not spec.public:
            what.caller = self._check_token(key, headers.get(TOKEN_HEADER, b""))
        return what

    def _check_token(self, key: Key, given: bytes) -> str | None:
        """Returns the id of a token that can only invoke."""
        if not given:
            raise Refusal(
                401, "this app is not public, so it needs a token in a Roost-Token header"
            )
        try:
            caller = self.identify({b"authorization": b"Bearer " + given})
            if caller.role != "admin" and caller.namespace != key[0]:
                raise Forbidden(f"this token is for the namespace {caller.namespace} alone")
            caller.check_function(key[1])
        except Unauthorized as error:
            raise Refusal(status_of(error), str(error)) from None
        return caller.token

    def _request(
        self, scope: Scope, headers: dict[bytes, bytes], body: bytes | None
    ) -> web.Request:
        pairs, client, is_secure = scope["headers"], scope["client"], scope["scheme"] == "https"
        if TOKEN_HEADER in headers or b"authorization" in headers:
            pairs = [pair for pair in pairs if not self._is_credential(*pair)]
        if client and client[0] in _PROXIES:
            if (scheme := headers.get(b"x-forwarded-proto")) is not None:
                is_secure = scheme in (b"https", b"wss")
            if address := headers.get(b"x-forwarded-for", b"").rpartition(b",")[2].strip():
                client = (address.decode("latin-1"), 0)
        return web.Request(
            ("ws" if IS_WEBSOCKET in scope else "http") + "s" * is_secure, scope["http_version"],
            scope["method"], scope["raw_path"], scope["query_string"], pairs, client and client[:2],
            scope["server"], body,
        )  # fmt: skip

    def _is_credential(self, name: bytes, value: bytes) -> bool:
        return name == TOKEN_HEADER or (
            name == b"authorization"
            and is_own_secret(self.controller, self._token, value.decode("latin-1"))
        )


async def _whole_body(receive: Receive) -> bytes | None:
    """None if the client has left."""
    body: bytes = b""
    while (message := await receive())["type"] == "http.request":
        body += bytes(message["body"])
        if not message["more_body"]:
            return body
    return None
