"""The FastAPI echo on Roost, and an echo as a stream."""

from fastapi_echo import make_app

import roost

api = roost.web(make_app(), public=True)


@roost.function
def echo(message: str) -> str:
    return message


@roost.function
def repeat(message: str, times: int = 1):
    for _ in range(times):
        yield message
