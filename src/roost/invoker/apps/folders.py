"""The versions that a node has unpacked."""

import asyncio
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from roost.formats.apps.actions import unpack_action
from roost.formats.apps.archive import unpack
from roost.invoker.apps.workdirs import Workdirs
from roost.invoker.context import NodeContext
from roost.model.actions.code import ActionCode
from roost.model.apps import Code
from roost.model.errors import RoostError


class AppFolders:
    def __init__(
        self,
        node: NodeContext,
        finish: Callable[[Path], None] | None = None,
        workdirs: Workdirs | None = None,
    ) -> None:
        """`finish` is given each new folder, on another thread. `workdirs` keeps deployed apps'."""
        self._workdirs = workdirs
        self._node = node
        self._finish = finish
        self._folders: dict[str, asyncio.Future[Path]] = {}

    async def provide(self, code: Code, place: Path | None = None) -> Path:
        """The version's folder, which is made in `place` or else in the node's scratch folder."""
        if code.version not in self._folders:
            self._folders[code.version] = self._node.loop.create_task(
                self._fetch(code, place or self._node.scratch / "apps")
            )
        try:
            return await asyncio.shield(self._folders[code.version])
        except Exception:
            self._folders.pop(code.version, None)
            raise

    def forget(self, version: str) -> None:
        with suppress(KeyError, asyncio.InvalidStateError, OSError, RoostError):
            root = self._folders.pop(version).result()
            if self._workdirs is not None:
                self._node.start_task(self._workdirs.close(root))
            else:
                self._node.loop.run_in_executor(None, shutil.rmtree, root, True)

    async def _fetch(self, code: Code, place: Path) -> Path:
        with self._node.blobs.using(code.archive):
            await self._node.blobs.fetch(code.archive)
            return await asyncio.to_thread(self._unpack, code, place)

    def _unpack(self, code: Code, place: Path) -> Path:
        # Named afresh each time, since the last one may still be being deleted.
        root = place / f"{code.version}-{time.monotonic_ns():x}"
        try:
            archive = self._node.blobs.path(code.archive)
            if code.action is None:
                unpack(archive, root)
            else:
                _unpack_action(archive, code.action, root)
            if self._finish is not None:
                self._finish(root)
        except BaseException:
            shutil.rmtree(root, ignore_errors=True)
            raise
        return root


def _unpack_action(archive: Path, action: ActionCode, root: Path) -> None:
    unpack_action(archive.read_bytes(), root)
    if action.kind.startswith("nodejs") and not (root / "package.json").exists():
        # Or Node would go by whichever one it finds above Roost's home.
        (root / "package.json").write_text("{}")
