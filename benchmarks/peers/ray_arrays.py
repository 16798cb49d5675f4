"""Ray's turns on large arrays, with `put` and object references."""

from functools import partial

import array_work
import ray
from array_turns import Readers, lookups, pipeline
from ray_local import start_ray
from turns import serve_turns

lookup = ray.remote(array_work.lookup)
make = ray.remote(array_work.make)
double = ray.remote(array_work.double)
total = ray.remote(array_work.total)
# Otherwise Ray runs only one task a core at once.
read_and_hold = ray.remote(num_cpus=0.125)(array_work.read_and_hold)


def look_up(table: ray.ObjectRef, indexes: list[int]) -> list[float]:
    return ray.get([lookup.remote(index, table) for index in indexes])


def by_references(fills: list[int], length: int) -> list[float]:
    return ray.get([total.remote(double.remote(make.remote(fill, length))) for fill in fills])


def read(array: ray.ObjectRef, gate: str, readers: range) -> list[float]:
    return ray.get([read_and_hold.remote(array, gate, reader) for reader in readers])


start_ray()
readers = Readers(ray.put, read)
serve_turns(
    lookups=partial(lookups, ray.put, look_up),
    pipeline=partial(pipeline, by_references),
    gather=readers.gather,
    release=readers.release,
)
ray.shutdown()
