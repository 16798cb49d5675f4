"""The settings of Ray and Dask that were tried for each uneven workload, on two cores.

The first of each list was the quickest, and is the one that Roost is compared with.
`make bench-uneven ONLY="--search Ray"` times all of one peer's.

    Ray    num_cpus       for `ray.init`: so many workers start ahead, and a task takes one
           actor_threads  an actor a core with this `max_concurrency`, in place of tasks
           on_actors      only these functions run on the actors
    Dask   workers        `n_workers`, with `worker-saturation` at 1
           threads        `threads_per_worker`
           memory_limit   for each worker; 0 turns its watch on memory off
           trim_bytes     its workers' MALLOC_TRIM_THRESHOLD_
    Both   blas_threads   in place of one
           memory         each call requests the memory that its input will take
           largest_first  large inputs get a higher `priority` on Dask, and are sent first on Ray
"""

from typing import Any

Settings = dict[str, Any]


def _ray(*counts: int, **others: Any) -> list[Settings]:
    return [{"num_cpus": count, **others} for count in counts]


def _actors(*counts: int, **others: Any) -> list[Settings]:
    return [{"actor_threads": count, **others} for count in counts]


def _dask(*shapes: tuple[int, int], **others: Any) -> list[Settings]:
    return [{"workers": workers, "threads": threads, **others} for workers, threads in shapes]


# Dask's defaults return freed memory to the kernel at once, and pause a worker at 80% of its share.
UNGUARDED = {"trim_bytes": 2**28, "memory_limit": 0}
SORTED = {"largest_first": True}

TRIED: dict[str, dict[str, list[Settings]]] = {
    "crawl": {
        "Ray": [*_actors(12, 8, 32), *_ray(8, 16)],
        "Dask": [
            *_dask((4, 8), (4, 16), (8, 4), **UNGUARDED),
            *_dask((2, 8), (2, 16), (2, 48), (4, 8)),
        ],
    },
    "archive": {
        "Ray": [*_ray(4, 8), *_ray(3, 4, 8, **SORTED), *_actors(8)],
        "Dask": [
            *_dask((1, 4), (1, 8), (2, 16)),
            *_dask((1, 4), (1, 8), **SORTED),
            *_dask((1, 4), (1, 6), **UNGUARDED),
            *_dask((1, 3), **UNGUARDED, **SORTED),
        ],
    },
    "fit": {
        "Ray": [*_ray(2, 3, 4, **SORTED), *_ray(4), *_ray(1, blas_threads=2)],
        "Dask": [
            *_dask((1, 3), (1, 2), **UNGUARDED, **SORTED),
            *_dask((1, 2), (1, 4), **SORTED),
            *_dask((1, 4)),
            *_dask((1, 1), blas_threads=2),
        ],
    },
    "aggregate": {
        "Ray": [
            *_ray(6, memory=True),
            *_ray(8, memory=True, **SORTED),
            *_ray(4, 8),
            *_ray(4, 8, **SORTED),
            *_actors(8),
        ],
        "Dask": [
            *_dask((1, 8), (1, 6), (1, 16), **UNGUARDED),
            *_dask((1, 16), memory=True, **UNGUARDED, **SORTED),
            *_dask((1, 16), memory=True, **SORTED),
            *_dask((1, 8), **SORTED),
            *_dask((1, 4), (1, 8)),
        ],
    },
    "ingest": {
        "Ray": [
            *_actors(12, on_actors=["download"], **SORTED),
            *_ray(8, 16),
            *_ray(8, **SORTED),
            *_actors(8, 32),
        ],
        "Dask": [
            *_dask((1, 8), **UNGUARDED),
            *_dask((1, 8), (2, 4), **UNGUARDED, **SORTED),
            *_dask((1, 8), (2, 8), (2, 16)),
            *_dask((1, 8), (2, 8), **SORTED),
        ],
    },
}
