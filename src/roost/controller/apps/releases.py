"""Deploys and rollbacks. A version is imported and warmed first, and then one commit switches."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import NamedTuple
from weakref import WeakValueDictionary

from roost.controller.apps.catalog import Catalog
from roost.controller.apps.imports import Imports
from roost.controller.apps.origins import Origins
from roost.controller.apps.schedules import Schedules
from roost.controller.calls.delays import Delays
from roost.controller.shell import Shell
from roost.model import events
from roost.model.apps import Code, Naming, Version
from roost.model.components import HOST_FUNCTION
from roost.model.errors import InvalidInput, NotFound
from roost.model.settings.variables import Variables
from roost.policy.schedules import check_schedule
from roost.scheduler.events import WarmVersion


class Release(NamedTuple):
    version: Version
    # Whether the version's environment had to be built.
    built: bool = False
    # The functions for which no node had room to start a worker.
    not_warmed: tuple[str, ...] = ()
    # The names of the variables that the previous version was given and this one was not.
    dropped_variables: tuple[str, ...] = ()


class Releases:
    def __init__(
        self,
        shell: Shell,
        catalog: Catalog,
        imports: Imports,
        schedules: Schedules,
        origins: Origins,
        delays: Delays,
    ) -> None:
        self._delays = delays
        self._origins = origins
        self._shell = shell
        self._catalog = catalog
        self._vault = catalog.vault
        self._imports = imports
        self._schedules = schedules
        self._locks: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()

    async def start_run(
        self, namespace: str, code: Code, variables: Variables, *, embedded: bool
    ) -> Release:
        staging = self._imports.staged(namespace, code, variables, ephemeral=True)
        async with staging as (version, built):
            self._vault.check(version)
            await self._catalog.commit(version := replace(version, embedded=embedded))
        return Release(version, built)

    async def deploy(
        self,
        namespace: str,
        code: Code,
        variables: Variables | None = None,
        naming: Naming | None = None,
    ) -> Release:
        variables = variables or Variables()
        async with (
            self._alone(namespace, code.app),
            self._imports.staged(namespace, code, variables, ephemeral=False) as (version, built),
        ):
            for spec in version.functions.values():
                if spec.schedule is not None:
                    check_schedule(spec.name, spec.schedule, spec.timezone, time.time())
            if naming is not None and naming.former_names:
                self._check_not_renamed(version, naming)
            old = self._catalog.current.get((namespace, code.app))
            place = naming.place if naming else None
            version = replace(version, previous=old.id if old else None, place=place)
            had = self._catalog.variables.shared(old.id).named if old else {}
            dropped = tuple(sorted(had.keys() - variables.named.keys()))
            return Release(version, built, await self._switch_to(version, "deployed"), dropped)

    async def rollback(self, namespace: str, app: str, to: str | None) -> Release:
        async with self._alone(namespace, app):
            current = self._current(namespace, app)
            version = self._catalog.versions.get(to or current.previous or "")
            if to is None and version is None:
                raise InvalidInput(f"{app} has no earlier version to return to")
            if (
                version is None
                or version.ephemeral
                or (version.namespace, version.app) != (namespace, app)
            ):
                raise NotFound(f"{app} has no version {to!r:.40}; `roost apps {app}` lists them")
            if version.id == current.id:
                return Release(version)
            with self._catalog.revived(version):
                return Release(version, False, await self._switch_to(version, "rolled_back"))

    async def undeploy(self, namespace: str, app: str) -> tuple[Version, int]:
        """Undeploy an app. Returns its last version, and how many delayed calls were cancelled."""
        async with self._alone(namespace, app):
            version = self._current(namespace, app)
            await self._catalog.withdraw(version)
            events.info("undeployed", namespace=namespace, app=app, version=version.id)
            await self._schedules.reload()
            await self._origins.review()
            return version, await self._delays.cancel_undeployed(namespace, app)

    def _check_not_renamed(self, version: Version, naming: Naming) -> None:
        """Refuse a folder that is deployed under another name, whose schedules would fire too."""
        for old in self._catalog.current.values():
            if (
                old.namespace == version.namespace
                and old.app != version.app
                # Unrelated projects have folders of the same name, such as `src` or `backend`.
                and (
                    old.place == naming.place
                    or (old.app in naming.former_names and _files(old) & _files(version))
                )
                and _functions_and_schedules(old) & _functions_and_schedules(version)
            ):
                raise InvalidInput(
                    f"this folder is deployed as {old.app}, but its project is named "
                    f"{version.app}, and both would run. Deploy it with --name {old.app} to keep "
                    f"that name, or run `roost undeploy {old.app}` first. To have both, deploy "
                    f"it with --name {version.app}"
                )

    async def _switch_to(self, version: Version, event: str) -> tuple[str, ...]:
        self._vault.check(version)
        for spec in version.functions.values():
            if obstacle := self._catalog.obstacle(version, spec):
                raise InvalidInput(obstacle)
        old = self._catalog.current.get((version.namespace, version.app))
        await self._origins.claim(version)
        not_warmed = await self._shell.ask_and_wait(WarmVersion(version, old))
        await self._catalog.commit(version)
        events.info(event, namespace=version.namespace, app=version.app, version=version.id)
        await self._schedules.reload()
        return tuple(not_warmed)

    def _current(self, namespace: str, app: str) -> Version:
        version = self._catalog.current.get((namespace, app))
        if version is None:
            raise NotFound(f"no app {app!r:.80} is deployed; `roost apps` lists them")
        if version.code.action is not None:
            raise InvalidInput(f"{app} is an OpenWhisk action; change it with an OpenWhisk client")
        return version

    @asynccontextmanager
    async def _alone(self, namespace: str, app: str) -> AsyncIterator[None]:
        async with self._locks.setdefault((namespace, app), asyncio.Lock()):
            yield


def _functions_and_schedules(version: Version) -> set[str]:
    schedules = {spec.schedule for spec in version.functions.values() if spec.schedule}
    return {*version.functions, *schedules} - {HOST_FUNCTION}


def _files(version: Version) -> set[str]:
    return {module.rpartition(".")[2] for module in version.code.modules}
