"""Teaches a warmth policy the minutes before a workload."""

from collections.abc import Callable

import numpy as np

from roost.model.calls import DEFAULT_NAMESPACE
from roost.policy.warmth.choice import Choice
from roost.policy.warmth.plan import Planner
from roost.sim.cluster.workload import Workload


def teach(
    choice: Choice, workload: Workload, on_hour: Callable[[], None] = lambda: None
) -> Planner:
    """Train the warmth policy on the minutes before the workload begins."""
    keys = [(DEFAULT_NAMESPACE, function.full_name) for function in workload.functions]
    planner = Planner(choice, workload.first_minute - workload.history_min)
    # All at once, since each addition copies the policy's state.
    planner.follow(keys)
    if workload.history is not None:
        for minute in range(workload.history_min):
            called = np.flatnonzero(workload.history[:, minute // 8] & (128 >> minute % 8))
            # With no peaks: the bitmap does not say how many workers that took.
            planner.observe({keys[function]: 0 for function in called.tolist()})
            if minute % 60 == 0:
                on_hour()
    return planner
