"""A node's zygotes: which one a new worker comes from, and when each is unloaded."""

import asyncio
import os
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from roost.bus.messages import Load, Loaded, WorkerSpec
from roost.invoker.apps.folders import AppFolders
from roost.invoker.apps.workdirs import Workdirs
from roost.invoker.context import NodeContext
from roost.invoker.process.actions import ActionZygote, ForkedAction
from roost.invoker.process.interpreter import Interpreter, SpareInterpreter
from roost.invoker.process.node_client import install_client, lacks_client
from roost.invoker.process.sandbox import ProcessSandbox
from roost.invoker.process.zygote import Recipe, Zygote
from roost.invoker.variables import gpu_variables
from roost.invoker.workers.failures import NODE_STOPPED
from roost.invoker.workers.source import WorkerSource
from roost.invoker.workers.steering import SteeredWorkers
from roost.invoker.workers.worker import Worker
from roost.model.apps import Requirements
from roost.model.calls import Failure
from roost.model.errors import LoadFailed, RoostError

# Zygotes without workers are a cache, and may take this much of the node.
MAX_UNUSED_ZYGOTES = 64
MAX_UNUSED_MEMORY_FRACTION = 0.5
BUILDS_AT_ONCE = 4


class Zygotes(WorkerSource):
    def __init__(self, node: NodeContext, beat: Callable[[], None]) -> None:
        """`beat` sends a heartbeat."""
        super().__init__()
        self.spare = SpareInterpreter()
        self._node = node
        self._beat = beat
        self._zygotes: dict[Recipe, Zygote] = {}
        self._workdirs = Workdirs(node)
        self._folders = AppFolders(node, workdirs=self._workdirs)
        self._steered = SteeredWorkers(node)
        # The recipes after which forking turned out to be unsafe, and why.
        self._hazards: dict[Recipe, str] = {}
        self._describing: dict[Zygote, Load] = {}
        # Not the loop's own threads, which a few long builds would use up.
        self._builders = ThreadPoolExecutor(BUILDS_AT_ONCE, thread_name_prefix="roost-build")

    def __iter__(self) -> Iterator[Zygote]:
        return iter(list(self._zygotes.values()))

    def loaded_bytes(self) -> dict[str, int]:
        loaded: dict[str, int] = {}
        for zygote in self:
            if zygote.loaded and not _is_going(zygote):
                image = zygote.recipe.image
                loaded[image] = loaded.get(image, 0) + zygote.resident_bytes
        return loaded

    def own_pids(self) -> list[int]:
        return list(filter(None, [self.spare.pid, *(zygote.pid for zygote in self)]))

    def requirements_in_use(self) -> list[Requirements]:
        return [each.code.requirements for each in self if each.code.requirements]

    def equip(self, worker: Worker) -> None:
        worker.mode = ForkedAction(worker)

    def sandbox(self, worker_id: int, spec: WorkerSpec) -> ProcessSandbox:
        return ProcessSandbox(self._steered, worker_id, spec.memory_mb)

    def describe(self, load: Load) -> None:
        """Import a new version and tell the controller what is in it."""
        zygote = self._start(Recipe(load.code.version), load)
        zygote.held = load.keep_alive_s is None
        self._describing[zygote] = load

    def preload(self, spec: WorkerSpec) -> None:
        recipe, _ = self._safe_recipe(spec)
        zygote = self._zygotes.get(recipe) or self._start(recipe, spec)
        zygote.held = zygote.has_served = True

    def release(self, spared: tuple[str, ...], kept: tuple[str, ...]) -> None:
        for zygote in self:
            if zygote.loaded and zygote.code.version not in spared:
                workers = (*zygote.workers.values(), *zygote.waiting)
                zygote.held = zygote.recipe.image in kept or any(
                    each.spec.keep_alive_s is None and not each.ending for each in workers
                )
                if zygote.has_expired:
                    zygote.end()

    def unload(self, images: tuple[str, ...]) -> None:
        for zygote in self:
            if zygote.recipe.image in images and all(w.ending for w in zygote.workers.values()):
                zygote.outdated |= zygote.loaded
        self.sweep()

    def provide(self, worker: Worker) -> None:
        """Get the worker its process."""
        spec = worker.spec
        self.retired.discard(spec.code.version)
        recipe, hazard = self._safe_recipe(spec)
        zygote = self._zygotes.get(recipe) or self._start(recipe, spec)
        if not zygote.has_served:
            # From its first worker on, its functions' settings count and not its release's.
            zygote.held, zygote.stay_until_s, zygote.has_served = False, 0.0, True
        zygote.held |= spec.keep_alive_s is None
        if not recipe.preloads:
            worker.start, reason = "cold", f"it cannot be forked: {hazard}"
        elif zygote.loaded:
            worker.start, reason = "fork", "no worker for it was idle on this node"
        else:
            worker.start, reason = "cold", "its app was not loaded on this node"
        again = f"; each worker calls setup, since {hazard}" if hazard and recipe.preloads else ""
        worker.start_reason = reason + again
        zygote.fork(worker)

    def keep_files_of(self, apps: frozenset[tuple[str, str]]) -> None:
        self._workdirs.keep_only(apps)

    def outdate(self, versions: tuple[str, ...], secret: str) -> None:
        for zygote in self:
            if zygote.code.version in versions and secret in dict(zygote.recipe.secrets):
                zygote.outdated = True

    def sweep(self) -> None:
        """Unload what has been unused for too long, is no longer wanted, or is too much."""
        for zygote in self:
            zygote.guarded(zygote.check)
        unused = [zygote for zygote in self if zygote.loaded and zygote.is_unused]
        unused.sort(key=lambda zygote: -zygote.used_at_s)
        left_bytes = self._node.info.memory_bytes * MAX_UNUSED_MEMORY_FRACTION
        for rank, zygote in enumerate(unused):
            left_bytes -= zygote.resident_bytes
            if (
                zygote.outdated
                or zygote.code.version in self.retired
                or zygote.has_expired
                or (rank and (left_bytes < 0 or (rank >= MAX_UNUSED_ZYGOTES and not zygote.held)))
            ):
                zygote.end()
        for version in self.retired - {zygote.code.version for zygote in self}:
            self._forget(version)
        self._steered.sweep()
        self._workdirs.sweep()
        # Not while an import is under way, which it would slow down.
        if all(zygote.loaded for zygote in self):
            self.spare.replenish()

    def stop(self) -> None:
        self.spare.discard()
        for zygote in self:
            zygote.end(NODE_STOPPED)

    def _safe_recipe(self, spec: WorkerSpec) -> tuple[Recipe, str | None]:
        """Choose the zygote that can safely do most before it forks, and say why not more."""
        function = spec.function
        own = spec.env | gpu_variables(os.environ, spec.gpus, in_container=False)
        secrets, env = tuple(sorted(spec.secrets.items())), tuple(sorted(own.items()))
        imported = Recipe(spec.code.version, secrets, env=env)
        if hazard := spec.fork_hazard or self._hazards.get(imported):
            return imported._replace(preloads=False), hazard
        if function.setup is None:
            return imported, None
        # What an `async def` setup makes belongs to an event loop, which a fork cannot share.
        if function.setup_is_async:
            return imported, "it is `async def`"
        set_up = imported._replace(setup_of=function.name, imports=function.imports)
        hazard = self._hazards.get(set_up)
        return (imported, hazard) if hazard else (set_up, None)

    def _start(self, recipe: Recipe, asked: Load | WorkerSpec) -> Zygote:
        kind = ActionZygote if asked.code.action else Zygote
        zygote = self._zygotes[recipe] = kind(
            self._node, recipe, asked.code, asked.credential, asked.variables, self._on_change
        )
        self._node.start_task(self._launch(zygote, asked), zygote.abort)
        return zygote

    async def _launch(self, zygote: Zygote, asked: Load | WorkerSpec) -> None:
        node, code = self._node, zygote.code
        app = (asked.namespace, code.app) if asked.is_deployed and not code.action else None
        try:
            root = await self._folders.provide(code, self._workdirs.place(app) if app else None)
            is_node = code.action is not None and code.action.kind.startswith("nodejs")
            if is_node and await asyncio.to_thread(lacks_client, root):
                await node.loop.run_in_executor(self._builders, install_client, root)
            environment = None
            if code.requirements is not None and not zygote.ended:
                environment, zygote.built = await node.loop.run_in_executor(
                    self._builders, node.environments.provide, code.requirements, lambda: root
                )
            if app is not None and not zygote.ended:
                await self._workdirs.open(app, root, code.folder)
            if not zygote.ended:
                # Python and the loader read some variables only as the process starts.
                is_plain = environment is None and not zygote.variables
                python = code.interpreter.python if code.interpreter else sys.executable
                start = partial(Interpreter, environment, zygote.variables, python)
                interpreter = self.spare.take() if is_plain else start()
                zygote.launch(interpreter, root, describe=isinstance(asked, Load))
        except LoadFailed as error:
            zygote.end(Failure("crash", str(error), is_from_loading=True))
        except (OSError, RoostError) as error:
            zygote.end(Failure("crash", f"the app could not be started on its node: {error}"))

    def _forget(self, version: str) -> None:
        self.retired.discard(version)
        self._hazards = {k: why for k, why in self._hazards.items() if k.version != version}
        self._folders.forget(version)

    def _on_change(self, zygote: Zygote) -> None:
        version, failure = zygote.code.version, zygote.failure
        if zygote.loaded and not zygote.ended:
            # Until the controller has its size, it would give the same memory to others.
            self._beat()
        if (load := self._describing.pop(zygote, None)) is not None:
            zygote.stay_until_s = time.monotonic() + (load.keep_alive_s or 0.0)
            manifest = None if failure else zygote.manifest
            self._node.send(Loaded(version, manifest, failure, zygote.built, zygote.import_s))
        if not zygote.ended:
            return
        if self._zygotes.get(zygote.recipe) is zygote:
            del self._zygotes[zygote.recipe]
        if zygote.manifest is not None and zygote.manifest.fork_hazard:
            self._hazards[zygote.recipe] = zygote.manifest.fork_hazard
        while zygote.waiting:
            worker = zygote.waiting.popleft()
            if failure is None:
                worker.guarded(self.provide, worker)
            else:
                worker.guarded(worker.end, failure)


def _is_going(zygote: Zygote) -> bool:
    """Whether a zygote only waits for its workers to exit, so that its memory counts as free."""
    return zygote.outdated and all(worker.ending for worker in zygote.workers.values())
