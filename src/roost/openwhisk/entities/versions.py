"""An action's code, and the version of an app that runs it.

Nothing is imported to make one, since OpenWhisk stores code that does not load.
"""

import asyncio
import binascii
import os
import time
from base64 import b64decode, b64encode
from collections.abc import Iterable
from dataclasses import replace

import msgspec

from roost.controller.apps.catalog import Catalog
from roost.model import events
from roost.model.actions.code import APP_PREFIX, ActionCode, Packing
from roost.model.actions.kinds import runs_in_process, runtime_image
from roost.model.apps import Code, Requirements, Version, action_function
from roost.model.errors import InvalidInput, TooLarge
from roost.model.limits import KB, MB, over_limit
from roost.openwhisk.entities.system import utility_code
from roost.openwhisk.names import SYSTEM_NAMESPACE, Name
from roost.records.whisk import Action, Exec, Pair
from roost.store.blobs.files import Blobs

MAX_CODE_BYTES = 48 * MB
# Linux takes no variable over 128 KB.
MAX_VARIABLES_BYTES = 64 * KB

# How a zip's signature begins in base64.
_ZIP_STARTS = ("UEsD", "UEsF")


class Versions:
    def __init__(self, catalog: Catalog, blobs: Blobs) -> None:
        self._catalog = catalog
        self._blobs = blobs
        self._utilities: str | None = None
        self._making_utility = asyncio.Lock()

    async def restore(self, actions: Iterable[Action]) -> None:
        """Make the versions match the actions, since a crash can come between their two commits."""
        catalog = self._catalog
        wanted = {action.runs_as for action in actions if action.runs_as}
        for version in filter(None, map(catalog.versions.get, wanted)):
            if not catalog.is_current(version):
                await catalog.commit(version)
        for version in list(catalog.current.values()):
            own = version.code.action and not version.app.startswith(f"{APP_PREFIX}:")
            if own and version.id not in wanted:
                await catalog.withdraw(version)

    async def store_code(
        self, spec: Exec, code: str, *, binary: bool | None
    ) -> tuple[Exec, Requirements | None]:
        def store() -> tuple[Exec, Requirements | None]:
            archive, packing, needed = _pack(code, spec.kind, binary=binary)
            return replace(spec, archive=self._blobs.put(archive), packing=packing), needed

        spec, requirements = await asyncio.to_thread(store)
        assert spec.archive is not None
        await self._blobs.share(spec.archive)
        return spec, requirements

    async def read_code(self, action: Action) -> str | None:
        """Return an action's code as it was sent."""
        spec = action.exec
        if spec.packing == "none":
            return None
        if spec.archive is None:
            return utility_code().decode()
        path = await self._blobs.fetch(spec.archive)
        return await asyncio.to_thread(lambda: _unpack(path.read_bytes(), spec.packing))

    def requirements(self, action: Action) -> Requirements | None:
        version = self._catalog.versions.get(action.runs_as or "")
        return version.code.requirements if version else None

    async def release(self, action: Action, needs: Requirements | None, namespace: str) -> Version:
        name, spec, limits = Name(action.namespace, action.name), action.exec, action.limits
        assert spec.archive is not None
        launched = ActionCode(
            str(name), spec.kind, spec.packing, spec.main or "main", variables(action.parameters),
            action.annotation("provide-api-key") not in (False, "false", 0, "")
            and action.namespace != SYSTEM_NAMESPACE,
            limits.logs_mb * MB,
        )  # fmt: skip
        function = action_function(launched, limits.memory_mb, limits.timeout_ms / 1000)
        if not runs_in_process(spec.kind):
            function = replace(function, image=spec.image or runtime_image(spec.kind))
        code = Code(
            os.urandom(6).hex(), name.app, spec.archive, (), requirements=needs, action=launched
        )
        version = Version(namespace, code, time.time(), {function.name: function})
        # If the action cannot be stored next, it goes on running as this, which must be kept.
        version = replace(version, previous=action.runs_as)
        await self._catalog.commit(version)
        events.info("deployed", namespace=namespace, app=version.app, version=version.id)
        return version

    async def withdraw(self, name: Name) -> None:
        if (version := self._catalog.current.get((name.namespace, name.app))) is not None:
            await self._catalog.withdraw(version)
            events.info("undeployed", namespace=name.namespace, app=name.app, version=version.id)

    async def running(self, action: Action, namespace: str) -> Version:
        """The version that runs an action. A system action has one in each namespace."""
        if action.runs_as is not None:
            return self._catalog.versions[action.runs_as]
        async with self._making_utility:
            version = self._catalog.current.get(
                (namespace, Name(SYSTEM_NAMESPACE, action.name).app)
            )
            if version is None or version.code.archive != self._utilities:
                spec, _ = await self.store_code(action.exec, utility_code().decode(), binary=False)
                self._utilities = spec.archive
                if version is None or version.code.archive != spec.archive:
                    version = await self.release(replace(action, exec=spec), None, namespace)
            return version


def variables(parameters: Iterable[Pair]) -> dict[str, str]:
    """The parameters marked `init`, as environment variables."""
    given = {pair.key: _as_text(pair.value) for pair in parameters if pair.init}
    size_bytes = sum(len(f"{key}={text}".encode()) for key, text in given.items())
    if size_bytes > MAX_VARIABLES_BYTES:
        raise TooLarge(
            f"the init parameters take {size_bytes:,} bytes, "
            f"over the limit of {MAX_VARIABLES_BYTES:,}"
        )
    return given


def _as_text(value: object) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return msgspec.json.encode(value).decode()


def _pack(
    code: str, kind: str, *, binary: bool | None
) -> tuple[bytes, Packing, Requirements | None]:
    # Imported late, since most servers get no action and all should start quickly.
    from roost.formats.apps.actions import check_action_source, check_action_zip, pack_code

    data = None
    # The JavaScript client never says `binary`, and source can look like base64: `main`, say.
    if binary or code.lstrip().startswith(_ZIP_STARTS) or not runs_in_process(kind):
        try:
            # `base64` wraps its lines.
            data = b64decode(code.strip().replace("\r", "").replace("\n", ""), validate=True)
        except (binascii.Error, ValueError):
            if binary:
                raise InvalidInput("the code is marked binary, and is not base64") from None
    packing: Packing = "bytes" if data else "none" if kind == "blackbox" and not code else "text"
    data = data or code.encode()
    if len(data) > MAX_CODE_BYTES:
        raise TooLarge(over_limit("the code has", len(data), MAX_CODE_BYTES))
    if packing == "bytes" and data.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return data, "zip", check_action_zip(data, kind)
    return pack_code(data), packing, check_action_source(data, kind)


def _unpack(archive: bytes, packing: Packing) -> str:
    from roost.formats.apps.actions import unpack_code

    data = archive if packing == "zip" else unpack_code(archive)
    return (data if packing == "text" else b64encode(data)).decode()
