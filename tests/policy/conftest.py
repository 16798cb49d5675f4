from itertools import count

import pytest

from roost.model.limits import MB
from roost.model.nodes import NodeInfo
from roost.policy.nodes.request import Request, WorkerKind
from roost.policy.nodes.state import NodeState


class Make:
    """Nodes and requests, with defaults that hold nothing back."""

    def __init__(self):
        self.ids = count(1)

    def node(self, name="a", cores=1, memory_mb=4096, max_workers=256):
        cpus = tuple(range(cores))
        return NodeState(NodeInfo(name, cpus, cores, memory_mb * MB, max_workers, 200e6, 125e6))

    def request(self, function="app.f", cores=1.0, memory_mb=0, **figures):
        kind = WorkerKind("v1", function)
        return Request(kind, cores, cores, memory_bytes=memory_mb * MB, **figures)

    def running(self, node, *requests, now_s=0.0):
        """Start a worker for each request. Returns their ids."""
        ids = [next(self.ids) for _ in requests]
        for worker, request in zip(ids, requests, strict=True):
            node.occupy(worker, request, 1, now_s)
            node.started(worker)
        return ids

    def idle(self, node, *requests):
        ids = self.running(node, *requests)
        for worker in ids:
            node.release(worker)
        return ids


@pytest.fixture(scope="session")
def make():
    return Make()
