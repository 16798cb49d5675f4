"""The failures that processes and containers have in common, so that both say the same."""

import os
import signal

from roost.model.calls import Failure
from roost.model.limits import MB, RETIRE_GRACE_S

# An import that loads a large model can take minutes; one that takes longer has hung.
IMPORT_TIMEOUT_S = 600

SLOW_IMPORT = Failure("timeout", f"importing the app took more than {IMPORT_TIMEOUT_S} s")
NODE_STOPPED = Failure("node_lost", "its node was stopped")
SLOW_RETIRING = (
    f"[roost: the worker was killed {RETIRE_GRACE_S} s after it began to retire; its teardown, an "
    "atexit handler or a thread that is not a daemon had not ended]\n"
)


def timed_out(timeout_s: float) -> Failure:
    return Failure("timeout", f"ran for more than its timeout of {timeout_s:g} s")


def over_budget(used_bytes: int, budget_bytes: int) -> Failure:
    return Failure(
        "memory",
        f"took {used_bytes // MB:,} MB and was still growing, on a node that has "
        f"{budget_bytes // MB:,} MB for all its workers and could free no more; give it smaller "
        "inputs, or the memory_mb that it needs, or start the node with a larger --memory-mb",
    )


def no_worker(error_number: int | None) -> Failure:
    return Failure("crash", f"no worker could be started: {os.strerror(error_number or 0)}")


def describe_exit(code: int) -> str:
    """`code` is negative for a signal."""
    if code >= 0:
        return f"exited with status {code}"
    name = signal.Signals(-code).name if -code in set(signal.Signals) else f"signal {-code}"
    hint = ", which is also how Linux frees memory when it runs out" if -code == 9 else ""
    return f"was killed by {name}{hint}"
