"""The time until a script has its first result, from before it imports Roost."""

import time

from turns import serve_turns

began_s = time.perf_counter()
import roost  # noqa: E402


@roost.function
def double(x):
    return 2 * x


assert double.remote(21) == 42
first_s = time.perf_counter() - began_s
serve_turns(first=lambda _: first_s)
