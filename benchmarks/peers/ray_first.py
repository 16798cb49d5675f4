"""The time that `ray.init` and one task take. Importing Ray does not count."""

import time

import ray
from ray_local import start_ray
from turns import serve_turns


@ray.remote
def double(x):
    return 2 * x


began_s = time.perf_counter()
start_ray()
assert ray.get(double.remote(21)) == 42
first_s = time.perf_counter() - began_s
serve_turns(first=lambda _: first_s)
ray.shutdown()
