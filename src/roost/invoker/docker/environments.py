"""Apps' requirements, installed for an image's Python by a container of that image."""

import asyncio
import hashlib
import json
import os
import re
import tomllib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import tomli_w
from uv import find_uv_bin

from roost.formats.apps.projects import Table
from roost.host.environments import FAILURE, delete_if_unused, open_lock
from roost.host.locks import try_lock
from roost.host.packages.indexes import (
    build_config,
    build_settings,
    index_settings,
    portable_config,
    user_settings,
)
from roost.host.packages.uv import BUILD_TIMEOUT_S, URL_PASSWORD
from roost.invoker.docker.container import Container, ContainerSpec, app_mounts
from roost.invoker.docker.context import DockerContext
from roost.invoker.docker.files import make_folder, remove_tree
from roost.model.apps import LOCK_FILE, Requirements
from roost.model.calls import DEFAULT_NAMESPACE
from roost.model.errors import LoadFailed, RoostError
from roost.model.settings.options import Mount, read_mount
from roost.wire.workers import container

# Part of every name, so that a change in how environments are built rebuilds them.
FORMAT = 1

_COMPLETE = "complete"
_LOCAL_PATH = re.compile(r'(?:^|[\s=,"]|file://)(/[^\s,;#"]+)')
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "no_proxy")


class ImageEnvironments:
    def __init__(self, docker: DockerContext, root: Path) -> None:
        self._docker = docker
        self._root = root

    async def provide(
        self, requirements: Requirements, namespace: str, image: str, image_id: str, app: Path
    ) -> tuple[Path, bool]:
        """The folder of packages, and whether it had to be built. Raises LoadFailed."""
        # A build runs its tenant's code, so no other tenant is given what it made.
        parts = (FORMAT, namespace, image_id, asdict(requirements))
        name = hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]
        folder = self._root / name

        async def provide() -> bool:
            with open_lock(folder) as lock:
                # The home's other nodes may be building it.
                while not try_lock(lock):
                    await asyncio.sleep(0.1)
                if built := not (folder / _COMPLETE).exists():
                    await asyncio.to_thread(remove_tree, folder)
                    packages = make_folder(folder / "packages", writable=True)
                    await self._build(requirements, namespace, image, image_id, app, packages)
                (folder / _COMPLETE).touch()
                return built

        return folder / "packages", await self._docker.once(f"build {name}", provide)

    def collect(self, in_use: Iterable[Path]) -> None:
        """Delete the environments that no container has had for a long time. This blocks."""
        for packages in in_use:
            with suppress(OSError):
                os.utime(packages.parent / _COMPLETE)
        for folder in self._root.glob("*/"):
            with suppress(OSError):
                delete_if_unused(folder / _COMPLETE, remove_tree)

    async def _build(
        self,
        requirements: Requirements,
        namespace: str,
        image: str,
        image_id: str,
        app: Path,
        packages: Path,
    ) -> None:
        trusted = namespace == DEFAULT_NAMESPACE
        own = portable_config(user_settings(os.environ)) or ""
        own_file = tomllib.loads(own if trusted or not URL_PASSWORD.search(own) else "")
        variables, local = await asyncio.to_thread(
            self._index, requirements, own_file, app, trusted=trusted
        )
        job = {**asdict(requirements), "job": "install", "variables": variables}
        job["uv_config"] = build_config(own_file, requirements) or (own if own_file else None)
        mounts = [
            *app_mounts(app, None),
            Mount(str(packages), container.ENVIRONMENT, True),
            Mount(find_uv_bin(), container.UV),
            *local,
        ]
        launch = ContainerSpec(image, image_id, mounts, {"roost.job": "install"})
        async with Container(self._docker) as builder:
            await builder.start(launch, lambda: (job, []))
            try:
                if await asyncio.wait_for(builder.wait(), BUILD_TIMEOUT_S) == 0:
                    return
                said = URL_PASSWORD.sub("****@", await builder.last_words())
            except TimeoutError:
                said = f"it took more than {BUILD_TIMEOUT_S} s"
        raise LoadFailed(f"{FAILURE} in {image}:\n{said}")

    def _index(
        self, requirements: Requirements, own_file: Table, app: Path, *, trusted: bool
    ) -> tuple[dict[str, str], list[Mount]]:
        """The installer's variables, and the wheels and certificates on this node that it needs."""
        proxies = {k: v for k, v in os.environ.items() if k.lower() in _PROXY_VARIABLES}
        own = {
            name: value
            for name, value in (proxies | index_settings(os.environ, self._root)).items()
            if trusted or not (name.endswith("_PASSWORD") or URL_PASSWORD.search(value))
        }
        mounts = {}
        for path in _local_paths([*own.values(), tomli_w.dumps(own_file)]):
            with suppress(RoostError):
                mounts[path] = self._docker.rules.resolve_own(read_mount(path))
        texts = [*requirements.index.values(), *requirements.lines, requirements.uv_config or ""]
        if requirements.locked:
            texts.append((app / requirements.folder / LOCK_FILE).read_text("utf-8", "replace"))
        for path in _local_paths(texts):
            # If the installer turns out to need it, it will name the path.
            with suppress(RoostError):
                mounts[path] = self._docker.rules.resolve(read_mount(path), trusted=trusted)
        variables = build_settings(own, own_file, requirements)
        for source in (variables, own):
            if source.get("SSL_CERT_FILE") in mounts:
                variables["SSL_CERT_FILE"] = source["SSL_CERT_FILE"]
                break
        else:
            variables.pop("SSL_CERT_FILE", None)
        return variables, list({each.container: each for each in mounts.values()}.values())


def _local_paths(texts: Iterable[str]) -> list[str]:
    return [path for text in texts for path in _LOCAL_PATH.findall(text)]
