"""An ordinary FastAPI app. It knows nothing of Roost."""

import asyncio
import hashlib
import hmac
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import FastAPI, Form, Request, Response, UploadFile, WebSocket
from fastapi.responses import JSONResponse, RedirectResponse, StreamingResponse
from pydantic import BaseModel


@asynccontextmanager
async def lifespan(app):
    yield {"greeting": "made at the start"}


app = FastAPI(lifespan=lifespan)


class Order(BaseModel):
    count: int


@app.api_route("/echo/{rest:path}", methods=["GET", "HEAD", "POST", "PUT", "DELETE", "PURGE"])
async def echo(request: Request, rest: str):
    scope = request.scope
    return {
        "method": request.method,
        "path": [rest, scope["raw_path"].decode(), scope["query_string"].decode()],
        "scheme": scope["scheme"],
        "client": request.client.host,
        "headers": request.headers.items(),
        "body": hashlib.sha256(await request.body()).hexdigest(),
        "state": request.state.greeting,
    }


@app.post("/orders")
def order(order: Order):
    return order


@app.post("/upload")
def upload(file: UploadFile, note: Annotated[str, Form()]):
    return [file.filename, note, hashlib.sha256(file.file.read()).hexdigest()]


@app.post("/signed")
async def signed(request: Request):
    own = hmac.new(b"made-up", await request.body(), "sha256").hexdigest()
    return Response(status_code=204 if own == request.headers["x-signature"] else 403)


@app.get("/moved")
def moved(request: Request):
    return RedirectResponse(request.url.replace(path="/echo/here"))


@app.get("/cookies")
def cookies(request: Request):
    response = JSONResponse(request.cookies)
    response.set_cookie("one", "1", httponly=True)
    response.set_cookie("two", "a b", samesite="strict")
    return response


@app.get("/download")
async def download(mb: int):
    async def chunks():
        for number in range(mb):
            yield bytes([number]) * 2**20
            await asyncio.sleep(0)

    return StreamingResponse(chunks(), media_type="application/octet-stream")


@app.get("/broken")
def broken():
    raise ValueError("on purpose")


@app.websocket("/socket")
async def socket(client: WebSocket):
    if "refuse" in client.query_params:
        await client.close()
        return
    await client.accept(subprotocol=client.scope["subprotocols"][-1], headers=[(b"x-own", b"1")])
    while (message := await client.receive())["type"] == "websocket.receive":
        if message.get("text") == "bye":
            await client.close(4001, "as you wish")
            return
        await client.send({**message, "type": "websocket.send"})
