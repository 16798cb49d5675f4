"""A FastAPI echo that knows nothing of who serves it."""

from fastapi import FastAPI
from pydantic import BaseModel


class Message(BaseModel):
    message: str


def make_app() -> FastAPI:
    app = FastAPI()

    @app.post("/echo")
    async def echo(body: Message) -> Message:
        return body

    return app
