"""A zygote and a worker that live through the whole soak, so that what they leak adds up."""

import os

import roost


@roost.function(min_warm=1, max_workers=1, labels=["steady"])
def serve(value=None):
    print("served")
    return {"pids": [os.getpid(), os.getppid()], "value": value}


@roost.function(keep_alive_s=0, memory_mb=64)
def fork():
    return os.getpid()
