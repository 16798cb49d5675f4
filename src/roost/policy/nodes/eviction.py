"""What a node evicts when it is short of room: whatever saves the least time for its size."""

import heapq
from collections import Counter
from typing import NamedTuple

from roost.model.limits import MB
from roost.policy.nodes.request import Request, WorkerKind
from roost.policy.nodes.state import NodeState, WorkerState


class Freed(NamedTuple):
    workers: tuple[WorkerState, ...]
    images: tuple[str, ...]
    memory_bytes: int


def worth(node: NodeState, worker: WorkerState, now_s: float) -> float:
    """What an idle worker is worth keeping: chance of use × start time / size."""
    return saving_s(node, worker, now_s) / max(MB, worker.memory_bytes)


def saving_s(node: NodeState, worker: WorkerState, now_s: float) -> float:
    """The time that an idle worker is expected to save: chance of use × start time."""
    chance, request = worker.chance, worker.request
    if chance is None:
        chance = 60 / (60 + max(0.0, now_s - worker.since_s))
    start_s = request.fork_s if node.has_loaded(request.kind) else request.cold_s
    return chance * start_s


def free_up(
    node: NodeState,
    request: Request,
    warm: WorkerState | None,
    short_bytes: int,
    short_workers: int,
    now_s: float,
) -> Freed:
    """Choose idle workers and unused zygotes to evict, until enough is free or none is left."""
    users = Counter(_image(node, worker.request.kind) for worker in node.workers.values())
    users[_image(node, request.kind)] += 1
    positions = {image: position for position, image in enumerate(node.loaded, 1)}

    def zygote(image: str) -> tuple[bool, float, int, WorkerState | str]:
        value = node.zygote_savings_s.get(image, request.cold_s) / max(MB, node.loaded[image])
        return False, value, -positions[image], image

    # Workers kept for `min_warm` go last, and never for a worker that no call needs yet.
    line: list[tuple[bool, float, int, WorkerState | str]] = [
        (worker.for_min_warm, worth(node, worker, now_s), order, worker)
        for order, worker in enumerate(node.idle.values())
        if worker is not warm
        and not (worker.holds_components or (worker.for_min_warm and request.is_prewarm))
    ]
    line += [zygote(image) for image in node.loaded if not users[image]]
    heapq.heapify(line)
    workers: list[WorkerState] = []
    images = []
    freed_bytes = 0
    while line and (freed_bytes < short_bytes or len(workers) < short_workers):
        victim = heapq.heappop(line)[-1]
        if isinstance(victim, WorkerState):
            workers.append(victim)
            freed_bytes += victim.memory_bytes
            users[image := _image(node, victim.request.kind)] -= 1
            if not users[image] and image in node.loaded:
                heapq.heappush(line, zygote(image))
        elif freed_bytes < short_bytes and node.loaded[victim]:
            images.append(victim)
            freed_bytes += node.loaded[victim]
    return Freed(tuple(workers), tuple(images), freed_bytes)


def _image(node: NodeState, kind: WorkerKind) -> str:
    image = kind.image or kind.version
    # A setup that cannot be forked from leaves its workers on the zygote of the bare import.
    return image if image in node.loaded else ":".join(image.split(":")[:2]).rstrip(":")
