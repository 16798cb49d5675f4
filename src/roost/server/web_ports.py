"""The listening sockets of web apps. In a cluster only the leader has them."""

import asyncio
import socket
from contextlib import suppress
from functools import partial
from urllib.parse import urlsplit

from roost.api.web.front import WebFront
from roost.bus.supervision import repeat
from roost.controller.facade import Facade
from roost.model import events
from roost.model.calls import Key
from roost.model.errors import InvalidInput, Unavailable
from roost.server.http.listener import BACKLOG, Listener
from roost.server.http.serving import HttpServer
from roost.server.settings import DEFAULT_WEB_PORT, Settings
from roost.wire.sockets import url_host

REVIEW_EVERY_S = 1.0


class WebPorts:
    def __init__(
        self, settings: Settings, listener: Listener, http: HttpServer, own_url: str | None
    ) -> None:
        """`own_url` names this machine for others, where clients' own way may lead elsewhere."""
        self._settings = settings
        self._tls = listener.tls
        self._http = http
        self._host = urlsplit(own_url).hostname if own_url else None
        self._shared_port = DEFAULT_WEB_PORT if settings.web_port is None else settings.web_port
        # None is the key of the port that all host names share.
        self._serving: dict[Key | None, asyncio.Task[None]] = {}
        self._tasks: list[asyncio.Task[None]] = []
        self._has_warned = False

    async def start(self, controller: Facade, token: str) -> None:
        self._front, self._origins = WebFront(controller, token), controller.origins
        self._origins.listeners = self
        await self._review()
        self._tasks = [
            asyncio.create_task(repeat("server", "opening ports", self._review, REVIEW_EVERY_S))
        ]

    def stop(self) -> None:
        """Accept no more connections."""
        for task in (*self._tasks, *self._serving.values()):
            task.cancel()
        self._serving.clear()

    def open(self, key: Key | None, port: int) -> None:
        if key not in self._serving:
            host = self._settings.host
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            listening = socket.create_server((host, port), family=family, backlog=BACKLOG)
            if key is None:
                self._shared_port = listening.getsockname()[1]
            serving = self._http.serve_web(partial(self._front.serve, key), listening)
            self._serving[key] = asyncio.create_task(serving)

    def close(self, key: Key) -> None:
        if key in self._serving:
            self._serving.pop(key).cancel()

    def url(self, host: str, port: int | None) -> str:
        if port is not None:
            host = self._host or host
        scheme, port = "https" if self._tls else "http", port or self._shared_port
        shown_port = "" if port == (443 if self._tls else 80) else f":{port}"
        return f"{scheme}://{url_host(host)}{shown_port}"

    async def _review(self) -> None:
        if self._origins.domain is not None:
            self._open_shared_port()
        with suppress(Unavailable):
            await self._origins.review()

    def _open_shared_port(self) -> None:
        try:
            self.open(None, self._shared_port)
        except OSError as error:
            why = f"cannot listen on --web-port {self._shared_port}: {error.strerror}"
            # The last leader may be on this machine, and about to let go of it.
            if self._settings.bus is None:
                raise InvalidInput(why) from None
            if not self._has_warned:
                self._has_warned = True
                events.warning("web_unserved", why)
