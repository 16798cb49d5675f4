"""Ray's turns of uneven work, as tasks or on actors with threads."""

import os
from collections.abc import Sequence
from typing import Any

import ray
import uneven_work
from ray_local import start_ray
from uneven_turns import given_settings, needed_bytes, serve_workloads, size_of


@ray.remote(num_cpus=0)
class Threads:
    def call(self, name: str, item: Any) -> Any:
        return getattr(uneven_work, name)(item)


def submit(name: str, item: Any, number: int) -> ray.ObjectRef:
    if actors and name in settings.get("on_actors", [name]):
        return actors[number % len(actors)].call.remote(name, item)
    if name not in tasks:
        tasks[name] = ray.remote(getattr(uneven_work, name))
    if settings.get("memory"):
        return tasks[name].options(memory=needed_bytes(name, item)).remote(item)
    return tasks[name].remote(item)


def run(names: Sequence[str], inputs: list[Any]) -> list[Any]:
    results, places = list(inputs), list(range(len(inputs)))
    if settings.get("largest_first"):
        places.sort(key=lambda place: -size_of(inputs[place]))
    for number, place in enumerate(places):
        for name in names:
            results[place] = submit(name, results[place], number)
    return ray.get(results)


settings, tasks, cores = given_settings(), {}, len(os.sched_getaffinity(0))
if "blas_threads" in settings:
    os.environ["OMP_NUM_THREADS"] = str(settings["blas_threads"])
start_ray(settings.get("num_cpus"))
threads = settings.get("actor_threads")
actors = [Threads.options(max_concurrency=threads).remote() for _ in range(cores if threads else 0)]
ray.get([actor.call.remote("ready", 0) for actor in actors])
serve_workloads(run, settings.get("num_cpus", cores))
ray.shutdown()
