"""Loads a model at its first use, and remembers its answers."""

import functools
import json
from pathlib import Path

INPUTS = ["good good film", "bad film", "good plot"]
FILES = {"weights.json": '{"good": 2, "bad": -3, "film": 0}'}
MAY_NOT_BE = ["moved"]


@functools.cache
def model():
    print("loading the model")
    return json.loads(Path("weights.json").read_text())


@functools.lru_cache(maxsize=8)
def weight(word):
    return model().get(word, 0)


def run(text):
    return sum(map(weight, text.split())), tuple(weight.cache_info())
