"""The peer for overhead: a JSON echo on uvicorn, set up for speed. Prints its URL.

It is Starlette's, or with the argument `fastapi` the one that Roost serves as a web app.
"""

import socket
import sys

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route


async def echo(request: Request) -> JSONResponse:
    return JSONResponse(await request.json())


if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    app = Starlette(routes=[Route("/echo", echo, methods=["POST"])])
    if "fastapi" in sys.argv:
        from fastapi_echo import make_app

        app = make_app()
    config = uvicorn.Config(
        app, loop="uvloop", http="httptools", access_log=False, log_level="error"
    )
    uvicorn.Server(config).run([listener])
