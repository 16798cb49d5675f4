"""The plain functions that Roost, Ray and Dask all run in `benchmarks/uneven.py`.

A remote service is a sleep, since the benchmark has no network. All other work is real. How long a
service takes follows from a seed, so no argument gives it away.
"""

import hashlib
import os
import random
import subprocess
import time
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import wraps
from html.parser import HTMLParser
from typing import Any

import numpy as np

# The variable that names a file, to which each call adds a byte as it begins.
BEGUN_FILE = "UNEVEN_BEGUN_FILE"
ROW_BYTES = 32
PART_LINES = 5000
EMBEDDING_WIDTH = 768


def counted(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Count the calls that begin, which shows those that a contender kills and runs again."""

    @wraps(function)
    def count_and_call(item: Any) -> Any:
        with open(os.environ[BEGUN_FILE], "ab") as file:
            file.write(b".")
        return function(item)

    return count_and_call


def wait_for_service(seed: object, median_s: float, moving_s: float = 0.0) -> None:
    """Sleep for a lognormal latency, of at most 20 medians, and for the time to move the bytes."""
    time.sleep(median_s * min(20, random.Random(str(seed)).lognormvariate(0, 1)) + moving_s)


def ready(number: int) -> int:
    """Hold a worker briefly, so that a contender starts them all and each imports this module."""
    time.sleep(0.1)
    return number


class LinkCounter(HTMLParser):
    links = 0

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self.links += tag == "a"


@counted
def crawl(url: str) -> int:
    """Fetch a page, and count its links in pure Python."""
    wait_for_service(url, 0.06)
    rows = int(900 * min(60, random.Random(f"size of {url}").paretovariate(1.3)))
    counter = LinkCounter()
    counter.feed("".join(f'<li><a href="{url}/{n}">Item {n}</a></li>' for n in range(rows)))
    return counter.links


@counted
def archive(path: str) -> str:
    """Compress a log with the program `xz`, and upload it at 2 MB/s."""
    packed = subprocess.run(["xz", "-4", "-T1", "-c", path], capture_output=True, check=True).stdout
    wait_for_service(os.path.basename(path), 0.05, len(packed) / 2e6)
    return hashlib.sha256(packed).hexdigest()


@counted
def fit(features: int) -> str:
    """Fit a ridge regression, which is all BLAS and LAPACK."""
    rng = np.random.default_rng(features)
    samples, targets = rng.random((2 * features, features)) - 0.5, rng.random(2 * features)
    weights = np.linalg.solve(samples.T @ samples + np.eye(features), samples.T @ targets)
    # Threads change the last digits.
    return f"{np.linalg.norm(weights):.6g}"


@counted
def aggregate(rows: int) -> int:
    """Read a partition, total it by key in memory, and write it back at 1 GB/s."""
    wait_for_service(rows, 0.04)
    ids = np.arange(rows)
    keys, prices = ids * 7919 % 1000, ids % 97
    totals = np.bincount(keys, weights=prices)
    wait_for_service(-rows, 0.04, rows * ROW_BYTES / 1e9)
    return int(totals.max())


@counted
def download(lines: int) -> bytes:
    """Fetch a document's parts on four threads, each of which compresses its part."""

    def fetch(first: int) -> bytes:
        wait_for_service((lines, first), 0.08)
        numbers = np.random.default_rng((lines, first)).zipf(1.2, min(PART_LINES, lines - first))
        text = "".join(f"term{number}\n" for number in numbers.tolist())
        return zlib.compress(text.encode(), wbits=31)

    with ThreadPoolExecutor(4) as pool:
        return b"".join(pool.map(fetch, range(0, lines, PART_LINES)))


@counted
def extract(packed: bytes) -> list[int]:
    """Count a document's terms with a pipeline of programs."""
    command = "gzip -d | LC_ALL=C sort --parallel=2 | uniq -c"
    done = subprocess.run(command, shell=True, input=packed, capture_output=True, check=True)
    return [int(line.split()[0]) for line in done.stdout.splitlines()]


@counted
def embed(counts: list[int]) -> str:
    """Pass a document's terms through one dense layer."""
    layer = np.random.default_rng(0).random((EMBEDDING_WIDTH, EMBEDDING_WIDTH)) - 0.5
    terms = np.outer(np.log1p(counts), np.linspace(-1, 1, EMBEDDING_WIDTH))
    return f"{np.maximum(terms @ layer, 0).mean():.6g}"
