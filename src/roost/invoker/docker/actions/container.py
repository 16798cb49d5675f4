"""A container that runs its image's own entry point, which is to serve HTTP."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from roost.host.docker.engine import EngineError
from roost.host.docker.kernel import MainProcess
from roost.invoker.docker.actions.counters import OutsideCounters
from roost.invoker.docker.actions.network import is_own_address
from roost.invoker.docker.actions.requests import PORT, Connection
from roost.invoker.docker.container import KILL_S, Container, ContainerSpec
from roost.invoker.docker.context import DockerContext, UnusableImage
from roost.model.calls import Stream
from roost.model.errors import LoadFailed

# It is on this machine.
CONNECT_S = 5.0


class ActionContainer(Container):
    counters: OutsideCounters

    def __init__(self, docker: DockerContext) -> None:
        super().__init__(docker)
        self.counters = OutsideCounters()
        self._process: MainProcess | None = None
        self._on_output: Callable[[Stream, bytes], None] | None = None
        self._stopped: asyncio.Task[int | None] | None = None

    async def open(self, launch: ContainerSpec, on_output: Callable[[Stream, bytes], None]) -> None:
        """Create and start the container, and return once its first process is running."""
        docker, self._on_output = self.docker, on_output
        config = docker.action_config(launch.image_id, launch.memory_mb, launch.labels)
        await self._connect(config, is_action=True)
        async with docker.starts:
            self._check_wanted()
            try:
                await self._create_attached(config)
                await docker.engine.start(self.id)
            except EngineError as error:
                if error.status is None:
                    raise
                raise UnusableImage(f"the image {launch.image} cannot start: {error}") from None
        self._stopped = self._task(self._wait_for_stop())
        self._process = MainProcess.find(self.id, await self._locate())
        self.counters = OutsideCounters(self._process)
        # Or the action's code would be sent to whichever machine has that address.
        if self.gateway and not is_own_address(self.gateway):
            raise LoadFailed(
                f"{docker.node.info.name} cannot reach its containers' ports, as actions in images "
                "need: its Docker is rootless, or has a network other than the node's"
            )

    @property
    def has_died(self) -> bool:
        """Whether the container has ended, by the kernel, which knows before the engine does."""
        return self._process is not None and not self._process.is_there()

    async def connect(self) -> Connection:
        """Open a connection to the action's server. Raises OSError."""
        if not self.address:
            raise ConnectionError("it has no address")
        async with asyncio.timeout(CONNECT_S):
            reader, writer = await asyncio.open_connection(self.address, PORT)
        # The address of one that has stopped passes to the next container.
        if self.has_died:
            writer.transport.abort()
            raise ConnectionError("it has stopped")
        return reader, writer

    async def wait(self) -> int | None:
        """Wait until the container has stopped and its output is read, and return its exit code."""
        assert self._stopped is not None
        killed = self._task(self.killed.wait())
        await asyncio.wait([self._stopped, killed], return_when=asyncio.FIRST_COMPLETED)
        if not self._stopped.done():
            await self.docker.remove(self.id)
        await asyncio.wait([self._stopped, self.reading], timeout=KILL_S)
        return self._stopped.result() if self._stopped.done() else None

    async def _wait_for_stop(self) -> int | None:
        try:
            code = await self.docker.engine.wait(self.id)
        except EngineError:
            return None
        with suppress(EngineError):
            details = await self.docker.engine.container(self.id)
            if details is not None and details["State"].get("OOMKilled"):
                self.counters.note_oom_kill()
        return code

    def _take_output(self, stream: Stream, data: bytes) -> None:
        assert self._on_output is not None
        self._on_output(stream, data)
