"""The sandbox of a worker that is a plain process."""

from collections.abc import Collection
from pathlib import Path

from roost.host.docker.profiles import Interval
from roost.host.processes import WorkerProbe
from roost.invoker.workers.sandbox import Probe, Sandbox
from roost.invoker.workers.steering import ProcessSteering, SteeredWorkers
from roost.model.limits import MB
from roost.model.shares import Claim
from roost.wire.workers import protocol
from roost.wire.workers.board import Board
from roost.worker.linux.proctree import continue_all, descendants, kill_tree, stop_tree


class ProcessSandbox(Sandbox):
    # From outside, threads and sockets that came and went between two samples cannot be seen.
    partial: tuple[str, ...] = ("cpu_wait_s", "net_bytes")
    _steering: ProcessSteering

    def __init__(self, steered: SteeredWorkers, worker_id: int, memory_mb: int | None) -> None:
        self._node = node = steered.node
        self._steered = steered
        self._worker_id = worker_id
        self._steering = ProcessSteering(steered)
        self._pid: int | None = None
        self._stopped: list[int] = []
        self._cgroup = None
        # Joining a cgroup can take longer than the fork, so a worker gets one only if it must.
        if memory_mb is not None:
            self._cgroup = node.cgroups.create(f"{worker_id:x}", memory_mb * MB, node.info.cpus)
        self.join_path = self._cgroup.join_path if self._cgroup else None
        self.polled_memory_mb = None if self._cgroup else memory_mb

    def on_forked(self, pid: int, board: Board, own_sockets: Collection[int]) -> Probe:
        self._pid = pid
        self._steering.begin_with(pid, f"{self._worker_id:x}")
        return WorkerProbe(pid, board, own_sockets)

    def kill(self) -> None:
        if self._pid is not None:
            kill_tree(self._pid)

    def pause(self) -> None:
        if self._pid is not None:
            self._stopped += stop_tree(self._pid)

    def resume(self) -> None:
        continue_all(self._stopped)
        self._stopped = []

    def shape(self, claim: Claim) -> None:
        pass

    def oom_kills(self) -> int:
        return self._cgroup.oom_kills() if self._cgroup else 0

    def owned(self, pids: Collection[int]) -> set[int]:
        return {self._pid, *descendants(self._pid)}.intersection(pids) if self._pid else set()

    def interval(self) -> Interval | None:
        return None

    def offer_arguments(self, call: int, digests: list[str]) -> list[bytes]:
        return [bytes(self._node.blobs.path(digest)) for digest in digests]

    def withdraw_arguments(self, call: int) -> None:
        pass

    async def take_result(self, call: int) -> Path:
        return self._node.spool / protocol.spool_name(self._worker_id, call)

    def discard_result(self, call: int) -> None:
        (self._node.spool / protocol.spool_name(self._worker_id, call)).unlink(missing_ok=True)

    def close(self) -> None:
        self._steering.close()
        if self._cgroup is not None:
            self._cgroup.kill()
            self._steered.spent.append(self._cgroup)
