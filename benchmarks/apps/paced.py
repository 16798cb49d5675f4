"""A function whose capacity is known, and one that shows how the rest of the server fares."""

import time

import roost


@roost.function(max_workers=2)
def work(value=None):
    time.sleep(0.1)
    return value


@roost.function
def echo(value=None):
    return value
