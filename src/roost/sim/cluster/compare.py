"""Runs every combination of policies on the same calls, on all cores, and sums each up."""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from multiprocessing.sharedctypes import Synchronized
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from roost.model.errors import RoostError
from roost.policy.nodes.scoring import parse_policy
from roost.policy.warmth.choice import Choice
from roost.policy.warmth.plan import Planner
from roost.sim.cluster.engine import STARTS, Run, Simulation
from roost.sim.cluster.settings import Cluster
from roost.sim.cluster.warming import teach
from roost.sim.cluster.workload import Workload

GB = 2**30
PROGRESS_EVERY_S = 0.1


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
    """In the order asked. `progress` is told the minutes simulated, and of how many."""
    # Forked processes share the workload's arrays.
    context = multiprocessing.get_context("fork")
    done_min = context.Value("q", 0)
    processes = min(len(combinations), len(os.sched_getaffinity(0)))
    others = set(multiprocessing.active_children())
    job = _Job(workload, cluster, seed, done_min, os.getpid())
    with ProcessPoolExecutor(processes, context, _prepare, (job,)) as pool:
        try:
            # Once for each warmth policy, since days of history take longer than a run.
            choices = dict.fromkeys(each.warmth for each in combinations)
            planners = {choice: pool.submit(_teach, choice) for choice in choices}
            progress(0, len(combinations) * workload.minutes)
            futures = [
                pool.submit(_run, each, planners[each.warmth].result()) for each in combinations
            ]
            while wait(futures, PROGRESS_EVERY_S).not_done:
                progress(done_min.get_obj().value, len(combinations) * workload.minutes)
            return [future.result() for future in futures]
        except BrokenProcessPool:
            raise RoostError(
                "a simulating process was killed, perhaps for lack of memory; lower --max-calls"
            ) from None
        except BaseException:
            # Or leaving the pool would wait for their runs to end.
            for process in set(multiprocessing.active_children()) - others:
                process.kill()
            raise


class _Job(NamedTuple):
    workload: Workload
    cluster: Cluster
    seed: int
    done_min: "Synchronized[int]"
    parent_pid: int


_job: _Job


def _prepare(job: _Job) -> None:
    global _job
    _job = job
    # Ctrl-C reaches the whole process group, and is the parent's to handle.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threadpool_limits(1)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    while os.getppid() == _job.parent_pid:
        time.sleep(1)
    os._exit(1)


def _count_minute() -> None:
    with _job.done_min.get_lock():
        _job.done_min.value += 1


def _teach(choice: Choice) -> Planner:
    return teach(choice, _job.workload)


def _run(combination: Combination, planner: Planner) -> Summary:
    workload, cluster, seed, _, _ = _job
    policy = parse_policy(combination.node_policy)
    run = Simulation(workload, cluster, policy, planner, seed, _count_minute).run()
    return summarize(combination, run, workload, cluster)
