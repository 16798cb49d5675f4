"""How hard the planner searches. Work is counted in moves looked at, since a clock would make
plans differ from run to run. One core does 100 to 300 million a second."""

from dataclasses import dataclass
from typing import NamedTuple

# What a step of any search costs before it has looked at a move.
STEP_WORK = 8000


class Effort(NamedTuple):
    work: int
    work_per_vertex: int
    # The most that METIS gets for the dearest cut of a first mapping.
    tries: int
    # Steps without a new best, after which a tabu search ends.
    patience: int
    # How often neighbours are merged, to move as one.
    levels: int
    # Dead ends that a repair tries to get out of.
    escapes: int
    # Of the exact search, and the most vertices that it is tried on.
    visits: int
    exact_vertices: int


QUICK = Effort(
    work=3_000_000,
    work_per_vertex=150_000,
    tries=2,
    patience=20,
    levels=2,
    escapes=2,
    visits=400,
    exact_vertices=10,
)
THOROUGH = Effort(
    work=500_000_000,
    work_per_vertex=4_000_000,
    tries=40,
    patience=60,
    levels=24,
    escapes=100,
    visits=30_000,
    exact_vertices=16,
)


@dataclass
class Meter:
    work: int = 0

    def count(self, moves: int, steps: int = 1) -> None:
        self.work += steps * (STEP_WORK + moves)
