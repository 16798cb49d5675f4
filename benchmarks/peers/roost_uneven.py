"""Roost's turns of uneven work: a script that calls the deployed app `uneven`."""

import os
from collections.abc import Sequence
from typing import Any

from uneven_turns import serve_workloads

import roost


def run(names: Sequence[str], inputs: list[Any]) -> list[Any]:
    functions = [roost.Function.lookup(f"uneven.{name}") for name in names]
    if len(functions) == 1:
        return list(functions[0].map(inputs, progress=False))
    job = functions[0].spawn_map(inputs)
    for function in functions[1:]:
        job = function.spawn_map(job.refs())
    return list(job.results())


serve_workloads(run, len(os.sched_getaffinity(0)))
