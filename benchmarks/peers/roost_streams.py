"""Roost's turns with streams: a script that calls the deployed app `web`."""

import statistics
import time
from functools import partial

from turns import median_ms, per_s, serve_turns

import roost


def first_item_ms(for_s):
    times_s, until_s = [], time.perf_counter() + for_s
    while (began_s := time.perf_counter()) < until_s:
        for _ in repeat.stream("hello"):
            times_s.append(time.perf_counter() - began_s)
    return 1000 * statistics.median(times_s)


echo, repeat = roost.Function.lookup("web.echo"), roost.Function.lookup("web.repeat")
serve_turns(
    round_trip=partial(median_ms, lambda: echo.remote("hello")),
    first_item=first_item_ms,
    items=partial(per_s, lambda inputs: sum(1 for _ in repeat.stream("hello", len(inputs)))),
)
