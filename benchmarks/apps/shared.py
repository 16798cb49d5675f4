"""A short task, one that only takes bytes, and eight kinds of batch work that never end."""

import os

import roost


@roost.function
def task(loops, payload=b""):
    sum(range(loops))
    return len(payload)


@roost.function
def bulk(payload):
    return len(payload)


def spin(pid_file):
    with open(pid_file, "a") as file:
        print(os.getpid(), file=file)
    while True:
        sum(range(100_000))


# One function's calls would be held to two a core.
for number in range(8):
    roost.function(name=f"batch{number}")(spin)
