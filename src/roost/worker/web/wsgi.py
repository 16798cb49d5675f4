"""Runs a WSGI app as an ASGI one, with a thread for each request and both bodies streamed."""

from __future__ import annotations

import asyncio
import io
import sys
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any
from urllib.parse import unquote_to_bytes

Message = dict[str, Any]
Receive = Callable[[], Coroutine[Any, Any, Message]]
Send = Callable[[Message], Awaitable[None]]


class WsgiAdapter:
    def __init__(self, app: Callable[..., Iterable[bytes]], threads: int) -> None:
        self._app = app
        self._threads = ThreadPoolExecutor(threads, "roost-wsgi")
        self._is_threaded = threads > 1

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        elif scope["type"] == "http":
            loop = asyncio.get_running_loop()
            body, reply = _Body(loop, receive), _Reply(loop, send)
            environ = _environ(scope, io.BufferedReader(body))
            environ["wsgi.multithread"] = self._is_threaded
            try:
                await loop.run_in_executor(
                    self._threads, copy_context().run, reply.make, self._app, environ
                )
            finally:
                # A thread cannot be cancelled. It ends when it next writes.
                reply.is_abandoned = True


class _Body(io.RawIOBase):
    def __init__(self, loop: asyncio.AbstractEventLoop, receive: Receive) -> None:
        self._loop = loop
        self._receive = receive
        self._unread = io.BytesIO()
        self._has_more = True

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not (count := self._unread.readinto(buffer)) and self._has_more:
            message = asyncio.run_coroutine_threadsafe(self._receive(), self._loop).result()
            if message["type"] != "http.request":
                raise ConnectionResetError("the client has gone")
            self._unread, self._has_more = io.BytesIO(message["body"]), message["more_body"]
        return count


class _Reply:
    is_abandoned = False
    _has_begun = _is_complete = False
    _start: Message | None = None
    _unsent_bytes: int | None = None

    def __init__(self, loop: asyncio.AbstractEventLoop, send: Send) -> None:
        self._loop = loop
        self._send = send

    def make(self, app: Callable[..., Iterable[bytes]], environ: dict[str, Any]) -> None:
        chunks = app(environ, self._start_response)
        try:
            for chunk in filter(None, chunks):
                self._write(chunk)
            if not self._is_complete:
                self._write(b"", is_last=True)
        finally:
            if hasattr(chunks, "close"):
                chunks.close()

    def _start_response(
        self, status: str, headers: list[tuple[str, str]], exc_info: Any = None
    ) -> Callable[[bytes], None]:
        if exc_info and self._has_begun:
            raise exc_info[1].with_traceback(exc_info[2])
        pairs = [
            (name.encode("latin-1"), value.strip().encode("latin-1")) for name, value in headers
        ]
        self._start = {"type": "http.response.start", "status": int(status[:3]), "headers": pairs}
        lengths = (int(value) for name, value in pairs if name.lower() == b"content-length")
        self._unsent_bytes = next(lengths, None)
        return self._write

    def _write(self, chunk: bytes, *, is_last: bool = False) -> None:
        if self.is_abandoned:
            raise ConnectionResetError("the client has gone")
        if self._start is None:
            raise RuntimeError("the WSGI app did not call start_response")
        if self._unsent_bytes is not None:
            self._unsent_bytes -= len(chunk)
        self._is_complete = is_last or self._unsent_bytes == 0
        body = {"type": "http.response.body", "body": chunk, "more_body": not self._is_complete}
        messages, self._has_begun = [body] if self._has_begun else [self._start, body], True
        asyncio.run_coroutine_threadsafe(self._send_all(messages), self._loop).result()

    async def _send_all(self, messages: list[Message]) -> None:
        for message in messages:
            await self._send(message)


def _environ(scope: Message, body: io.BufferedReader[_Body]) -> dict[str, Any]:
    host, port = scope["server"] or ("localhost", 80)
    environ = {
        "REQUEST_METHOD": scope["method"],
        "SCRIPT_NAME": "",
        "PATH_INFO": unquote_to_bytes(scope["raw_path"]).decode("latin-1"),
        "QUERY_STRING": scope["query_string"].decode("latin-1"),
        "SERVER_NAME": host,
        "SERVER_PORT": str(port),
        "SERVER_PROTOCOL": f"HTTP/{scope['http_version']}",
        "wsgi.version": (1, 0),
        "wsgi.url_scheme": scope["scheme"],
        "wsgi.input": body,
        # So that a body with no declared length is read too.
        "wsgi.input_terminated": True,
        "wsgi.errors": sys.stderr,
        "wsgi.multiprocess": True,
        "wsgi.run_once": False,
    }
    if scope["client"]:
        environ["REMOTE_ADDR"], environ["REMOTE_PORT"] = map(str, scope["client"])
    for name, value in scope["headers"]:
        # X_User would pass for the X-User that a proxy vouches for.
        if b"_" not in name:
            key = name.decode("latin-1").upper().replace("-", "_")
            key = key if key in ("CONTENT_TYPE", "CONTENT_LENGTH") else f"HTTP_{key}"
            before = f"{environ[key]}{'; ' if name == b'cookie' else ','}" if key in environ else ""
            environ[key] = before + value.decode("latin-1")
    return environ
