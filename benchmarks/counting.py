"""What the counts behind /metrics cost a warm call, within the limit on functions and past it."""

import math
import timeit
from functools import partial
from types import SimpleNamespace

from roost.controller.metrics import MAX_FUNCTIONS, Counts
from roost.model.calls import Timing
from roost.records.calls import Record

CALLS = 1000
ROUNDS = 500


def count(counts, record):
    counts.placements += 1
    counts.note_final(record, 0.002)


def finished(function):
    ending = {"status": "succeeded", "start": "warm", "timing": Timing(0.0001)}
    return Record(1, "default", function, "version", 0.0, "json", **ending)


def main():
    version = SimpleNamespace(namespace="default", ephemeral=False)
    counts = Counts(SimpleNamespace(versions={"version": version}))
    for number in range(MAX_FUNCTIONS):
        count(counts, finished(f"app.f{number}"))
    cases = {"with series of its own": "app.f0", "past the limit": "app.late"}
    best_s = dict.fromkeys(cases, math.inf)
    # Many short rounds by turns, so that each case meets a quiet moment on a shared machine.
    for _ in range(ROUNDS):
        for case, function in cases.items():
            took_s = timeit.timeit(partial(count, counts, finished(function)), number=CALLS)
            best_s[case] = min(best_s[case], took_s)
    for case, took_s in best_s.items():
        print(f"A function {case}: {took_s / CALLS * 1e6:.2f} µs a call")


if __name__ == "__main__":
    main()
