"""Ray's side of cluster.py: for each line of input, the median round trip of a task, in ms."""

import statistics
import sys
import time

import ray


@ray.remote
def echo(message):
    return message


ray.init(
    address="local", num_gpus=0, resources={"TPU": 0}, include_dashboard=False,
    _node_ip_address="127.0.0.1", log_to_driver=False,
)  # fmt: skip
print("ready", flush=True)
for line in sys.stdin:
    times_s, until_s = [], time.perf_counter() + float(line)
    while (began_s := time.perf_counter()) < until_s:
        ray.get(echo.remote("hello"))
        times_s.append(time.perf_counter() - began_s)
    print(1000 * statistics.median(times_s), flush=True)
ray.shutdown()
