"""Runs every combination of policies on the same calls, on all cores, and sums each up."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from roost.host.machine import allowed_cpus
from roost.policy.nodes.scoring import parse_policy
from roost.policy.warmth.choice import Choice
from roost.policy.warmth.plan import Planner
from roost.sim.cluster.engine import STARTS, Run, Simulation
from roost.sim.cluster.pretraining import teach
from roost.sim.cluster.settings import Cluster
from roost.sim.cluster.workload import Workload
from roost.sim.pool import Advance, run_jobs

GB = 2**30


class Combination(NamedTuple):
    # As it was typed, since a node policy's name leaves out its settings.
    node_policy: str
    warmth: Choice


@dataclass(frozen=True)
class Summary:
    name: str
    node_policy: str
    warmth: str
    calls: int
    refused: int
    # Of the calls that ran.
    slowdown_p50: float
    slowdown_p95: float
    slowdown_p99: float
    cold_starts: int
    forks: int
    loads: int
    evictions: int
    mean_memory_gb: float
    peak_memory_gb: float
    gb_hours: float
    idle_gb_hours: float


def summarize(combination: Combination, run: Run, workload: Workload, cluster: Cluster) -> Summary:
    ran = run.start >= 0
    slowdowns = (run.latency_s / workload.alone_s(cluster))[ran]
    p50, p95, p99 = np.percentile(slowdowns, [50, 95, 99]).tolist()
    return Summary(
        name=f"{combination.node_policy}+{combination.warmth.name}",
        node_policy=combination.node_policy,
        warmth=combination.warmth.name,
        calls=len(ran),
        refused=int((~ran).sum()),
        slowdown_p50=p50,
        slowdown_p95=p95,
        slowdown_p99=p99,
        cold_starts=int((run.start == STARTS.index("cold")).sum()),
        forks=int((run.start == STARTS.index("fork")).sum()),
        loads=run.loads,
        evictions=run.evictions,
        mean_memory_gb=run.held_byte_s / (60 * workload.minutes) / GB,
        peak_memory_gb=run.peak_bytes / GB,
        gb_hours=run.held_byte_s / 3600 / GB,
        idle_gb_hours=run.idle_byte_s / 3600 / GB,
    )


def compare(
    workload: Workload,
    cluster: Cluster,
    combinations: Sequence[Combination],
    seed: int = 0,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> list[Summary]:
    """Simulate each combination, in order. `progress` gets the minutes done and in all."""
    done_min, processes, remedy = 0, len(allowed_cpus()), "lower --max-calls"

    def advance(minutes: int) -> None:
        nonlocal done_min
        done_min += minutes
        progress(done_min, len(combinations) * workload.minutes)

    def learn(choice: Choice, advance: Advance) -> Planner:
        return teach(choice, workload, on_hour=partial(advance, 0))

    def simulate(combination: Combination, advance: Advance) -> Summary:
        policy, planner = parse_policy(combination.node_policy), planners[combination.warmth]
        run = Simulation(workload, cluster, policy, planner, seed, partial(advance, 1)).run()
        return summarize(combination, run, workload, cluster)

    advance(0)
    # Once for each warmth policy, since days of history take longer than a run.
    choices = dict.fromkeys(each.warmth for each in combinations)
    taught = run_jobs([partial(learn, choice) for choice in choices], processes, advance, remedy)
    planners = dict(zip(choices, taught, strict=True))
    return run_jobs([partial(simulate, each) for each in combinations], processes, advance, remedy)
