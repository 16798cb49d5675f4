"""The working directories of deployed apps' containers, which last until `undeploy`.

All containers of an app on a node share one. The app's own files are links in it to where every
container has its own version, so each reads its own. A container can change anything in that
directory, so the node touches only its top entries, and follows none of them.
"""

import asyncio
import os
import threading
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path, PurePosixPath

from roost.invoker.apps.workdirs import AppName
from roost.invoker.context import NodeContext
from roost.invoker.docker.files import remove_tree
from roost.model.apps import Code
from roost.wire.workers.container import APP


class SharedWorkdirs:
    def __init__(self, node: NodeContext) -> None:
        self._node = node
        self._top = node.files / "containers"
        # For each loaded version: its app, and the targets of the links that it needs, by name.
        self._loaded: dict[str, tuple[AppName, dict[str, str]]] = {}
        # Those of undeployed apps, with the versions that may still have calls running there.
        self._discarded: dict[Path, set[str]] = {}
        self._lock = threading.Lock()

    async def provide(self, namespace: str, code: Code, root: Path) -> Path:
        """The directory to mount, with the version's own files in place."""
        app, names = (namespace, code.app), await asyncio.to_thread(os.listdir, root / code.folder)
        links = {name: str(PurePosixPath(APP, code.folder, name)) for name in names}
        self._loaded.pop(code.version, None)
        self._loaded[code.version] = (app, links)
        await asyncio.to_thread(self._arrange, app)
        return self._top.joinpath(*app, "work")

    def forget(self, version: str) -> None:
        if (loaded := self._loaded.pop(version, None)) is not None:
            self._node.start_task(asyncio.to_thread(self._arrange, loaded[0]))
        self._delete_discarded(version)

    def keep_only(self, deployed: Collection[AppName]) -> None:
        for place in list(self._top.glob("*/*")):
            if (app := (place.parent.name, place.name)) not in deployed:
                versions = {version for version, each in self._loaded.items() if each[0] == app}
                for version in versions:
                    del self._loaded[version]
                discarded = self._node.scratch / f"undeployed-{time.monotonic_ns():x}"
                self._discarded[place.rename(discarded)] = versions
        self._delete_discarded("")

    def _delete_discarded(self, gone_version: str) -> None:
        for place, versions in list(self._discarded.items()):
            versions.discard(gone_version)
            if not versions:
                del self._discarded[place]
                self._node.start_task(asyncio.to_thread(remove_tree, place))

    def _arrange(self, app: AppName) -> None:
        """Link what the loaded versions own. A written file of such a name waits aside."""
        with self._lock:
            owned = [links for each, links in list(self._loaded.values()) if each == app]
            if not owned:
                return
            wanted = {name: target for links in owned for name, target in links.items()}
            work, aside = (self._top.joinpath(*app, name) for name in ("work", "aside"))
            self._node.files.mkdir(0o700, parents=True, exist_ok=True)
            work.mkdir(parents=True, exist_ok=True)
            work.chmod(0o777)
            aside.mkdir(exist_ok=True)
            for entry in list(os.scandir(work)):
                with suppress(FileNotFoundError):
                    target = os.readlink(entry) if entry.is_symlink() else ""
                    if target.startswith(f"{APP}/"):
                        if target != wanted.get(entry.name):
                            os.unlink(entry)
                    elif entry.name in wanted:
                        _set_aside(Path(entry), aside)
            for name, target in wanted.items():
                with suppress(FileExistsError):
                    (work / name).symlink_to(target)
            for name in os.listdir(aside):
                if not os.path.lexists(work / name):
                    (aside / name).rename(work / name)


def _set_aside(path: Path, aside: Path) -> None:
    try:
        path.replace(aside / path.name)
    except FileNotFoundError:
        raise
    except OSError:
        # A directory of that name waits there already.
        path.rename(aside / f"{path.name[:200]}.{time.time_ns():x}")
