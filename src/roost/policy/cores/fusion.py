"""When a worker is fused with a function that it keeps calling, and when they are parted.

Fusing saves each call its trip through the controller, about a millisecond, and costs a worker that
nobody else can use. So it pays for calls that are both frequent and short.
"""

from dataclasses import dataclass

from roost.model.apps import FunctionSpec
from roost.policy.nodes.admission import SLOTS_PER_CORE
from roost.policy.nodes.request import WorkerKind
from roost.policy.nodes.state import NodeState

# The count of recent calls halves in this time. Steady calls make it 2.9 times their rate.
HALF_LIFE_S = 2.0
# The gap within each pair of thresholds keeps a pair from being fused and parted in turn.
FUSE_ABOVE_CALLS, PART_BELOW_CALLS = 32.0, 2.0
FUSE_BELOW_RUN_S, PART_ABOVE_RUN_S = 0.025, 0.05
# However busy a pair was, it is parted 12 s after its last call.
MAX_CALLS = 128.0
RUN_SMOOTHING = 1 / 16
MAX_GROUP_WORKERS = 16


@dataclass(slots=True)
class RecentCalls:
    """A decaying count of one worker's successful calls to one function, and their length."""

    at_s: float
    calls: float = 0.0
    run_s: float = 0.0

    def at(self, now_s: float) -> float:
        return float(self.calls * 0.5 ** ((now_s - self.at_s) / HALF_LIFE_S))

    def add(self, run_s: float, now_s: float) -> None:
        # Capped, so that one stall does not part a pair.
        run_s = min(run_s, 4 * PART_ABOVE_RUN_S)
        self.run_s += (run_s - self.run_s) * (RUN_SMOOTHING if self.calls else 1.0)
        self.calls, self.at_s = min(MAX_CALLS, self.at(now_s) + 1), now_s

    def pays(self, now_s: float) -> bool:
        return self.at(now_s) >= FUSE_ABOVE_CALLS and self.run_s <= FUSE_BELOW_RUN_S

    def has_stopped_paying(self, now_s: float) -> bool:
        return self.at(now_s) < PART_BELOW_CALLS or self.run_s > PART_ABOVE_RUN_S


def why_apart(caller: FunctionSpec, callee: FunctionSpec) -> str | None:
    """Why these two functions of one version can never be fused, or None if they can."""
    for spec in (caller, callee):
        if not spec.fuse:
            return f"{spec.name} has fuse=False"
        if spec.overlaps or spec.batch:
            return f"a worker of {spec.name} runs several calls at once"
        if spec.streams:
            return f"{spec.name} sends streams"
        if spec.keep_alive_s == 0:
            return f"{spec.name} keeps no workers"
    if caller.name == callee.name:
        return "it calls itself"
    if callee.input_at not in (None, caller.input_at):
        return f"{callee.name} is placed by its input"
    if callee.gpus:
        return f"{callee.name} has gpus=, and no GPU is set aside for one caller"
    if callee.max_workers is not None:
        return f"{callee.name} has max_workers, so none of them is set aside"
    if callee.rate_limit is not None:
        return f"{callee.name} has a rate_limit, which the controller keeps"
    return None


def has_room(node: NodeState, kind: WorkerKind) -> bool:
    """Whether the node may lend one more such worker. Fused calls bypass the CPU slots."""
    lent = sum(worker.request.kind == kind for worker in node.lent.values())
    takes_calls = not (node.draining or node.report.disk_full)
    return node.free_bytes >= 0 and takes_calls and lent < SLOTS_PER_CORE * node.info.cores
