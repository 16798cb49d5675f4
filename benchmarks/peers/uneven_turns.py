"""The turns of uneven work. Inputs and clocks are the same code for every contender.

A turn's size is the seed that orders its inputs. The inputs themselves are the same in every turn.
"""

import hashlib
import json
import os
import random
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from turns import serve_turns
from uneven_work import BEGUN_FILE, ROW_BYTES

# Takes the names of functions and the inputs, and passes each input through all the functions.
Run = Callable[[Sequence[str], list[Any]], list[Any]]


def given_settings() -> dict[str, Any]:
    """A peer's, of those in benchmarks/uneven_settings.py."""
    return json.loads(os.environ["UNEVEN_SETTINGS"])


def pareto(count: int, least: int, shape: float, most: int) -> list[int]:
    """Evenly spaced quantiles of a Pareto distribution, all different, and cut off near `most`."""
    return [min(most - n, int(least * ((n + 0.5) / count) ** (-1 / shape))) for n in range(count)]


def logs() -> list[str]:
    """Paths of files that the first turn of any contender writes."""
    folder, paths = Path(os.environ[BEGUN_FILE]).parent, []
    for number, lines in enumerate(pareto(48, 1600, 1.1, 80_000)):
        rng = random.Random(number)
        entries = (
            f"10.0.{rng.randrange(256)}.{rng.randrange(256)} GET /items/{rng.randrange(10**5)} "
            f"200 {rng.randrange(10**4)} Mozilla/5.0\n"
            for _ in range(lines)
        )
        paths.append(f"{folder}/{number}.log")
        if not os.path.exists(paths[-1]):
            Path(paths[-1]).write_text("".join(entries))
    return paths


WORKLOADS: dict[str, tuple[Sequence[str], Callable[[], list[Any]]]] = {
    "crawl": (["crawl"], lambda: [f"https://example.org/{n}" for n in range(160)]),
    "archive": (["archive"], logs),
    "fit": (["fit"], partial(pareto, 40, 520, 2.0, 3000)),
    "aggregate": (["aggregate"], partial(pareto, 60, 400_000, 0.8, 25_000_000)),
    "ingest": (["download", "extract", "embed"], partial(pareto, 50, 4000, 1.2, 150_000)),
}


def needed_bytes(function: str, item: Any) -> int:
    """What a user who knows the code would request for a call, with a worker's own memory."""
    return 50 * 10**6 + (item * ROW_BYTES if function == "aggregate" else 0)


def size_of(item: Any) -> int:
    """What a user who knows the code would rank an input by. A URL does not tell."""
    if isinstance(item, int):
        return item
    return os.path.getsize(item) if os.path.exists(item) else 0


def turn(run: Run, name: str, seed: float) -> dict[str, Any]:
    functions, make_inputs = WORKLOADS[name]
    inputs = make_inputs()
    order = random.Random(int(seed)).sample(range(len(inputs)), len(inputs))
    Path(os.environ[BEGUN_FILE]).write_bytes(b"")
    began_s = time.perf_counter()
    try:
        results = run(functions, [inputs[place] for place in order])
    except Exception as error:
        return {"error": f"{type(error).__name__}: {error!s:.200}"}
    took_s = time.perf_counter() - began_s
    by_input = sorted(zip(order, results, strict=True))
    return {
        "all_s": took_s,
        "digest": hashlib.sha256(repr(by_input).encode()).hexdigest(),
        "reruns": os.path.getsize(os.environ[BEGUN_FILE]) - len(functions) * len(inputs),
    }


def serve_workloads(run: Run, slots: int) -> None:
    """`slots` is how many calls the contender runs at once. Its workers start before any turn."""
    for _ in range(2):
        run(["ready"], list(range(slots)))
    serve_turns(**{name: partial(turn, run, name) for name in WORKLOADS})
