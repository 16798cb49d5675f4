"""A trace of calls, whatever it was read from."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

DURATION_PERCENTILES = (0, 1, 25, 50, 75, 99, 100)
MEMORY_PERCENTILES = (1, 5, 25, 50, 75, 95, 99, 100)


@dataclass(frozen=True)
class Window:
    """A stretch of a trace, in minutes counted from its first."""

    start_min: int
    length_min: int


@dataclass(frozen=True)
class Counts:
    """The calls of a per-minute trace within a window: an entry for each busy function-minute."""

    function: NDArray[np.int32]
    # From the window's start.
    minute: NDArray[np.int32]
    calls: NDArray[np.int64]


def summed_counts(parts: Sequence[Counts]) -> Counts:
    """Join counts in order of minute and then of function, and add up those that repeat."""
    cells = np.concatenate([part.minute.astype(np.int64) << 32 | part.function for part in parts])
    cells, which = np.unique(cells, return_inverse=True)
    calls = np.zeros(len(cells), np.int64)
    np.add.at(calls, which, np.concatenate([part.calls for part in parts]))
    return Counts(cells.astype(np.int32), (cells >> 32).astype(np.int32), calls)


@dataclass(frozen=True)
class Events:
    """The calls of a per-call trace within a window, in order of arrival."""

    function: NDArray[np.int32]
    # From the window's start.
    at_s: NDArray[np.float64]
    # NaN where the trace does not say.
    duration_s: NDArray[np.float64]


@dataclass
class Trace:
    # What it was read as, for people.
    kind: str
    # Counted from a midnight, so that the time of day is kept.
    first_minute: int
    minutes: int
    apps: list[str]
    # The arrays below have a row for each function, or for each app where they say so.
    functions: list[str]
    app_of: NDArray[np.int32]
    triggers: list[str]
    # Whether it was called in each minute, as `numpy.packbits` packs a row.
    active: NDArray[np.uint8]
    calls: NDArray[np.int64]
    # At DURATION_PERCENTILES; None if the trace has no durations. Gaps have been filled in.
    duration_s: NDArray[np.float32] | None = None
    # For each app, the mean and at MEMORY_PERCENTILES; None if the trace has no memory.
    mean_memory_mb: NDArray[np.float32] | None = None
    memory_mb: NDArray[np.float32] | None = None
    # Only if a window was asked for.
    arrivals: Counts | Events | None = None
    # What was merged, filled in or left out, a sentence each.
    notes: list[str] = field(default_factory=list)
