"""The program of `roost split network`: it times real calls between components."""

from __future__ import annotations

import os
from itertools import combinations
from statistics import median
from time import perf_counter

from roost.components.classes import component
from roost.model.components import CLIENT
from roost.model.limits import KB, MB

SMALL_SAMPLES = 31
LARGE_SAMPLES = 3
# Sizes grow until a round trip takes this long, which a shaper's burst then hardly shortens.
LONG_ENOUGH_S = 0.25
MAX_SIZE_BYTES = 4 * MB


@component
class Probe:
    def echo(self, data: bytes) -> bytes:
        return data

    def sample(self, other: Probe) -> list[tuple[int, float]]:
        """A message's size, and its time one way."""
        samples = [(0, _one_way_s(other, 0, SMALL_SAMPLES))]
        size_bytes = KB
        while size_bytes <= MAX_SIZE_BYTES and 2 * samples[-1][1] < LONG_ENOUGH_S:
            samples.append((size_bytes, _one_way_s(other, size_bytes, LARGE_SAMPLES)))
            size_bytes *= 4
        return samples


def _one_way_s(other: Probe, size_bytes: int, samples: int) -> float:
    data, times_s = os.urandom(size_bytes), []
    for _ in range(samples):
        began_s = perf_counter()
        other.echo(data)
        times_s.append((perf_counter() - began_s) / 2)
    return median(times_s)


def main(*sites: str) -> list[tuple[str, str, list[tuple[int, float]]]]:
    probes = {name: Probe.options(anchor=name)() for name in (CLIENT, *sites)}  # type: ignore[attr-defined]
    return [(a, b, probes[a].sample(probes[b])) for a, b in combinations(probes, 2)]
