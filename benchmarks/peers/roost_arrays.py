"""Roost's turns on large arrays: a script that calls the deployed app `arrays`."""

import time
from functools import partial

import numpy as np
from array_turns import Figures, Readers, length_of, lookups, pipeline
from turns import serve_turns

import roost

lookup, make, double, total, read_and_hold, make_on_first, total_on_second = (
    roost.Function.lookup(f"arrays.{name}")
    for name in (
        "lookup", "make", "double", "total", "read_and_hold", "make_on_first", "total_on_second",
    )
)  # fmt: skip


def look_up(table: np.ndarray | roost.Ref, indexes: list[int]) -> list[float]:
    return list(lookup.map(indexes, kwargs={"table": table}, progress=False))


def by_references(fills: list[int], length: int) -> list[float]:
    calls = [total.spawn(double.spawn(make.spawn(fill, length).ref).ref) for fill in fills]
    return [call.result() for call in calls]


def by_jobs(fills: list[int], length: int) -> list[float]:
    made = make.spawn_map(fills, kwargs={"length": length})
    return list(total.spawn_map(double.spawn_map(made.refs()).refs()).results())


def read(array: roost.Ref, gate: str, readers: range) -> list[float]:
    calls = [read_and_hold.spawn(array, gate, reader) for reader in readers]
    return [call.result() for call in calls]


def hand_over(size_mb: float) -> Figures:
    length, began_s = length_of(size_mb), time.perf_counter()
    assert total_on_second.remote(make_on_first.spawn(3, length).ref) == 3 * length, "wrong total"
    return {"all_s": time.perf_counter() - began_s}


readers = Readers(roost.put, read)
serve_turns(
    lookups=partial(lookups, roost.put, look_up),
    plain_lookups=partial(lookups, lambda table: table, look_up),
    pipeline=partial(pipeline, by_references),
    job_pipeline=partial(pipeline, by_jobs),
    gather=readers.gather,
    release=readers.release,
    hand_over=hand_over,
)
