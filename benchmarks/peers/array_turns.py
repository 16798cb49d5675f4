"""The turns on large arrays. Inputs, clocks and checks are the same code for every contender.

A turn's size is in MB. No turn uses a value of an earlier one, so no cache can help.
"""

import itertools
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

LOOKUPS = 100
CHAINS = 30
READERS = 8
GATHER_TIMEOUT_S = 120

Figures = dict[str, float]
Store = Callable[[np.ndarray], Any]

_fresh_numbers = itertools.count(1)


def length_of(size_mb: float) -> int:
    return int(size_mb * 1e6) // 8


def fresh_array(size_mb: float) -> np.ndarray:
    return np.random.default_rng(next(_fresh_numbers)).random(length_of(size_mb))


def lookups(
    store: Store, look_up: Callable[[Any, list[int]], list[float]], size_mb: float
) -> Figures:
    """`look_up` gets what `store` returned, and the indexes."""
    table = fresh_array(size_mb)
    indexes = np.linspace(0, len(table) - 1, LOOKUPS, dtype=int).tolist()
    began_s = time.perf_counter()
    stored = store(table)
    stored_s = time.perf_counter()
    found = look_up(stored, indexes)
    ended_s = time.perf_counter()
    assert found == table[indexes].tolist(), "wrong lookups"
    return {"all_s": ended_s - began_s, "calls_s": ended_s - stored_s}


def pipeline(run: Callable[[list[int], int], list[float]], size_mb: float) -> Figures:
    """`run` gives `total(double(make(fill, length)))` for each fill."""
    # Odd, so that no doubled array equals a made one, which a store could keep once.
    fills = [2 * next(_fresh_numbers) + 1 for _ in range(CHAINS)]
    length = length_of(size_mb)
    began_s = time.perf_counter()
    totals = run(fills, length)
    took_s = time.perf_counter() - began_s
    assert totals == [2 * fill * length for fill in fills], "wrong totals"
    return {"all_s": took_s}


class Readers:
    """Two turns, between which eight calls hold one array and their memory can be measured."""

    def __init__(self, store: Store, read: Callable[[Any, str, range], list[float]]) -> None:
        self._store = store
        self._read = read

    def gather(self, size_mb: float) -> Figures:
        self._steps = self._hold(size_mb)
        return next(self._steps)

    def release(self, _: float) -> Figures:
        return next(self._steps, {})

    def _hold(self, size_mb: float) -> Iterator[Figures]:
        array = fresh_array(size_mb)
        expected, stored = float(array.sum()), self._store(array)
        # The client's own copy is not what is measured.
        del array
        with tempfile.TemporaryDirectory() as gate, ThreadPoolExecutor(1) as pool:
            totals = pool.submit(self._read, stored, gate, range(READERS))
            until_s = time.monotonic() + GATHER_TIMEOUT_S
            try:
                while (count := len(list(Path(gate).iterdir()))) < READERS:
                    assert not totals.done(), totals.result()
                    assert time.monotonic() < until_s, f"only {count} readers ran at once"
                    time.sleep(0.05)
                yield {}
            finally:
                Path(gate, "open").touch()
            assert np.allclose(totals.result(), [expected] * READERS, rtol=1e-12), "wrong totals"
