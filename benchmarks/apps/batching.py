"""The example's model, served with Roost's batches, with fixed ones, and with none."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

from fastapi import Body, FastAPI

import model
import roost


def embed_all(texts: list[str]) -> list[bytes]:
    return [row.tobytes() for row in model.embed(texts)]


@roost.function(setup=model.load, batch=64)
def adaptive(text: list[str]) -> list[bytes]:
    return embed_all(text)


@roost.function(setup=model.load, batch=8, batch_wait_s=0.002)
def tuned(text: list[str]) -> list[bytes]:
    """Capped at the size that is quickest for the model by itself."""
    return embed_all(text)


@roost.function(setup=model.load)
def single(text: str) -> bytes:
    return embed_all([text])[0]


class FixedBatcher:
    """As users write one: a batch goes when it is full, or when its first item has waited enough.

    The model has a thread, so the next batch gathers while it runs.
    """

    def __init__(self, size: int, wait_s: float) -> None:
        self.size, self.wait_s = size, wait_s
        self.queue: asyncio.Queue = asyncio.Queue()
        self.thread = ThreadPoolExecutor(1)
        self.task = asyncio.create_task(self.run())

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            items = [await self.queue.get()]
            try:
                async with asyncio.timeout(self.wait_s):
                    while len(items) < self.size:
                        items.append(await self.queue.get())
            except TimeoutError:
                pass
            texts, futures = zip(*items, strict=True)
            vectors = await loop.run_in_executor(self.thread, embed_all, list(texts))
            for future, vector in zip(futures, vectors, strict=True):
                future.set_result(vector)


BATCHERS: dict[tuple[int, float], FixedBatcher] = {}


@roost.function(setup=model.load, concurrency=1000, min_warm=len(os.sched_getaffinity(0)))
async def fixed(text: str, size: int, wait_s: float) -> bytes:
    if (size, wait_s) not in BATCHERS:
        BATCHERS[size, wait_s] = FixedBatcher(size, wait_s)
    future = asyncio.get_running_loop().create_future()
    BATCHERS[size, wait_s].queue.put_nowait((text, future))
    return await future


app = FastAPI()
FUNCTIONS = {"adaptive": adaptive, "tuned": tuned, "single": single, "fixed": fixed}


@app.post("/{name}")
async def front(name: str, arguments: Annotated[dict, Body()]) -> int:
    return len(await FUNCTIONS[name].remote_async(**arguments))


api = roost.web(app, public=True)
