"""Seeded graphs of seven shapes, for judging the pin planner on more than a few files."""

import random
from collections import Counter
from collections.abc import Callable
from itertools import product

import numpy as np
from scipy.spatial import Delaunay, KDTree

from roost.policy.cores.graph import Graph, Traffic, Use

Calls = Counter[tuple[int, int]]


def teams(size: int, rng: random.Random) -> Calls:
    """Teams of 5 to 40 services that mostly call each other, and a few that everyone calls."""
    calls, start = Counter(), 0
    shared = range(max(3, size // 50))
    while start < size:
        team = range(start, min(size, start + rng.randint(5, 40)))
        for service in team:
            for _ in range(2):
                calls[service, rng.choice(team)] += round(rng.lognormvariate(5, 1.5))
            other = rng.choice(shared) if rng.random() < 0.6 else rng.randrange(size)
            calls[service, other] += round(rng.lognormvariate(3, 1.5))
        start = team.stop
    return calls


def tiers(size: int, rng: random.Random) -> Calls:
    """Five tiers, in which each service calls a few of the next, the popular ones most often."""
    calls, width = Counter(), size // 5
    popularity = [rng.paretovariate(1.5) for _ in range(width)]
    for service in range(4 * width):
        for callee in rng.choices(range(width), popularity, k=rng.randint(1, 4)):
            calls[service, (service // width + 1) * width + callee] += round(
                rng.lognormvariate(4, 2)
            )
    return calls


def hubs(size: int, rng: random.Random) -> Calls:
    """Each new service calls two others, chosen by how many connections they have."""
    calls, ends = Counter(), [0, 1]
    for service in range(2, size):
        for callee in rng.choices(ends, k=2):
            calls[service, callee] += round(rng.lognormvariate(4, 1))
            ends += [service, callee]
    return calls


def ring(size: int, rng: random.Random) -> Calls:
    """Each service calls its next three on a ring, and one call in ten goes anywhere."""
    return Counter(
        (service, rng.randrange(size) if rng.random() < 0.1 else (service + step) % size)
        for service, step in product(range(size), (1, 2, 3))
    )


def triangles(size: int, rng: random.Random) -> Calls:
    """The triangulation of random points in a square."""
    corners = Delaunay(_points(size, rng)).simplices.tolist()
    sides = {tuple(sorted((each[at], each[at - 1]))) for each in corners for at in range(3)}
    return Counter(sorted(sides))


def neighbours(size: int, rng: random.Random) -> Calls:
    """Random points in a square, each connected to the ten or so that lie near it."""
    return Counter(sorted(KDTree(_points(size, rng)).query_pairs((10 / np.pi / size) ** 0.5)))


def cube(size: int, rng: random.Random) -> Calls:
    """A grid in three dimensions."""
    side = round(size ** (1 / 3))
    return Counter(
        (at, at + step)
        for at, step in product(range(side**3), (1, side, side**2))
        if at // step % side < side - 1
    )


def _points(size: int, rng: random.Random) -> list[tuple[float, float]]:
    return [(rng.random(), rng.random()) for _ in range(size)]


# The first three are like services. The others are the meshes that partitioners are judged on.
SHAPES: list[tuple[Callable[[int, random.Random], Calls], int]] = [
    (teams, 200),
    (teams, 2000),
    (tiers, 500),
    (hubs, 1000),
    (ring, 3000),
    (triangles, 8000),
    (neighbours, 8000),
    (cube, 4096),
]


def made_up_graphs(seed: int) -> dict[str, Graph]:
    graphs = {}
    for shape, size in SHAPES:
        calls = shape(size, random.Random(seed))
        edges = {
            (str(caller), str(callee)): Traffic(messages=count)
            for (caller, callee), count in calls.items()
            if caller != callee and count
        }
        services = dict.fromkeys((end for edge in edges for end in edge), Use())
        graphs[f"{shape.__name__}-{size}"] = Graph(services, edges)
    return graphs
