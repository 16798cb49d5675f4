"""The plain functions that Roost, Ray and Dask all run in `benchmarks/values.py`."""

import time
from pathlib import Path

import numpy as np


def lookup(index: int, table: np.ndarray) -> float:
    return float(table[index])


def make(fill: int, length: int) -> np.ndarray:
    return np.full(length, fill, dtype=np.float64)


def double(array: np.ndarray) -> np.ndarray:
    return array * 2


def total(array: np.ndarray) -> float:
    return float(array.sum())


def read_and_hold(array: np.ndarray, gate: str, reader: int) -> float:
    """Read every page, say so in the folder `gate`, and keep the array until the gate opens."""
    answer = total(array)
    Path(gate, f"reader-{reader}").touch()
    while not Path(gate, "open").exists():
        time.sleep(0.05)
    return answer
