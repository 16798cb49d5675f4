"""The working directories of deployed apps on one node, which last until `undeploy`."""

import asyncio
import shutil
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import msgspec

from roost.invoker.apps.written import Folder, listing_file, pass_on
from roost.invoker.context import NodeContext

# A namespace, and an app's name.
AppName = tuple[str, str]

# While an app has several versions loaded, passing files on takes at most this part of the time.
PASSING_SHARE = 0.1


class _App:
    def __init__(self, unused: list[Path]) -> None:
        self.lock = asyncio.Lock()
        self.loaded: list[Folder] = []
        self.unused: list[Folder] = []
        # The folders that an earlier run of the node left, until they are read.
        self.unread = unused
        self.is_undeployed = False
        self.pass_on_at_s = 0.0


class Workdirs:
    def __init__(self, node: NodeContext) -> None:
        self._node = node
        self._top = node.files / "processes"
        self._apps: dict[AppName, _App] = {}
        self._by_root: dict[Path, _App] = {}
        for place in self._top.glob("*/*"):
            entries = set(place.iterdir())
            roots = {each for each in entries if listing_file(each) in entries}
            self._apps[place.parent.name, place.name] = _App(sorted(roots))
            # Folders in which no function ran, and links to moved ones.
            node.start_task(
                asyncio.to_thread(_delete, entries - roots - {*map(listing_file, roots)})
            )

    def place(self, app: AppName) -> Path:
        """Where the app's versions are unpacked."""
        return self._top.joinpath(*app)

    async def open(self, name: AppName, root: Path, cwd: str) -> None:
        """Give a version's folder what the app's functions have written, once it is built."""
        app = self._by_root.setdefault(root, self._apps.setdefault(name, _App([])))
        async with app.lock:
            if not (app.is_undeployed or any(folder.root == root for folder in app.loaded)):
                app.loaded.append(await asyncio.to_thread(Folder.record, root, cwd))
                await self._pass_on(app)

    async def close(self, root: Path) -> None:
        """Delete a folder that no process uses, but for what functions wrote there."""
        if (app := self._by_root.pop(root, None)) is None:
            await asyncio.to_thread(_delete, [root])
            return
        async with app.lock:
            closed = [folder for folder in app.loaded if folder.root == root]
            app.loaded = [folder for folder in app.loaded if folder.root != root]
            if app.is_undeployed or not closed:
                await asyncio.to_thread(_delete, [listing_file(root), root])
            else:
                app.unused += closed
                await self._pass_on(app)
            await asyncio.to_thread(_tidy, root.parent, is_undeployed=app.is_undeployed)

    def sweep(self) -> None:
        """Let the loaded versions of each app see what the others have written since."""
        for app in self._apps.values():
            has_work = len(app.loaded) > 1 or any(each.has_busy_database for each in app.unused)
            if has_work and not app.lock.locked() and time.monotonic() > app.pass_on_at_s:
                self._node.start_task(self._refresh(app))

    def keep_only(self, deployed: Collection[AppName]) -> None:
        for name in self._apps.keys() - deployed:
            app = self._apps.pop(name)
            app.is_undeployed = True
            self._node.start_task(self._discard(app, self.place(name)))

    async def _refresh(self, app: _App) -> None:
        async with app.lock:
            await self._pass_on(app)

    async def _discard(self, app: _App, place: Path) -> None:
        """Delete an undeployed app's files. A loaded folder stays for its last calls."""
        async with app.lock:
            unused = [*app.unread, *(folder.root for folder in app.unused)]
            listings = map(listing_file, [*unused, *(folder.root for folder in app.loaded)])
            await asyncio.to_thread(_delete, [*listings, *unused])
            await asyncio.to_thread(_tidy, place, is_undeployed=True)

    async def _pass_on(self, app: _App) -> None:
        def work() -> None:
            while app.unread:
                # One that cannot be read is left for its owner to look into.
                with suppress(OSError, msgspec.DecodeError):
                    app.unused.append(Folder.read(app.unread.pop()))
            app.unused = pass_on(app.loaded, app.unused)

        began_s = time.monotonic()
        await asyncio.to_thread(work)
        app.pass_on_at_s = began_s + (time.monotonic() - began_s) / PASSING_SHARE


def _tidy(place: Path, *, is_undeployed: bool) -> None:
    """Delete the links to folders that have gone since, and an undeployed app's empty place."""
    with suppress(OSError):
        links = [each for each in place.iterdir() if each.is_symlink()]
        _delete([link for link in links if link.readlink() in links or not link.exists()])
        if is_undeployed:
            place.rmdir()


def _delete(paths: Collection[Path]) -> None:
    for path in paths:
        if path.is_symlink() or path.is_file():
            path.unlink(missing_ok=True)
        else:
            shutil.rmtree(path, ignore_errors=True)
