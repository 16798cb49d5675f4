"""A worker's container, as the worker sees it."""

import asyncio
import os
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from roost.host.docker.engine import EngineError
from roost.host.docker.kernel import MainProcess
from roost.host.docker.profiles import ContainerProfile, Interval
from roost.host.network.sockets import SocketTable
from roost.invoker.docker.actions.container import ActionContainer
from roost.invoker.docker.container import Container
from roost.invoker.docker.context import INTERPRETER_MB, DockerContext
from roost.invoker.docker.files import remove_file, take_file
from roost.invoker.workers.sandbox import Sandbox
from roost.invoker.workers.steering import Cpuset, Steering
from roost.model.cpusets import format_cpuset
from roost.model.errors import TooLarge, Unavailable
from roost.model.limits import MAX_VALUE_BYTES, MB, over_limit
from roost.model.shares import BEST_EFFORT, Claim
from roost.model.usage import Sample
from roost.store.blobs.files import storing
from roost.wire.workers import container, protocol
from roost.wire.workers.board import Board
from roost.wire.workers.reading import Seen
from roost.worker.linux import procfs
from roost.worker.measuring.counters import Counters

LINK_TRIES = 4


class ContainerProbe:
    def __init__(self, counters: Counters, board: Board) -> None:
        self._counters = counters
        self._board = board
        # The start of the call last looked at, and the most memory seen in it.
        self._peak = (0.0, 0)

    def sample(self, sockets: SocketTable) -> Sample | None:
        read = self._counters
        return Sample(
            time.monotonic(), read.cpu_s(), read.cpu_wait_s(), read.io_bytes(), read.net_bytes(),
            read.memory_bytes(), read.is_runnable(),
        )  # fmt: skip

    def look_at_children(self) -> None:
        """Note the container's total memory, since its processes cannot be seen apart."""
        call_id, started_s = self._board.running()
        if call_id and (used_bytes := self.private_bytes()) is not None:
            if started_s != self._peak[0] or used_bytes > self._peak[1]:
                self._peak = (started_s, used_bytes)
            self._board.set_seen(started_s, Seen(0.0, 0.0, 0.0, self._peak[1]))

    def call_start(self) -> Sample | None:
        call_id, started_s = self._board.running()
        counters = self._board.start_counters(call_id)
        return None if counters is None else Sample(started_s, *counters, None)

    def private_bytes(self) -> int | None:
        used_bytes = self._counters.memory_bytes()
        return None if used_bytes is None else max(0, used_bytes - INTERPRETER_MB * MB)

    def rough_bytes(self) -> int:
        return self.private_bytes() or 0

    def peak_bytes(self) -> int | None:
        known = (self._counters.peak_bytes(), self.private_bytes())
        return max((each for each in known if each is not None), default=None)

    def close(self) -> None:
        """Do nothing, since the container owns the descriptors."""


class ContainerSteering(Steering):
    def __init__(self, docker: DockerContext, container: Container) -> None:
        super().__init__(docker.steered)
        self._docker = docker
        self._container = container

    async def _apply(self, cpuset: Cpuset | None, weight: float | None) -> None:
        docker, running = self._docker, self._container
        if weight is not None and docker.sets_shares:
            # It may have ended meanwhile.
            with suppress(EngineError):
                await docker.weigher.weigh(running.id, weight, running.counters.cpu_weight)
        if cpuset is not None and docker.sets_cpusets:
            cpus, mems = cpuset
            with suppress(EngineError):
                await docker.engine.update(running.id, {"CpusetCpus": format_cpuset(cpus)})
                if mems != docker.steered.everywhere[1]:
                    await self._move_pages(mems)

    async def _move_pages(self, mems: Collection[int]) -> None:
        docker, key = self._docker, self._container.id
        details = await docker.engine.container(key)
        if details and (process := MainProcess.find(key, details["State"]["Pid"])):
            await docker.node.loop.run_in_executor(docker.steered.threads, process.move_pages, mems)


class ContainerSandbox(Sandbox):
    join_path: str | None = None
    # These are read of the worker's own process, without the children that are still alive.
    partial: tuple[str, ...] = ("cpu_wait_s", "io_bytes", "peak_memory_bytes")

    _container_type = Container

    def __init__(self, docker: DockerContext, worker_id: int, memory_mb: int | None) -> None:
        self.container = self._container_type(docker)
        self.profile: ContainerProfile | None = None
        self.polled_memory_mb = None if docker.limits_memory else memory_mb
        # Set when it is killed, and when its worker has ended.
        self.unwanted = asyncio.Event()
        self._blobs = docker.node.blobs
        self._worker_id = worker_id
        self._steering = ContainerSteering(docker, self.container)
        self._is_limited = memory_mb is not None
        self._shaping = docker.shaping
        self._claim = BEST_EFFORT
        self._is_running = False

    def on_forked(self, pid: int, board: Board, own_sockets: Collection[int]) -> ContainerProbe:
        self._steering.begin()
        self._is_running = not self.unwanted.is_set()
        self.shape(self._claim)
        return ContainerProbe(self.container.counters, board)

    def kill(self) -> None:
        self.unwanted.set()
        self.container.kill()

    def pause(self) -> None:
        self.container.tell(container.PAUSE)

    def resume(self) -> None:
        self.container.tell(container.RESUME)

    def shape(self, claim: Claim) -> None:
        self._claim = claim
        if self._shaping is not None and self._is_running:
            self._shaping.claim(self.container.id, claim)

    def close(self) -> None:
        self._is_running = False
        if self._shaping is not None:
            self._shaping.forget(self.container.id)
        self._steering.close()
        self.kill()

    def oom_kills(self) -> int:
        return (self.container.counters.oom_kills() or 0) if self._is_limited else 0

    def owned(self, pids: Collection[int]) -> set[int]:
        # Engines name a container's cgroup after its id.
        key = self.container.id.encode()
        return {pid for pid in pids if key and key in procfs.read(f"/proc/{pid}/cgroup")}

    def interval(self) -> Interval | None:
        return self.profile.latest if self.profile else None

    def offer_arguments(self, call: int, digests: list[str]) -> list[bytes]:
        files = [self.container.link / f"{call:x}-{digest}" for digest in digests]
        # The call then fails for want of a file, as it would in a process.
        with suppress(OSError):
            self.container.prepare()
            for digest, file in zip(digests, files, strict=True):
                remove_file(file)
                _link(self._blobs.path(digest), file)
                file.chmod(0o644)
        return [f"{container.LINK}/{file.name}".encode() for file in files]

    def withdraw_arguments(self, call: int) -> None:
        for file in self.container.link.glob(f"{call:x}-*"):
            remove_file(file)

    async def take_result(self, call: int) -> Path:
        try:
            name = protocol.spool_name(self._worker_id, call)
            with take_file(self.container.spool / name) as file:
                return await asyncio.to_thread(self._copy_out, file, name)
        except OSError as error:
            raise Unavailable(f"the result cannot be read: {error.strerror}") from None

    def discard_result(self, call: int) -> None:
        remove_file(self.container.spool / (name := protocol.spool_name(self._worker_id, call)))
        (self._blobs.incoming / name).unlink(missing_ok=True)

    def _copy_out(self, file: BinaryIO, name: str) -> Path:
        """Copy a result out of the spool. The container could still write to a moved file."""
        with storing(), (path := self._blobs.incoming / name).open("wb") as copy:
            while data := file.read(MB):
                if file.tell() > MAX_VALUE_BYTES:
                    raise TooLarge(
                        over_limit("the result takes at least", file.tell(), MAX_VALUE_BYTES)
                    )
                copy.write(data)
        return path


class ActionSandbox(ContainerSandbox):
    container: ActionContainer
    _container_type = ActionContainer
    # A process that nobody waits for takes its count with it, and a peak can fall between samples.
    partial = ("io_bytes", "peak_memory_bytes")


def _link(blob: Path, file: Path) -> None:
    """Link a blob, and try again if it is just being replaced by a copy of the same bytes."""
    for _ in range(LINK_TRIES - 1):
        with suppress(FileNotFoundError):
            os.link(blob, file)
            return
    os.link(blob, file)
