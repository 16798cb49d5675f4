"""Where each web app is served: on a port of its own, or under a host name on a shared one."""

import asyncio
import hashlib
import random
import re
from typing import Protocol

from roost.controller.apps.catalog import Catalog
from roost.controller.extension import EntityStore
from roost.model import events
from roost.model.apps import Version
from roost.model.calls import DEFAULT_NAMESPACE, Key
from roost.model.errors import InvalidInput, Unavailable
from roost.records.entities import WebPort

# Below the ports that Linux gives to outgoing connections, which could take a stopped app's port.
PORTS = range(20_000, 30_000)
MAX_TRIED_PORTS = 100
MAX_LABEL_CHARS = 63


class Listeners(Protocol):
    """The server's sockets for web apps."""

    def open(self, key: Key, port: int) -> None:
        """Serve that web app on the port, unless it is already served. Raises OSError."""

    def close(self, key: Key) -> None: ...

    def url(self, host: str, port: int | None) -> str:
        """The URL of a web app's own port, or of the shared port, under this host name."""


class Origins:
    def __init__(self, catalog: Catalog, entities: EntityStore, domain: str | None) -> None:
        self.domain = domain
        # Set by a server that serves web apps.
        self.listeners: Listeners | None = None
        # With a domain: by the first label of their host names.
        self.by_label: dict[str, Key] = {}
        self._catalog = catalog
        self._entities = entities
        # Only one namespace can have ports. A port stays its web app's until the app is undeployed.
        self._ports: dict[Key, WebPort] = {}
        self._lock = asyncio.Lock()
        self._troubles: dict[Key, str] = {}

    async def restore(self) -> None:
        self._ports = {(e.namespace, e.name): e for e in await self._entities.load(WebPort)}

    def urls(self, version: Version, host: str) -> dict[str, str]:
        """The URL of each of a version's web apps, by the app's variable name."""
        urls = {}
        for key in _web_apps(version) if self.listeners else ():
            assert self.listeners is not None
            name = key[1].partition(".")[2]
            if self.domain is not None:
                urls[name] = self.listeners.url(f"{host_label(key)}.{self.domain}", None)
            elif key in self._ports:
                urls[name] = self.listeners.url(host, self._ports[key].port)
        return urls

    async def claim(self, version: Version) -> None:
        """Give each of a version's web apps its origin, or raise."""
        async with self._lock:
            for key in _web_apps(version):
                await self._claim(key)

    async def review(self) -> None:
        """Free the origins of undeployed apps, and open those that could not be opened before."""
        async with self._lock:
            apps = self._catalog.deployed_apps().apps
            for label, key in list(self.by_label.items()):
                if _app_of(key) not in apps:
                    del self.by_label[label]
            for key in [key for key in self._ports if _app_of(key) not in apps]:
                if self.listeners is not None:
                    self.listeners.close(key)
                await self._entities.delete(self._ports[key])
                del self._ports[key]
            known, self._troubles = self._troubles, {}
            for version in list(self._catalog.current.values()):
                for key in _web_apps(version):
                    await self._keep_open(key, known.get(key))

    async def _keep_open(self, key: Key, known_trouble: str | None) -> None:
        try:
            await self._claim(key)
        except (InvalidInput, Unavailable) as error:
            self._troubles[key] = str(error)
            if str(error) != known_trouble:
                events.warning("web_unserved", str(error), namespace=key[0], function=key[1])

    async def _claim(self, key: Key) -> None:
        if self.listeners is None:
            return
        if self.domain is not None:
            self.by_label[host_label(key)] = key
        elif key in self._ports:
            try:
                self.listeners.open(key, port := self._ports[key].port)
            except OSError as error:
                raise Unavailable(
                    f"{key[1]} cannot listen on its port {port}: {error.strerror}. Free that port, "
                    "or undeploy the app to give it another"
                ) from None
        elif any(namespace != key[0] for namespace, _ in self._ports):
            raise InvalidInput(
                f"{key[1]} cannot have a port, since another namespace has web apps and browsers "
                "share cookies between ports; start the server with --web-domain"
            )
        else:
            await self._take_new_port(self.listeners, key)

    async def _take_new_port(self, listeners: Listeners, key: Key) -> None:
        taken, cause = {each.port for each in self._ports.values()}, "all are taken"
        for port in set(random.sample(PORTS, MAX_TRIED_PORTS)) - taken:
            try:
                listeners.open(key, port)
            except OSError as error:
                cause = error.strerror or cause
                continue
            try:
                await self._entities.write(entity := WebPort(*key, port))
            except BaseException:
                listeners.close(key)
                raise
            self._ports[key] = entity
            return
        raise Unavailable(f"no port could be opened for {key[1]}: {cause}")


def host_label(key: Key) -> str:
    """A web app's unique host name: NAME-APP, with -NAMESPACE unless that is the default."""
    namespace, (app, _, name) = key[0], key[1].partition(".")
    parts = [name, app] if namespace == DEFAULT_NAMESPACE else [name, app, namespace]
    label = "-".join(parts)
    if len(label) <= MAX_LABEL_CHARS and all(re.fullmatch("[a-z0-9]+", part) for part in parts):
        return label
    digest = hashlib.sha256("/".join(key).encode()).hexdigest()[:16]
    slug = re.sub("[^a-z0-9]+", "-", label.lower())[: MAX_LABEL_CHARS - 18].strip("-")
    return f"{slug or 'app'}--{digest}"


def _web_apps(version: Version) -> list[Key]:
    specs = version.functions.values()
    return [(version.namespace, f"{version.app}.{spec.name}") for spec in specs if spec.web]


def _app_of(key: Key) -> tuple[str, str]:
    return key[0], key[1].partition(".")[0]
