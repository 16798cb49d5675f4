"""A node's containers: one for each worker, and a short-lived one to import each new version."""

import asyncio
import os
import time
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from roost.bus import supervision
from roost.bus.messages import Load, Loaded, WorkerSpec
from roost.bus.tasks import unless_ended
from roost.formats.apps.images import named_images
from roost.host.docker.engine import EngineError
from roost.host.docker.profiles import ContainerProfile
from roost.invoker.apps.folders import AppFolders
from roost.invoker.docker.actions.driver import ActionDriver
from roost.invoker.docker.container import Container, ContainerSpec, app_mounts
from roost.invoker.docker.context import DockerContext, UnusableImage
from roost.invoker.docker.environments import ImageEnvironments
from roost.invoker.docker.files import make_readable, take_file
from roost.invoker.docker.sandbox import ActionSandbox, ContainerSandbox
from roost.invoker.docker.workdirs import SharedWorkdirs
from roost.invoker.process.actions import ForkedAction
from roost.invoker.variables import container_defaults, gpu_variables
from roost.invoker.workers.failures import (
    IMPORT_TIMEOUT_S,
    NODE_STOPPED,
    SLOW_IMPORT,
    describe_exit,
)
from roost.invoker.workers.fork_request import fork_request
from roost.invoker.workers.link import read_failure
from roost.invoker.workers.source import WorkerSource
from roost.invoker.workers.worker import Worker
from roost.model.actions.kinds import language, runtime_image
from roost.model.apps import Code, Manifest
from roost.model.calls import DEFAULT_NAMESPACE, Failure
from roost.model.errors import Forbidden, LoadFailed, RoostError
from roost.model.limits import MB
from roost.model.settings.options import Mount, read_mount
from roost.model.settings.variables import decoded
from roost.wire.workers import container

T = TypeVar("T")

MAX_REPORT_BYTES = 16 * MB
# How many of the images that an app names are tried for its import.
MAX_IMAGES_TRIED = 4
COLLECT_EVERY_S = 3600
ENGINE_RETRY_S = 0.5
LEFTOVERS_EVERY_S = 2.0


class Containers(WorkerSource):
    def __init__(self, docker: DockerContext, default_image: str, environments: Path) -> None:
        super().__init__()
        self._docker = docker
        self._node = docker.node
        self._default_image = default_image
        self._folders = AppFolders(docker.node, make_readable)
        self._workdirs = SharedWorkdirs(docker.node)
        self._environments = ImageEnvironments(docker, environments)
        # Until their containers are gone, each with its environment.
        self._workers: dict[Worker, Path | None] = {}
        # By version.
        self._imports: dict[str, asyncio.Event] = {}
        self._variables: dict[str, dict[str, str]] = {}
        self._collected_s = -float(COLLECT_EVERY_S)
        self._cleared_s = 0.0
        # Held since the loop would not. Not among the node's tasks, for which a stop waits.
        self._awaiting_engine: asyncio.Task[None] | None = None

    def equip(self, worker: Worker) -> None:
        if _action_image(worker.spec):
            worker.transport = ActionDriver(worker)
        else:
            worker.mode = ForkedAction(worker)

    def sandbox(self, worker_id: int, spec: WorkerSpec) -> ContainerSandbox:
        kind = ActionSandbox if _action_image(spec) else ContainerSandbox
        return kind(self._docker, worker_id, spec.memory_mb)

    def provide(self, worker: Worker) -> None:
        self.retired.discard(worker.spec.code.version)
        worker.start_reason = "no container for it was idle on this node"
        self._workers[worker] = None
        self._node.start_task(self._run_worker(worker), worker.abort)

    def describe(self, load: Load) -> None:
        self._imports[load.code.version] = asyncio.Event()
        self._node.start_task(self._describe(load))

    def keep_files_of(self, apps: frozenset[tuple[str, str]]) -> None:
        self._workdirs.keep_only(apps)

    def sweep(self) -> None:
        in_use = {worker.spec.code.version for worker in self._workers} | self._imports.keys()
        for version in self.retired - in_use:
            self.retired.discard(version)
            self._folders.forget(version)
            self._workdirs.forget(version)
            self._variables.pop(version, None)
        if self._docker.has_leftovers and time.monotonic() - self._cleared_s > LEFTOVERS_EVERY_S:
            self._cleared_s = time.monotonic()
            self._node.start_task(self._docker.remove_leftovers())
        if time.monotonic() - self._collected_s > COLLECT_EVERY_S:
            self._collected_s = time.monotonic()
            used = list(filter(None, self._workers.values()))
            self._node.start_task(asyncio.to_thread(self._environments.collect, used))

    def stop(self) -> None:
        self._docker.abandon_shared_work()
        for unwanted in self._imports.values():
            unwanted.set()
        for worker in self._workers:
            worker.guarded(worker.end, NODE_STOPPED)

    # Workers.

    async def _run_worker(self, worker: Worker) -> None:
        sandbox = worker.sandbox
        assert isinstance(sandbox, ContainerSandbox)
        try:
            async with sandbox.container:
                await self._use_container(worker, sandbox)
        finally:
            del self._workers[worker]

    async def _use_container(self, worker: Worker, sandbox: ContainerSandbox) -> None:
        try:
            if isinstance(worker.transport, ActionDriver) and isinstance(sandbox, ActionSandbox):
                await self._run_action(worker, worker.transport, sandbox)
            else:
                await self._start_worker(worker, sandbox)
                await self._watch_worker(worker, sandbox)
        except (OSError, RoostError) as error:
            worker.guarded(worker.end, await self._account_for(error))
        except Exception as error:
            worker.abort(supervision.report("invoker", error))
        finally:
            worker.guarded(worker.end, Failure("crash", "the worker's container was lost"))

    async def _start_worker(self, worker: Worker, sandbox: ContainerSandbox) -> None:
        spec = worker.spec
        image = spec.function.image or self._default_image
        trusted = spec.namespace == DEFAULT_NAMESPACE
        own = [
            self._docker.rules.resolve(read_mount(m), trusted=trusted) for m in spec.function.mounts
        ]
        preparing = self._prepare(spec.code, spec.namespace, image)
        launch, self._workers[worker], _ = await _unless(sandbox.unwanted, preparing)
        launch.labels.update(_labels(spec))
        if spec.is_deployed and spec.code.action is None:
            root = await self._folders.provide(spec.code)
            workdir = await self._workdirs.provide(spec.namespace, spec.code, root)
            own.append(Mount(str(workdir), container.WORK, True))

        def job() -> tuple[dict[str, object], list[int]]:
            settings, fds = fork_request(worker)
            env = spec.env | gpu_variables(os.environ, spec.gpus, in_container=True)
            return self._job("work", spec, spec.secrets, env) | settings, fds

        launch = launch._replace(
            mounts=[*launch.mounts, *own],
            memory_mb=spec.memory_mb,
            is_action=spec.code.action is not None,
            gpus=spec.gpus,
        )
        await sandbox.container.start(launch, job)

    async def _watch_worker(self, worker: Worker, sandbox: ContainerSandbox) -> None:
        running = sandbox.container
        running.stop_reading()
        with self._measured(worker, sandbox):
            if (code := await running.wait()) is not None:
                worker.on_exit(code, running.counters.cpu_s())

    async def _run_action(
        self, worker: Worker, driver: ActionDriver, sandbox: ActionSandbox
    ) -> None:
        spec, image = worker.spec, _action_image(worker.spec)
        assert image is not None
        image_id = await _unless(sandbox.unwanted, self._docker.image_id(image, remedy=""))
        await _unless(sandbox.unwanted, driver.prepare())
        launch = ContainerSpec(image, image_id, (), _labels(spec), spec.memory_mb)
        await driver.open(sandbox.container, launch)
        with self._measured(worker, sandbox):
            await driver.run(sandbox.container, self._variables.setdefault(spec.code.version, {}))

    @contextmanager
    def _measured(self, worker: Worker, sandbox: ContainerSandbox) -> Iterator[None]:
        worker.on_forked(0)
        if not self._docker.has_cgroups:
            # The engine's stats would be those of its own cgroup.
            yield
            return
        sandbox.profile = ContainerProfile(self._docker.engine, sandbox.container.id)
        following = self._node.loop.create_task(sandbox.profile.follow())
        try:
            yield
        finally:
            following.cancel()

    async def _account_for(self, error: Exception) -> Failure:
        """Turn an error into a failure. While the engine is down, the node starts no workers."""
        if not isinstance(error, EngineError | UnusableImage) or await self._engine_answers():
            return _failure(error)
        if self.obstacle is None:
            self.obstacle = str(error)
            self._awaiting_engine = self._node.loop.create_task(self._await_engine())
        return Failure("node_lost", str(error))

    async def _await_engine(self) -> None:
        try:
            while not await self._engine_answers():
                await asyncio.sleep(ENGINE_RETRY_S)
        except Exception as error:
            # The node takes calls again, which then name the error if it is still there.
            supervision.report("invoker", error)
        self.obstacle = None

    async def _engine_answers(self) -> bool:
        with suppress(EngineError):
            return bool(await self._docker.engine.info())
        return False

    # Imports.

    async def _describe(self, load: Load) -> None:
        version = load.code.version
        try:
            loaded = await self._import_in_some_image(load, self._imports[version])
        except (OSError, RoostError) as error:
            loaded = Loaded(version, failure=_failure(error))
        except Exception as error:
            loaded = Loaded(version, failure=supervision.report("invoker", error))
        finally:
            del self._imports[version]
        self._node.send(loaded)

    async def _import_in_some_image(self, load: Load, unwanted: asyncio.Event) -> Loaded:
        """Import the app in the first image that can, of those that its source seems to name."""
        root = await _unless(unwanted, self._folders.provide(load.code))
        named = (await asyncio.to_thread(named_images, root))[:MAX_IMAGES_TRIED]
        images = list(dict.fromkeys([*named, self._default_image]))
        here = [image for image in images if await self._docker.engine.image(image)]
        failures = []
        # Nothing is pulled for an import if an image that is here can be tried.
        for image in here or images:
            try:
                loaded = await self._import(load, image, unwanted)
            except UnusableImage as error:
                loaded = Loaded(load.code.version, failure=_failure(error))
            else:
                if loaded.failure is None or loaded.failure.type != "ModuleNotFoundError":
                    return loaded
                # The package may be in an image that has yet to be pulled.
                here += [each for each in named if here and each not in here]
            failures.append(loaded)
        return failures[0]

    async def _import(self, load: Load, image: str, unwanted: asyncio.Event) -> Loaded:
        code = load.code
        launch, _, built = await _unless(unwanted, self._prepare(code, load.namespace, image))
        job = self._job("describe", load, {}, {})
        began_s = time.monotonic()
        async with Container(self._docker) as importer:
            await importer.start(launch, lambda: (job, []))
            try:
                async with asyncio.timeout(IMPORT_TIMEOUT_S):
                    exit_code = await _unless(unwanted, importer.wait())
            except TimeoutError:
                return Loaded(code.version, failure=SLOW_IMPORT)
            report, import_s = b"", time.monotonic() - began_s
            with suppress(OSError), take_file(importer.spool / container.REPORT) as file:
                report = file.read(MAX_REPORT_BYTES)
            if report and exit_code == container.IMPORT_FAILED_CODE:
                return Loaded(code.version, failure=read_failure(report))
            if not report or exit_code != 0:
                how = "was lost" if exit_code is None else describe_exit(exit_code)
                text, said = f"the process that imports the app {how}", await importer.last_words()
                return Loaded(code.version, failure=Failure("crash", text, None, said or None))
        try:
            manifest = msgspec.json.decode(report, type=Manifest)
        except (msgspec.MsgspecError, UnicodeError) as error:
            raise LoadFailed(f"the app's description cannot be read: {error}") from None
        return Loaded(code.version, manifest, None, built, import_s)

    # Both.

    async def _prepare(
        self, code: Code, namespace: str, image: str
    ) -> tuple[ContainerSpec, Path | None, bool]:
        """Return how to launch a container, its environment, and whether that had to be built."""
        root = await self._folders.provide(code)
        image_id = await self._docker.image_id(image)
        environment, built = None, False
        if code.requirements is not None:
            environment, built = await self._environments.provide(
                code.requirements, namespace, image, image_id, root
            )
        labels = {"roost.namespace": namespace, "roost.version": code.version}
        return (
            ContainerSpec(image, image_id, app_mounts(root, environment), labels),
            environment,
            built,
        )

    def _job(
        self, job: str, asked: Load | WorkerSpec, secrets: dict[str, str], env: dict[str, bytes]
    ) -> dict[str, object]:
        given = replace(asked.variables, named=asked.variables.named | env)
        trusted = asked.namespace == DEFAULT_NAMESPACE
        return {
            **self._node.app_settings(asked.code, asked.credential, given),
            "default_variables": container_defaults(os.environ, given, trusted=trusted),
            "variables": decoded(given.named),
            "job": job,
            "root": container.APP,
            "secrets": secrets,
            "spool": container.SPOOL,
            "setup_of": None,
        }


def _action_image(spec: WorkerSpec) -> str | None:
    """The image that serves an action by itself, or None if Roost's own worker runs it."""
    if (action := spec.code.action) is None:
        return None
    is_node = language(action.kind) == "nodejs"
    return spec.function.image or (runtime_image(action.kind) if is_node else None)


def _labels(spec: WorkerSpec) -> dict[str, str]:
    return {
        "roost.namespace": spec.namespace,
        "roost.version": spec.code.version,
        "roost.function": f"{spec.code.app}.{spec.function.name}",
    }


async def _unless(unwanted: asyncio.Event, work: Coroutine[Any, Any, T]) -> T:
    """Await the work, but cancel it and raise LoadFailed as soon as the event is set."""
    await unless_ended(task := asyncio.create_task(work), unwanted.wait())
    if task.cancelled():
        raise LoadFailed("it was stopped before it was ready")
    return task.result()


def _failure(error: Exception) -> Failure:
    if isinstance(error, LoadFailed | Forbidden):
        return Failure("crash", str(error), is_from_loading=True)
    return Failure("crash", f"its container could not be started: {error}")
