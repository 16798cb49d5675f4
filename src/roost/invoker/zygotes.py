"""A node's zygotes: which one a new worker comes from, and when each is unloaded."""

import asyncio
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from roost.bus.messages import Loaded
from roost.formats.archive import unpack
from roost.invoker.interpreter import Spare
from roost.invoker.site import Site
from roost.invoker.worker import Worker
from roost.invoker.zygote import Zygote
from roost.model.apps import Code
from roost.model.calls import Failure
from roost.model.errors import RoostError

# Zygotes without workers are a cache, and may take this much of the node.
MAX_UNUSED_ZYGOTES = 64
MAX_UNUSED_MEMORY_FRACTION = 0.5


class Zygotes:
    def __init__(self, site: Site) -> None:
        self._site = site
        # By version, and whether it imports the app before it forks.
        self._zygotes: dict[tuple[str, bool], Zygote] = {}
        self._folders: dict[str, asyncio.Future[Path]] = {}
        self._hazards: dict[str, str] = {}
        self._describing: set[Zygote] = set()
        self._retired: set[str] = set()
        self.spare = Spare()

    def __iter__(self) -> Iterator[Zygote]:
        return iter(list(self._zygotes.values()))

    def describe(self, code: Code, credential: str) -> None:
        """Import a new version and tell the controller what is in it."""
        self._describing.add(self._start(code, credential, preloads=True, describe=True))

    def provide(self, worker: Worker) -> None:
        """Get the worker its process."""
        spec = worker.spec
        version = spec.code.version
        self._retired.discard(version)
        hazard = spec.fork_hazard or self._hazards.get(version)
        zygote = self._zygotes.get((version, hazard is None))
        zygote = zygote or self._start(spec.code, spec.credential, preloads=hazard is None)
        if hazard is not None:
            worker.start, worker.start_reason = "cold", f"it cannot be forked: {hazard}"
        elif zygote.loaded:
            worker.start, worker.start_reason = "fork", "no worker for it was idle on this node"
        else:
            worker.start, worker.start_reason = "cold", "its app was not loaded on this node"
        zygote.fork(worker)

    def retire(self, version: str) -> None:
        self._retired.add(version)

    def is_retired(self, version: str) -> bool:
        return version in self._retired

    def sweep(self) -> None:
        """Unload what has been unused for too long, is retired, or is too much."""
        for zygote in self:
            zygote.check()
        unused = [zygote for zygote in self if zygote.loaded and zygote.is_unused]
        unused.sort(key=lambda zygote: -zygote.used_at_s)
        now_s = time.monotonic()
        left_bytes = self._site.info.memory_bytes * MAX_UNUSED_MEMORY_FRACTION
        for rank, zygote in enumerate(unused):
            left_bytes -= zygote.resident_bytes
            if (
                zygote.code.version in self._retired
                or now_s - zygote.used_at_s > self._site.keep_alive_s
                or (rank and (left_bytes < 0 or rank >= MAX_UNUSED_ZYGOTES))
            ):
                zygote.end()
        for version in self._retired - {zygote.code.version for zygote in self}:
            self._forget(version)
        # Not while an import is under way, which it would slow down.
        if all(zygote.loaded for zygote in self):
            self.spare.replenish()

    def stop(self) -> None:
        self.spare.discard()
        for zygote in self:
            zygote.end(Failure("node_lost", "its node was stopped"))

    def _start(
        self, code: Code, credential: str, *, preloads: bool, describe: bool = False
    ) -> Zygote:
        zygote = Zygote(self._site, code, credential, self._on_change)
        zygote.preloads = preloads
        self._zygotes[code.version, preloads] = zygote
        self._site.start_task(self._launch(zygote, describe))
        return zygote

    async def _launch(self, zygote: Zygote, describe: bool) -> None:
        interpreter = None
        try:
            # If it is a new one, it starts up while the app is unpacked.
            interpreter = self.spare.take()
            root = await asyncio.shield(self._folder(zygote.code))
            if not zygote.ended:
                launched, interpreter = interpreter, None
                zygote.launch(launched, root, describe=describe)
        except (OSError, RoostError) as error:
            self._folders.pop(zygote.code.version, None)
            zygote.end(Failure("crash", f"the app could not be started on its node: {error}"))
        finally:
            if interpreter is not None:
                interpreter.discard()

    def _folder(self, code: Code) -> asyncio.Future[Path]:
        def unpacked() -> Path:
            # Named afresh each time, since the last one may still be being deleted.
            root = self._site.scratch / "apps" / f"{code.version}-{time.monotonic_ns():x}"
            try:
                unpack(self._site.blobs.path(code.archive), root)
            except BaseException:
                shutil.rmtree(root, ignore_errors=True)
                raise
            return root

        if code.version not in self._folders:
            self._folders[code.version] = self._site.loop.run_in_executor(None, unpacked)
        return self._folders[code.version]

    def _forget(self, version: str) -> None:
        self._retired.discard(version)
        self._hazards.pop(version, None)
        with suppress(KeyError, asyncio.InvalidStateError, OSError, RoostError):
            root = self._folders.pop(version).result()
            self._site.loop.run_in_executor(None, shutil.rmtree, root, True)

    def _on_change(self, zygote: Zygote) -> None:
        version, failure = zygote.code.version, zygote.failure
        if zygote in self._describing:
            self._describing.discard(zygote)
            if failure is None:
                self._site.send(Loaded(version, zygote.manifest))
            else:
                self._site.send(Loaded(version, error=_load_error(failure)))
        if not zygote.ended:
            return
        del self._zygotes[version, zygote.preloads]
        if zygote.manifest is not None and zygote.manifest.fork_hazard:
            self._hazards[version] = zygote.manifest.fork_hazard
        while zygote.waiting:
            worker = zygote.waiting.popleft()
            if failure is None:
                self.provide(worker)
            else:
                worker.end(failure)


def _load_error(failure: Failure) -> str:
    if failure.type is not None and failure.traceback is not None:
        return failure.traceback.rstrip()
    return "\n".join(filter(None, (failure.traceback, failure.message)))
