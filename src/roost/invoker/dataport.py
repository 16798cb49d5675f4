"""A node's requests to the controllers: joining, and moving blobs through the data port."""

import asyncio
import http.client
import json
import shutil
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any, TypeVar

from roost.invoker.site import Controllers
from roost.model.errors import Unavailable
from roost.model.limits import MB
from roost.sdk.transport import open_connection, refusal

T = TypeVar("T")

# Through a change of controller and a restart of the store.
PATIENCE_S = 120.0
RETRY_S = 0.3
# The controller may have to move the whole blob to or from its own storage first.
SILENCE_S = 150.0
JOIN_SILENCE_S = 10.0


class DataPort:
    def __init__(self, controllers: Controllers, credential: str) -> None:
        self._controllers = controllers
        self._credential = credential
        # Its node is stopping, so what fails is not tried again.
        self.giving_up = False

    async def put(self, digest: str, file: Path) -> None:
        await self._patiently("POST", "/v1/data/blobs", file, lambda reply: reply.read())

    async def get(self, digest: str, file: Path) -> None:
        def save(reply: http.client.HTTPResponse) -> None:
            with file.open("wb") as opened:
                shutil.copyfileobj(reply, opened, MB)
            if reply.length:
                raise http.client.IncompleteRead(b"")

        await self._patiently("GET", f"/v1/data/blobs/{digest}", b"", save)

    async def join(self, body: object, patience_s: float) -> Any:
        data = json.dumps(body).encode()
        return await self._patiently(
            "POST", "/v1/data/join", data, json.load, patience_s, JOIN_SILENCE_S
        )

    async def _patiently(
        self,
        method: str,
        path: str,
        body: bytes | Path,
        read: Callable[[http.client.HTTPResponse], T],
        patience_s: float = PATIENCE_S,
        silence_s: float = SILENCE_S,
    ) -> T:
        def once(url: str) -> T:
            connection, prefix = open_connection(url, self._controllers.ca)
            with closing(connection):
                connection.connect()
                connection.sock.settimeout(silence_s)
                connection.blocksize = MB
                self._send(connection, method, prefix + path, body)
                reply = connection.getresponse()
                if reply.status >= 300:
                    raise refusal(reply.status, reply.read(MB), url)
                return read(reply)

        deadline_s = time.monotonic() + patience_s
        while True:
            for url in self._controllers.url.split(","):
                try:
                    return await asyncio.to_thread(once, url)
                except (OSError, http.client.HTTPException, Unavailable) as error:
                    cause = f"{url}: {getattr(error, 'strerror', None) or error}"
            if self.giving_up or time.monotonic() > deadline_s:
                raise Unavailable(f"no controller answers ({cause})")
            await asyncio.sleep(RETRY_S)

    def _send(
        self, connection: http.client.HTTPConnection, method: str, path: str, body: bytes | Path
    ) -> None:
        headers = {"Authorization": f"Bearer {self._credential}"}
        if isinstance(body, bytes):
            connection.request(method, path, body, headers)
            return
        with body.open("rb") as file:
            headers["Content-Length"] = str(body.stat().st_size)
            connection.request(method, path, file, headers)
