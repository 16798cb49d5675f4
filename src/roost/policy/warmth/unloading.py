"""Which workers and zygotes stay as a minute begins."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

from roost.policy.nodes.state import NodeState, WorkerState

# Whatever its caller needs in order to end a worker.
Handle = TypeVar("Handle")


def rank_workers(
    workers: Sequence[tuple[Handle, WorkerState]],
    wanted: int,
    chance: float | None,
    used_before_s: float = math.inf,
) -> list[tuple[Handle, WorkerState]]:
    """Give each idle worker of one function its chance of use, and return those beyond `wanted`.

    One that got a call at `used_before_s` or later is left alone.
    """
    ranked = sorted(workers, key=lambda w: (not w[1].stays, not w[1].calls, -w[1].since_s))
    surplus = []
    for rank, (handle, worker) in enumerate(ranked):
        if not worker.calls and worker.since_s < used_before_s:
            # A second worker is needed less often than the first.
            worker.chance = None if chance is None else chance / (rank + 1)
            if rank >= wanted and not worker.stays:
                surplus.append((handle, worker))
    return surplus


def keep_zygotes(
    nodes: Sequence[NodeState], savings_s: Mapping[str, float]
) -> Iterator[tuple[NodeState, list[str], list[str]]]:
    """Each node, the wanted images that stay on it, and those that have no reason to.

    `savings_s` has the wanted images, and each node is told it for its evictions. An image stays
    beside its workers, or if it has none, on one node.
    """
    placed = {image for node in nodes for image in _in_use(node)}
    for node in nodes:
        here, images = _in_use(node), [*node.loaded, *node.loading]
        wanted = [] if node.draining else [image for image in images if image in savings_s]
        kept = [image for image in wanted if image in here or image not in placed]
        placed.update(kept)
        node.zygote_savings_s = {image: savings_s.get(image, 0.0) for image in images}
        yield node, kept, [image for image in images if image not in here and image not in kept]


def _in_use(node: NodeState) -> set[str]:
    return {each.request.kind.image or each.request.kind.version for each in node.workers.values()}
