"""The settings of Ray and Dask that were tried for each uneven workload, on two cores.

The first of each list was the quickest in `make bench-uneven ONLY=--search`, and is the one that
Roost is compared with.

    Ray    num_cpus       for `ray.init`: so many workers start ahead, and a task takes one
           task_cpus      `num_cpus` of a function's tasks
           actor_threads  an actor a core with this `max_concurrency`, in place of tasks
           on_actors      only these functions run on the actors
    Dask   workers        `n_workers`, with `worker-saturation` at 1
           threads        `threads_per_worker`
           memory_limit   for each worker; 0 turns its watch on memory off
           trim_bytes     its workers' MALLOC_TRIM_THRESHOLD_
    Both   blas_threads   in place of one
           memory         each call requests the memory that its input will take
"""

from typing import Any

Settings = dict[str, Any]


def _ray(*counts: int, **others: Any) -> list[Settings]:
    return [{"num_cpus": count, **others} for count in counts]


def _actors(*counts: int, **others: Any) -> list[Settings]:
    return [{"actor_threads": count, **others} for count in counts]


def _dask(*shapes: tuple[int, int], **others: Any) -> list[Settings]:
    return [{"workers": workers, "threads": threads, **others} for workers, threads in shapes]


TRIED: dict[str, dict[str, list[Settings]]] = {
    "crawl": {
        "Ray": [*_ray(8, 16), *_actors(8, 16, 48)],
        "Dask": _dask((2, 8), (2, 16), (2, 48), (4, 8)),
    },
    "archive": {
        "Ray": [*_ray(4, 8, 16), *_actors(8, 16)],
        "Dask": _dask((1, 4), (1, 8), (1, 16), (2, 8), (2, 16)),
    },
    "fit": {
        "Ray": [*_ray(2, 4, 8), *_ray(1, 2, blas_threads=2)],
        "Dask": [*_dask((1, 2), (1, 4), (1, 8)), *_dask((1, 1), (1, 2), blas_threads=2)],
    },
    "aggregate": {
        "Ray": [*_ray(4, 8), *_ray(8, 16, memory=True), *_actors(8)],
        "Dask": [*_dask((1, 4), (1, 8), (1, 16)), *_dask((1, 16), (1, 32), memory=True)],
    },
    "ingest": {
        "Ray": [*_ray(8, 16), *_actors(8, 16), *_actors(16, on_actors=["download"])],
        "Dask": _dask((1, 8), (1, 16), (2, 8), (2, 16)),
    },
}
