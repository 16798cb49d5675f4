"""A contender in a process of its own, which takes a turn for each line of its input."""

import json
import statistics
import sys
import time
from collections.abc import Callable


def serve_turns(**measures: Callable[[float], float | dict[str, float]]) -> None:
    """A line is the name of a measure and its size. The answer is `answer:` and a line of JSON."""
    print("answer:ready", flush=True)
    for line in sys.stdin:
        name, size = line.split()
        print(f"answer:{json.dumps(measures[name](float(size)))}", flush=True)


def median_ms(call: Callable[[], object], for_s: float) -> float:
    times_s, until_s = [], time.perf_counter() + for_s
    while (began_s := time.perf_counter()) < until_s:
        call()
        times_s.append(time.perf_counter() - began_s)
    return 1000 * statistics.median(times_s)


def per_s(run: Callable[[range], int], count: float) -> float:
    """`run` gives how many results it got."""
    began_s = time.perf_counter()
    assert run(range(int(count))) == count
    return count / (time.perf_counter() - began_s)


def spin(_: object) -> None:
    until_s = time.process_time() + 0.05
    while time.process_time() < until_s:
        pass
