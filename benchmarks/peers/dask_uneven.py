"""Dask's turns of uneven work, with futures."""

import logging
from collections.abc import Sequence
from functools import partial
from typing import Any

import dask
import uneven_work
from distributed import Client
from distributed.system import MEMORY_LIMIT
from uneven_turns import given_settings, needed_bytes, serve_workloads, size_of

# The part of its memory at which a worker stops taking tasks.
PAUSE_FRACTION = 0.8


def options_for(settings: dict[str, Any], name: str, item: Any) -> dict[str, Any]:
    options: dict[str, Any] = {}
    if settings.get("memory"):
        options["resources"] = {"bytes": needed_bytes(name, item)}
    if settings.get("largest_first"):
        options["priority"] = size_of(item)
    return options


def run(client: Client, settings: dict[str, Any], names: Sequence[str], items: list[Any]) -> Any:
    inputs = items
    for name in names:
        # Not `pure`, or a turn could be answered with the results of the one before.
        function = getattr(uneven_work, name)
        if settings.get("memory") or settings.get("largest_first"):
            items = [
                client.submit(function, item, pure=False, **options_for(settings, name, first))
                for item, first in zip(items, inputs, strict=True)
            ]
        else:
            items = client.map(function, items, pure=False)
    return client.gather(items)


def start(settings: dict[str, Any]) -> Client:
    options: dict[str, Any] = {}
    if "workers" in settings:
        options = {"n_workers": settings["workers"], "threads_per_worker": settings["threads"]}
        # No task then waits at a busy worker while another worker is free.
        dask.config.set({"distributed.scheduler.worker-saturation": 1.0})
    if "memory_limit" in settings:
        options["memory_limit"] = settings["memory_limit"]
    if settings.get("memory"):
        options["resources"] = {"bytes": PAUSE_FRACTION * MEMORY_LIMIT / settings["workers"]}
    if "blas_threads" in settings:
        for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
            key = f"distributed.nanny.pre-spawn-environ.{name}"
            dask.config.set({key: settings["blas_threads"]})
    if "trim_bytes" in settings:
        key = "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_"
        dask.config.set({key: settings["trim_bytes"]})
    return Client(dashboard_address=None, host="127.0.0.1", silence_logs=logging.ERROR, **options)


if __name__ == "__main__":
    settings = given_settings()
    with start(settings) as client:
        serve_workloads(partial(run, client, settings), sum(client.nthreads().values()))
