"""A busy server has few turns of its loop, so it must accept many connections in each."""

import asyncio
import socket
from contextlib import ExitStack

import pytest
import uvloop
from starlette.responses import PlainTextResponse

from roost.server.http.listener import Listener
from roost.server.http.serving import HttpServer
from roost.server.settings import Settings

CLIENTS = 100


@pytest.mark.parametrize("is_web", [False, True])
def test_waiting_clients_are_answered_in_far_fewer_turns_than_there_are_clients(tmp_path, is_web):
    asked = []

    async def app(scope, receive, send):
        asked.append(scope)
        await PlainTextResponse("")(scope, receive, send)

    async def count_turns():
        server = HttpServer(app, listener)
        serving = server.serve_web(app, listener.socket) if is_web else server.serve()
        task, turns = asyncio.create_task(serving), 0
        while len(asked) < CLIENTS:
            await asyncio.sleep(0)
            turns += 1
        await server.close(task)
        return turns

    listener = Listener(Settings(home=str(tmp_path), host="127.0.0.1", port=0))
    with ExitStack() as clients:
        for _ in range(CLIENTS):
            client = clients.enter_context(socket.create_connection(listener.socket.getsockname()))
            client.sendall(b"GET / HTTP/1.0\r\n\r\n")
        assert uvloop.run(count_turns()) < CLIENTS / 2
