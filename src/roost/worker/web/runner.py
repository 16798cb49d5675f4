"""The loop of a web app's worker. Each request is a call, and overlaps with the others."""

from __future__ import annotations

import asyncio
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

# A handler that outlasts its cancellation by this long, as one in a thread does, is left to itself.
ABANDON_AFTER_S = 1.0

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

    def serve(self) -> None:
        # The event loop holds its tasks only weakly.
        self._abandoned: set[asyncio.Task[None]] = set()
        super().serve()

    async def _produce(
        self, message: bytes, call_id: int, encoding: int, files: int, reply: int
    ) -> None:
        if (pipe := self.pipes.get(call_id)) is None:
            raise BadResult("a web app takes only requests to its own URL")
        request = web.unpack_request(message[CALL.size :])
        is_http = request.scheme.startswith("http")
        exchange = HttpExchange(pipe, request) if is_http else WebSocketExchange(pipe, request)
        handling = asyncio.create_task(self._handle(request, exchange))
        try:
            error = await asyncio.shield(handling)
        except asyncio.CancelledError:
            pipe.close()
            # After those who wait for the client have heard that it has gone.
            asyncio.get_running_loop().call_soon(handling.cancel)
            self._abandoned.add(handling)
            handling.add_done_callback(self._abandoned.discard)
            await asyncio.wait([handling], timeout=ABANDON_AFTER_S)
            raise
        undone = exchange.end(has_raised=error is not None)
        if error is not None:
            raise error
        if undone or (exchange.status or 0) >= 500:
            raise BadResult(undone or f"it answered with status {exchange.status}")

    async def _handle(
        self, request: web.Request, exchange: HttpExchange | WebSocketExchange
    ) -> Any:
        """Returns what the app raised: out of a task, a SystemExit would end the event loop."""
        try:
            await self.function(request, exchange)
        except BaseException as error:
            self._end_if_copy(error)
            return error
        self._end_if_copy(None)
        return None
