"""Draws ids from unseeded generators, and counts how many different ones have been drawn."""

import random
import uuid
from pathlib import Path

import numpy as np

INPUTS = [2, 2]


class Ids:
    source = random.Random()


rng = np.random.default_rng()


def run(orders):
    taken = Path(".taken")
    taken.mkdir(exist_ok=True)
    for _ in range(orders):
        (taken / f"own-{Ids.source.getrandbits(64)}").touch()
        (taken / f"shared-{random.getrandbits(64)}").touch()
        (taken / f"numpy-{rng.integers(2**62)}").touch()
        (taken / f"legacy-{np.random.randint(2**62)}").touch()
        (taken / f"uuid-{uuid.uuid4()}").touch()
    return len(list(taken.iterdir()))
