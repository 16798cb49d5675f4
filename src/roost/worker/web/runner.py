"""The loop of a web app's worker. Each request is a call, and overlaps with the others."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

from roost.wire import web
from roost.wire.workers.protocol import CALL
from roost.worker import event_loop
from roost.worker.results import BadResult
from roost.worker.shared_runner import SharedRunner
from roost.worker.web.exchanges import HttpExchange, WebSocketExchange
from roost.worker.web.lifespan import ASGI, App, Lifespan

_WEBSOCKET_EXTENSIONS: dict[str, dict[str, object]] = {"websocket.http.response": {}}


class WebApp:
    """A web app that has started in this worker."""

    def __init__(self, app: Callable[..., Any], config: dict[str, Any]) -> None:
        self.app: App = app
        if config["web"] == "wsgi":
            from roost.worker.web.wsgi import WsgiAdapter

            self.app = WsgiAdapter(app, config["concurrency"])
        self.lifespan = Lifespan(self.app)
        event_loop.finished(self.lifespan.start())

    def __call__(self, request: web.Request, exchange: HttpExchange | WebSocketExchange) -> Any:
        path = request.raw_path.decode("latin-1")
        scope: dict[str, Any] = {
            "type": "http",
            "asgi": ASGI,
            "http_version": request.http_version,
            "scheme": request.scheme,
            "root_path": "",
            "path": unquote(path) if "%" in path else path,
            "raw_path": request.raw_path,
            "query_string": request.query,
            "headers": request.headers,
            "client": request.client,
            "server": request.server,
            "state": self.lifespan.state.copy(),
        }
        if isinstance(exchange, HttpExchange):
            scope["method"] = request.method
        else:
            offers = b",".join(
                v for name, v in request.headers if name == b"sec-websocket-protocol"
            )
            names = [each.strip() for each in offers.decode("latin-1").split(",") if each.strip()]
            scope |= {"type": "websocket", "subprotocols": names}
            scope["extensions"] = _WEBSOCKET_EXTENSIONS
        return self.app(scope, exchange.receive, exchange.send)


class WebRunner(SharedRunner):
    function: WebApp

    # A handler that is in a thread cannot be stopped.
    abandon_after_s = 1.0

    async def _produce(
        self, message: bytes, call_id: int, encoding: int, files: int, reply: int
    ) -> None:
        if (pipe := self.pipes.get(call_id)) is None:
            raise BadResult("a web app takes only requests to its own URL")
        request = web.unpack_request(message[CALL.size :])
        is_http = request.scheme.startswith("http")
        exchange = HttpExchange(pipe, request) if is_http else WebSocketExchange(pipe, request)
        try:
            await self.function(request, exchange)
        except BaseException as error:
            self._end_if_copy(error)
            exchange.end(has_raised=True)
            raise
        if (undone := exchange.end(has_raised=False)) or (exchange.status or 0) >= 500:
            raise BadResult(undone or f"it answered with status {exchange.status}")
