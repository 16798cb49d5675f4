"""The clients of benchmarks/abacus.py, which puts the two examples beside this file.

Each line of standard input names a phase and its seconds, and is answered with the work done.
"""

import hashlib
import json
import random
import re
import sys
import time

import filestore
import search

import roost

BLOCK_BYTES = 64 * 1024
STRIPE_BYTES = 256 * 1024
HOT_BLOCKS = 8
TABLE_BYTES = 100 * 2**20
HASH_ROUNDS = 60_000


@roost.component
class Source:
    def __init__(self):
        self.block = random.Random(0).randbytes(BLOCK_BYTES)

    def read(self):
        return self.block


@roost.component
class Cruncher:
    """Computes for long, and passes half of what it reads."""

    def __init__(self, source):
        self.source = source

    def next(self):
        block = self.source.read()
        return hashlib.pbkdf2_hmac("sha256", block[:32], b"", HASH_ROUNDS) + block[::2]


@roost.component
class Sieve:
    """Passes a share of what it reads, and needs a large table for that."""

    def __init__(self, source, share):
        self.restore((source, share))

    def next(self):
        return self.source.read()[: int(BLOCK_BYTES * self.share)]

    def checkpoint(self):
        return self.source, self.share

    def restore(self, state):
        self.source, self.share = state
        self.table = b"\1" * TABLE_BYTES


def make(cls, place, node, *args):
    """An adaptive one starts at the client."""
    if place == "adaptive":
        return cls(*args)
    return cls.options(anchor=node if place == "node" else "client")(*args)


def searching(place, folder):
    nodes = roost.nodes()
    shelves = [search.Shelf.options(anchor=node)(folder) for node in nodes]
    shares = search.share_out([shelf.sizes("*") for shelf in shelves])
    matchers = [
        make(search.Matcher, place, node, shelf, re.compile("needle"))
        for node, shelf in zip(nodes, shelves, strict=True)
    ]

    def batches():
        while True:
            yield from search.search(matchers, shares)

    return matchers, {"search": batches().__next__}


def crunching(place, _):
    node = roost.nodes()[0]
    cruncher = make(Cruncher, place, node, Source.options(anchor=node)())
    return [cruncher], {"crunch": cruncher.next}


def striping(place, folder):
    disks = filestore.open_disks(folder)
    parity = make(filestore.Parity, place, roost.nodes()[0], disks, STRIPE_BYTES)
    block = random.Random(0).randbytes(STRIPE_BYTES)
    return [parity], dict.fromkeys(("slow link", "fast link"), lambda: parity.write(0, block))


def caching(place, folder):
    node, rng = roost.nodes()[0], random.Random(0)
    parity = filestore.Parity.options(anchor=node)(filestore.open_disks(folder))
    cache = make(filestore.Cache, place, node, parity)
    return [cache], {
        "small inserts": lambda: cache.write(rng.randrange(HOT_BLOCKS), 1000, b"record" * 16),
        "repeated reads": lambda: cache.read(rng.randrange(HOT_BLOCKS), 0, 4096),
    }


def sieving(place, share):
    node = roost.nodes()[0]
    sieve = make(Sieve, place, node, Source.options(anchor=node)(), float(share))
    return [sieve], {"sieve": sieve.next}


def main(program: str, place: str, argument: str):
    mobile, phases = globals()[program](place, argument)
    print("ready", flush=True)
    for line in sys.stdin:
        phase, seconds = json.loads(line)
        step, steps, began_s = phases[phase], 0, time.monotonic()
        while (took_s := time.monotonic() - began_s) < seconds:
            step()
            steps += 1
        sides = {"client" if roost.where(each) == "client" else "node" for each in mobile}
        print(json.dumps([steps / took_s, "+".join(sorted(sides))]), flush=True)
