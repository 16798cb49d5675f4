"""The compute controller: gives this node's workers the CPU weights that their claims call for.

It goes by what the node itself sees. While all claims are alike it changes nothing.
"""

import time
from collections.abc import Collection
from functools import cached_property
from itertools import islice

from roost.host.steering import least_nice
from roost.invoker.context import NodeContext
from roost.invoker.workers.worker import Worker
from roost.model.nodes import NodeReport
from roost.model.shares import BEST_EFFORT, Claim
from roost.policy.nodes.state import MIN_AVAILABLE_FRACTION
from roost.policy.shares.cpu import CpuShares, Demand, demand_of

# A worker counts for this long after a call, so that weights stand between two jobs.
LINGER_S = 2.0
# And one worker with an SLO for this long. Otherwise the next job's way through the server, which
# comes before its claim, would be as slow as any batch worker.
SLO_LINGER_S = 60.0
# One that wants less takes no part of its tenant's weight.
ASLEEP_BELOW_CORES = 0.05
# Smaller changes are not worth a system call, or one that cannot be undone.
LEAST_CHANGE = 1.05


class ComputeController:
    def __init__(self, node: NodeContext, workers: Collection[Worker]) -> None:
        """`workers` is a live view."""
        self._node = node
        self._workers = workers
        self._shares = CpuShares()
        self._capacity_cores = node.info.cores
        self._demands: dict[int, Demand] = {}
        self._asleep: set[int] = set()
        self._updated_s = time.monotonic()
        self._is_needed = False

    def claim(self, worker: Worker, claim: Claim) -> None:
        """Apply the claim of the calls that a worker has just been given."""
        if claim != worker.claim:
            worker.claim = claim
            worker.sandbox.shape(claim)
            self._is_needed |= self._node.shares_cpu
            if self._is_needed and claim.min_cores:
                # All workers then join their cgroups, which would take too long once it matters.
                worker.sandbox.weigh(worker.cpu_weight or 1.0)
        if self._is_needed and self._demands.get(worker.id) != self._demand(worker):
            self._update()

    def observe(self, report: NodeReport) -> None:
        if not self._is_needed:
            return
        cores = self._node.info.cores
        others_cores = (report.overhead_cores or 0.0) + (report.foreign_cores or 0.0)
        self._capacity_cores = max(cores - others_cores, cores * MIN_AVAILABLE_FRACTION)
        for seen in report.workers:
            if seen.rates is not None and seen.rates.cpu_cores is not None:
                wanted_cores = seen.rates.cpu_cores + (seen.rates.cpu_wait_cores or 0.0)
                is_asleep = wanted_cores < ASLEEP_BELOW_CORES and seen.running_s is not None
                (self._asleep.add if is_asleep else self._asleep.discard)(seen.worker)
        self._asleep &= {worker.id for worker in self._workers}
        self._update()
        self._is_needed = any(w.claim != BEST_EFFORT or w.cpu_weight for w in self._workers)

    def _demand(self, worker: Worker) -> Demand:
        cores = min(worker.spec.function.cpu_cores, self._node.info.cores)
        return demand_of(worker.claim, cores)

    def _update(self) -> None:
        now_s = time.monotonic()
        active = [w for w in self._workers if not w.is_idle or now_s - w.used_at_s < LINGER_S]
        if not any(worker.claim.is_reserved for worker in active):
            resting = (w for w in self._workers if now_s - w.used_at_s < SLO_LINGER_S)
            active += islice((worker for worker in resting if worker.claim.is_reserved), 1)
        self._demands = {worker.id: self._demand(worker) for worker in active}
        awake = [
            demand
            for worker_id, demand in self._demands.items()
            if demand.claim.min_cores or worker_id not in self._asleep
        ]
        weights: dict[Demand, float] = {}
        if len({demand.claim for demand in awake}) > 1:
            self._shares.update(awake, self._capacity_cores, now_s - self._updated_s)
            weights = self._shares.weights()
        self._updated_s = now_s
        # A sleeper that wakes must not outweigh those like it.
        usual = max((w for d, w in weights.items() if not d.claim.min_cores), default=1.0)
        wanted = {worker: weights.get(self._demands[worker.id], usual) for worker in active}
        if weights and not self._can_raise:
            wanted = _only_lower(wanted)
        elif any(w.cpu_weight for w in active) and not self._can_raise:
            wanted = _level_alike(active)
        for worker, weight in wanted.items():
            self._weigh(worker, weight)
        if not weights:
            self._restore_idle(active)

    def _weigh(self, worker: Worker, weight: float) -> None:
        if not 1 / LEAST_CHANGE < weight / (worker.cpu_weight or 1.0) < LEAST_CHANGE:
            worker.cpu_weight = None if weight * LEAST_CHANGE > 1 else weight
            worker.sandbox.weigh(worker.cpu_weight or 1.0)

    def _restore_idle(self, active: list[Worker]) -> None:
        for worker in set(self._workers).difference(active):
            if worker.cpu_weight and self._can_raise:
                self._weigh(worker, 1.0)
            elif worker.cpu_weight and not (
                worker.ending or worker.is_lent or worker.holds_components
            ):
                # Only a new worker can have the full weight again.
                worker.stop()

    @cached_property
    def _can_raise(self) -> bool:
        node = self._node
        return node.info.sandbox == "docker" or not node.cgroups.lacks("cpu") or least_nice() <= 0


def _level_alike(workers: list[Worker]) -> dict[Worker, float]:
    """Bring workers down to the lowest of their own claim.

    Not to another's: a starved worker can look asleep, and a lowered weight never comes back.
    """
    levels: dict[Claim, float] = {}
    for worker in workers:
        levels[worker.claim] = min(levels.get(worker.claim, 1.0), worker.cpu_weight or 1.0)
    return {worker: levels[worker.claim] for worker in workers if not worker.claim.min_cores}


def _only_lower(wanted: dict[Worker, float]) -> dict[Worker, float]:
    """Workers with a minimum keep their weight. The others' proportions hold at a lower level."""
    yielding = {worker: weight for worker, weight in wanted.items() if not worker.claim.min_cores}
    level = min(
        (min(1.0, (w.cpu_weight or 1.0) / weight) for w, weight in yielding.items()), default=1.0
    )
    return {w: min(w.cpu_weight or 1.0, weight * level) for w, weight in yielding.items()}
