"""What a replay keeps loaded or not: a trace's apps, or its single functions."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from roost.formats.traces.trace import Trace

By = Literal["app", "function"]


@dataclass(frozen=True)
class Units:
    """The called apps or functions, each loaded as one, in order of first call and name."""

    by: By
    # An app's, or an app's and a function's.
    names: list[tuple[str, ...]]
    # The rows of each one's functions in the trace.
    functions: list[list[int]]
    # From the trace's first minute.
    first_call_min: list[int]
    calls: NDArray[np.int64]
    # The one with most of its calls; of equals, the first in the alphabet.
    triggers: list[str]
    # An app's mean, of which each of its called functions has an equal share.
    memory_mb: NDArray[np.float64] | None

    def __len__(self) -> int:
        return len(self.names)


def units_of(trace: Trace, by: By) -> Units:
    app_of, calls = trace.app_of.tolist(), trace.calls.tolist()
    first_of: dict[int, int] = {}
    rows_of: dict[tuple[str, ...], list[int]] = {}
    for row, packed in enumerate(trace.active):
        byte = int((packed != 0).argmax()) if len(packed) else None
        if byte is not None and packed[byte]:
            first_of[row] = byte * 8 + 8 - int(packed[byte]).bit_length()
            app = trace.apps[app_of[row]]
            name = (app,) if by == "app" else (app, trace.functions[row])
            rows_of.setdefault(name, []).append(row)
    order = sorted((min(first_of[row] for row in rows), name) for name, rows in rows_of.items())
    functions = [rows_of[name] for _, name in order]

    def main_trigger(rows: list[int]) -> str:
        counts: Counter[str] = Counter()
        for row in rows:
            counts[trace.triggers[row]] += calls[row]
        return max(sorted(counts), key=counts.__getitem__)

    memory_mb = None
    if trace.mean_memory_mb is not None:
        apps = np.array([app_of[rows[0]] for rows in functions], np.intp)
        memory_mb = trace.mean_memory_mb[apps].astype(np.float64) / np.bincount(apps)[apps]
    return Units(
        by,
        [name for _, name in order],
        functions,
        [first_min for first_min, _ in order],
        np.array([sum(calls[row] for row in rows) for rows in functions], np.int64),
        list(map(main_trigger, functions)),
        memory_mb,
    )


def merged_activity(trace: Trace, functions: list[list[int]]) -> NDArray[np.uint8]:
    """Like `Trace.active`, with a row for each group of functions."""
    active = trace.active[[rows[0] for rows in functions]]
    for merged, rows in zip(active, functions, strict=True):
        for row in rows[1:]:
            merged |= trace.active[row]
    return active
