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


def over_budget(used_bytes: int, rest_bytes: int, budget_bytes: int, is_shared: bool) -> Failure:
    """The failure of a call that outgrew its node. `is_shared` if its worker ran others too."""
    who = "with the other calls in its worker, it took" if is_shared else "took"
    fewer = "concurrency" if is_shared else "max_concurrency or max_workers"
    is_crowded = is_shared or used_bytes <= budget_bytes
    return Failure(
        "memory",
        f"{who} {used_bytes // MB:,} MB and more, on a node that has {budget_bytes // MB:,} MB, "
        f"of which other calls and apps held {rest_bytes // MB:,} MB; "
        + (f"lower its {fewer}, or " if is_crowded else "")
        + "give it smaller inputs, the memory_mb that it needs, or a node with more --memory-mb",
    )


def no_worker(error_number: int | None) -> Failure:
    return Failure("crash", f"no worker could be started: {os.strerror(error_number or 0)}")


def describe_exit(code: int) -> str:
    """Say how a process ended, from an exit code that is negative for a signal."""
    if code >= 0:
        return f"exited with status {code}"
    name = signal.Signals(-code).name if -code in set(signal.Signals) else f"signal {-code}"
    hint = ", which is also how Linux frees memory when it runs out" if -code == 9 else ""
    return f"was killed by {name}{hint}"
