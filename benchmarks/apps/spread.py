"""What the soak of a cluster adds: a web app, a stream, and values that change nodes."""

import asyncio
import hashlib
import random

from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

import roost


async def work(request):
    await asyncio.sleep(0.1)
    return JSONResponse((await request.json())["value"])


app = Starlette(routes=[Route("/", work, methods=["POST"])])
# It can answer 20 requests a second.
web = roost.web(app, public=True, max_workers=1, concurrency=2)


@roost.function
def count(items):
    yield from range(items)


@roost.function(labels=["killed"])
def make(seed, size_bytes):
    return random.Random(seed).randbytes(size_bytes)


@roost.function(labels=["steady"])
def reverse(value):
    return value[::-1]


@roost.function(labels=["killed"])
def digest(*values):
    return hashlib.sha256(b"".join(values)).hexdigest()


@roost.function
def sign(file, name):
    """Leave a line outside Roost, by which a call that ran twice is found."""
    with open(file, "a") as signatures:
        print(name, file=signatures)
    return name
