"""One container, from its creation to its removal. `wire.workers.container` has its protocol."""

import asyncio
import json
import os
import socket
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from roost.bus.supervision import report
from roost.host.docker.engine import EngineError
from roost.host.files import file_in_memory
from roost.invoker.docker.actions.network import way_back
from roost.invoker.docker.context import DockerContext, UnusableImage
from roost.invoker.docker.files import listen, make_folder, remove_tree
from roost.invoker.relay import ApiRelay, Relay
from roost.model.calls import Stream
from roost.model.errors import LoadFailed
from roost.model.limits import KB
from roost.model.settings.options import Mount
from roost.wire.workers import container
from roost.worker.measuring.counters import FILES, Counters

T = TypeVar("T")

KEPT_OUTPUT_BYTES = 8 * KB
# Python starts in a fraction of a second, also on a busy node.
CONNECT_S = 60.0
# The first process is quicker at killing than the engine, which is asked if that takes longer.
KILL_S = 1.0


class ContainerSpec(NamedTuple):
    image: str
    image_id: str
    mounts: Sequence[Mount]
    labels: dict[str, str]
    memory_mb: int | None = None
    is_action: bool = False
    gpus: tuple[str, ...] = ()


class Container:
    """One container. Leaving its `async with` block removes it with all its files."""

    # From its creation on: the task that reads its output, and ends with that.
    reading: asyncio.Task[None]

    def __init__(self, docker: DockerContext) -> None:
        self.id = ""
        # Known only of an action's.
        self.address = self.gateway = ""
        # The last of what it wrote, other than to a worker's own pipes.
        self.output = b""
        self.counters = Counters({})
        self.docker = docker
        self._loop = docker.node.loop
        self._folder = docker.new_folder()
        self.link, self.spool = self._folder / "link", self._folder / "spool"
        self._stack = AsyncExitStack()
        self._control: socket.socket | None = None
        # Set once it has been asked to end.
        self.killed = asyncio.Event()
        self._api: ApiRelay | None = None

    async def __aenter__(self) -> "Container":
        return self

    async def __aexit__(self, *_: object) -> None:
        self.counters.close()
        await self._stack.aclose()
        if self.id:
            await self.docker.remove(self.id)
        await asyncio.to_thread(remove_tree, self._folder)

    def prepare(self) -> None:
        """Make the container's folders, if they are not there yet."""
        if not self.link.exists():
            make_folder(self.link)
            make_folder(self.spool, writable=True)

    async def start(
        self, launch: ContainerSpec, job: Callable[[], tuple[Mapping[str, object], list[int]]]
    ) -> None:
        """Start the container and its job. `job` gives the job's settings and descriptors."""
        self.prepare()
        listener = listen(self.link / container.CONTROL, socket.SOCK_SEQPACKET)
        self._stack.enter_context(listener)
        relayed = listen(self.link / container.RELAY, socket.SOCK_STREAM)
        self._stack.callback(Relay(relayed, self.docker.node.controllers).close)
        async with self.docker.starts:
            self._check_wanted()
            await self._create(launch)
            connected = await self._until_readable(listener, CONNECT_S)
        if not connected:
            await self._refuse(launch.image)
        self._control = control = self._stack.enter_context(listener.accept()[0])
        listener.close()
        control.setblocking(False)
        self._check_wanted()
        settings, given = job()
        cgroup = "/sys/fs/cgroup" if self.docker.has_cgroups else None
        _send_job(control, {**settings, "own_cgroup": cgroup}, given)
        if not await self._until_readable(control, CONNECT_S):
            await self._refuse(launch.image)
        message, fds, _, _ = socket.recv_fds(control, KB, len(FILES))
        names = message[1:].decode(errors="replace").split()
        self.counters = Counters(dict(zip(names, fds, strict=False)))
        for fd in set(fds) - set(self.counters.fds.values()):
            os.close(fd)
        if not message.startswith(container.STARTED):
            await self._refuse(launch.image)

    async def wait(self) -> int | None:
        """The job's exit code, negative for a signal. None if the engine lost the container."""
        assert self._control is not None
        killing = self._task(self._kill_by_force())
        with suppress(OSError, ValueError):
            if await self._until_readable(self._control, None):
                return int(self._control.recv(32).removeprefix(container.EXITED))
        await asyncio.wait([self._exit], timeout=KILL_S)
        killing.cancel()
        return self._exit.result() if self._exit.done() else None

    async def last_words(self) -> str:
        """Kill the container, and return the end of its output."""
        self.kill()
        await asyncio.wait([self.reading], timeout=2 * KILL_S)
        return self.output.decode(errors="replace").strip()

    def stop_reading(self) -> None:
        self.reading.cancel()

    def tell(self, message: bytes) -> None:
        """Send a message to the container's first process, unless that has gone."""
        if self._control is not None:
            with suppress(OSError):
                self._control.send(message)

    def kill(self) -> None:
        self.killed.set()
        if self._control is not None:
            with suppress(OSError):
                self._control.shutdown(socket.SHUT_WR)

    async def _create(self, launch: ContainerSpec) -> None:
        docker, engine = self.docker, self.docker.engine
        own = [Mount(str(self.link), container.LINK), Mount(str(self.spool), container.SPOOL, True)]
        config = docker.config(
            launch.image_id, [*own, *launch.mounts], launch.memory_mb, launch.labels
        )
        if launch.gpus:
            # What `docker run --gpus device=…` sends.
            request = {"DeviceIDs": list(launch.gpus), "Capabilities": [["gpu"]]}
            config["HostConfig"]["DeviceRequests"] = [request]
        await self._connect(config, is_action=launch.is_action)
        await self._create_attached(config)
        self._exit = self._task(self._wait_for_engine())
        try:
            await engine.start(self.id)
        except EngineError as error:
            if "python3" not in str(error):
                raise
            raise UnusableImage(
                f"the image {launch.image} has no python3 on its PATH that an ordinary user can "
                "run; Roost needs Python 3.11 or later there"
            ) from None
        if launch.is_action:
            await self._locate()

    async def _connect(self, config: dict[str, Any], *, is_action: bool) -> None:
        network = await self.docker.network()
        config["HostConfig"]["NetworkMode"] = network.id
        if is_action:
            url, self._api = way_back(network.gateway, self.docker.node.controllers)
            if self._api is not None:
                self._stack.callback(self._api.close)
            config["Env"] = [f"__OW_API_HOST={url}"]

    async def _locate(self) -> int:
        """Learn its addresses. Returns its first process, or 0 if it has stopped already."""
        if (details := await self.docker.engine.container(self.id)) is None:
            return 0
        for each in (details["NetworkSettings"]["Networks"] or {}).values():
            self.address, self.gateway = each["IPAddress"], each["Gateway"]
        if self._api is not None:
            self._api.peer = self.address
        return int(details["State"]["Pid"])

    async def _create_attached(self, config: dict[str, object]) -> None:
        # By its name it can be removed even if the engine's answer never comes.
        self.id = f"roost-{self._folder.name}"
        self.id = await self.docker.engine.create(config, self.id)
        attached: asyncio.Future[None] = self._loop.create_future()
        self.reading = self._task(self._read_output(attached))
        await attached

    def _take_output(self, stream: Stream, data: bytes) -> None:
        self.output = (self.output + data)[-KEPT_OUTPUT_BYTES:]

    async def _read_output(self, attached: asyncio.Future[None]) -> None:
        try:
            async with self.docker.engine.attached(self.id) as output:
                attached.set_result(None)
                async for stream, data in output:
                    self._take_output(stream, data)
        except Exception as error:
            if not attached.done():
                attached.set_exception(error)
            elif not isinstance(error, EngineError):
                report("invoker", error)

    async def _wait_for_engine(self) -> int | None:
        try:
            return await self.docker.engine.wait(self.id, "removed")
        except EngineError as error:
            if error.status is None:
                # Containers can outlast a restart of their engine.
                await self.killed.wait()
                await asyncio.sleep(KILL_S)
            return None

    async def _kill_by_force(self) -> None:
        await self.killed.wait()
        await asyncio.sleep(KILL_S)
        await self.docker.remove(self.id)

    async def _until_readable(self, link: socket.socket, timeout_s: float | None) -> bool:
        """Wait for data. False if the container ends first, or is killed before its job begins."""
        readable = asyncio.Event()
        self._loop.add_reader(link.fileno(), readable.set)
        events = [readable] if timeout_s is None else [readable, self.killed]
        waits = [self._loop.create_task(event.wait()) for event in events]
        try:
            await asyncio.wait(
                [*waits, self._exit], timeout=timeout_s, return_when=asyncio.FIRST_COMPLETED
            )
        finally:
            self._loop.remove_reader(link.fileno())
            for each in waits:
                each.cancel()
        return readable.is_set()

    def _check_wanted(self) -> None:
        if self.killed.is_set():
            raise LoadFailed("its container was stopped while it started")

    async def _refuse(self, image: str) -> None:
        self._check_wanted()
        said = await self.last_words() or "its Python did not answer"
        raise UnusableImage(f"the image {image} cannot run Roost: {said}")

    def _task(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = self._loop.create_task(work)
        self._stack.callback(task.cancel)
        return task


def app_mounts(root: Path, environment: Path | None) -> list[Mount]:
    packages = [Mount(str(environment), container.ENVIRONMENT)] if environment else []
    return [Mount(str(root), container.APP), *packages]


def _send_job(control: socket.socket, settings: object, fds: list[int]) -> None:
    with file_in_memory("roost-job", json.dumps(settings).encode()) as fd:
        socket.send_fds(control, [b"."], [fd, *fds])
