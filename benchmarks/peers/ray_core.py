"""Ray's tasks, and on request one tuned replica of Ray Serve."""

import time
from functools import partial

import ray
from ray_local import start_ray
from turns import median_ms, per_s, serve_turns

# The first replica's own, so that requests pass no proxy.
REPLICA_PORT = 30000


@ray.remote
def echo(message):
    return message


@ray.remote
def empty(_):
    pass


def start_serve(_):
    from ray import serve

    @serve.deployment(max_ongoing_requests=1000, logging_config={"enable_access_log": False})
    class Echo:
        async def __call__(self, request):
            return await request.json()

    serve.run(Echo.bind(), route_prefix="/echo")
    return REPLICA_PORT


def start_serve_fastapi(_):
    from fastapi_echo import make_app
    from ray import serve

    @serve.deployment(max_ongoing_requests=1000, logging_config={"enable_access_log": False})
    @serve.ingress(make_app)
    class Echo:
        pass

    serve.run(Echo.bind())
    return REPLICA_PORT


began_s = time.perf_counter()
start_ray()
init_s = time.perf_counter() - began_s
serve_turns(
    init=lambda _: init_s,
    round_trip=partial(median_ms, lambda: ray.get(echo.remote("hello"))),
    empty=partial(per_s, lambda inputs: len(ray.get([empty.remote(n) for n in inputs]))),
    serve=start_serve,
    serve_fastapi=start_serve_fastapi,
)
ray.shutdown()
