"""An app with something for every page to show. `main` is a day's traffic for its deployed self."""

import hashlib
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from random import Random

import roost

# An import as slow as a real app's, so that a cold start shows.
time.sleep(0.3)


def compute(cpu_s):
    until_s = time.thread_time() + cpu_s
    while time.thread_time() < until_s:
        hashlib.sha256(bytes(4096))


@roost.function
def feed(user: int) -> list[float]:
    """The pictures that a user sees first."""
    return sorted(rank.remote(user, picture) for picture in range(12))


@roost.function
def rank(user: int, picture: int) -> float:
    return Random(user * picture).random()


@roost.function
def upload(name: str) -> dict:
    """Keeps a picture, with a caption and thumbnails."""
    print(f"received {name}")
    with tempfile.TemporaryFile() as file:
        file.write(bytes(2**20))
        os.fsync(file.fileno())
    text = caption.spawn(name)
    return {"sizes": list(thumbnail.map([64, 256, 1024])), "caption": text.result()}


@roost.function
def thumbnail(width: int) -> int:
    compute(width / 50_000)
    return width


@roost.function
def caption(name: str) -> str:
    time.sleep(Random(name).uniform(0.03, 0.09))
    return f"A picture called {name}"


@roost.function
def read_exif(number: int) -> dict:
    print(f"opening IMG_{number:04}.jpg")
    compute(0.004)
    tags = {"Make": "Acme"} | ({"DateTime": "2024:05:01"} if number % 9 else {})
    print(f"found {len(tags)} tags")
    return {"taken": tags["DateTime"]}


@roost.function(slo="p95<400ms")
def search(shard: int) -> int:
    """One shard's part of a query."""
    compute(Random().uniform(0.002, 0.008))
    return shard


@roost.function(keep_alive_s=0, fork=False)
def export(album: int) -> int:
    time.sleep(0.05)
    return album


@roost.function
def digest() -> None:
    """Called at regular times, so its next call can be foreseen."""
    compute(0.01)


@roost.component
class Archive:
    def read(self):
        return bytes(512 * 1024)


@roost.component
class Deduplicator:
    def __init__(self, archive):
        self.archive = archive

    def check(self):
        return self.archive.read()[:8]


def move_a_component():
    mobile = Deduplicator(Archive.options(anchor=roost.nodes()[0])())
    while roost.where(mobile) == "client":
        mobile.check()
    # What the move gained is measured afterwards.
    until_s = time.monotonic() + 3
    while time.monotonic() < until_s:
        mobile.check()


def main(seconds: float = 60) -> None:
    began_s = time.monotonic()

    def every(period_s, name, act):
        function = roost.Function.lookup(f"media.{name}")
        for n in count(1):
            with suppress(KeyError):
                act(function, n)
            if n * period_s > seconds:
                return
            time.sleep(max(0, began_s + n * period_s - time.monotonic()))

    habits = [
        (0.25, "feed", lambda f, n: f.remote(n)),
        (1.3, "upload", lambda f, n: f.remote(f"IMG_{n:04}.jpg")),
        (0.9, "search", lambda f, n: list(f.map(range(8)))),
        (7, "read_exif", lambda f, n: list(f.map(range(5 * n, 5 * n + 5), return_exceptions=True))),
        (11, "export", lambda f, n: f.remote(n)),
        (8, "digest", lambda f, n: [f.remote() for _ in range(1 + n % 3)]),
    ]
    with ThreadPoolExecutor(len(habits)) as pool:
        running = [pool.submit(every, *habit) for habit in habits]
        move_a_component()
        for each in running:
            each.result()
