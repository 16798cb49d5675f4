"""Stores secrets, and gives their values only to the workers of functions that name them."""

import asyncio
import time
from collections.abc import Callable

from roost.model.apps import FunctionSpec, Version
from roost.model.errors import InvalidInput, NotFound, TooLarge
from roost.model.limits import KB, MAX_SECRET_BYTES
from roost.model.settings.options import check_secret_name
from roost.records.calls import Batch
from roost.records.entities import Secret
from roost.store.sql import Store

MAX_SECRETS_PER_NAMESPACE = 1000
# A function's secrets must reach its zygote in one datagram.
MAX_BYTES_PER_FUNCTION = 64 * KB


class Vault:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._secrets: dict[tuple[str, str], Secret] = {}
        # Held across a write, so that memory and the store see changes in the same order.
        self._changing = asyncio.Lock()

    async def restore(self) -> None:
        self._secrets = {(s.namespace, s.name): s for s in await self._store.load_entities(Secret)}

    def names(self, namespace: str) -> list[tuple[str, float]]:
        """The names of a namespace's secrets, each with the time at which it was last set."""
        return sorted(
            (s.name, s.updated_at) for s in self._secrets.values() if s.namespace == namespace
        )

    def values(self, namespace: str, function: FunctionSpec) -> dict[str, str]:
        found = (self._secrets.get((namespace, name)) for name in function.secrets)
        return {secret.name: secret.value for secret in found if secret is not None}

    def missing(self, version: Version, function: FunctionSpec) -> str | None:
        """Say which secret the function names that is not set, if there is one."""
        for name in function.secrets:
            if (version.namespace, name) not in self._secrets:
                return (
                    f"{version.app}.{function.name} needs the secret {name}; "
                    f"set it with `roost secret set {name}`"
                )
        return None

    def check(self, version: Version) -> None:
        for function in version.functions.values():
            if missing := self.missing(version, function):
                raise InvalidInput(missing)
            values = self.values(version.namespace, function)
            if sum(len(value.encode()) for value in values.values()) > MAX_BYTES_PER_FUNCTION:
                raise TooLarge(f"{function.name}'s secrets are over the limit of 64 KB together")

    async def set(self, namespace: str, name: str, value: str) -> bool:
        """Set a secret, and return whether its value has changed."""
        check_secret_name(name)
        if not value or "\0" in value:
            raise InvalidInput(f"the value for {name} is empty or not text")
        if len(value.encode()) > MAX_SECRET_BYTES:
            raise TooLarge(f"the value for {name} is over the limit of {MAX_SECRET_BYTES // KB} KB")
        async with self._changing:
            old = self._secrets.get((namespace, name))
            if old is None and len(self.names(namespace)) >= MAX_SECRETS_PER_NAMESPACE:
                raise InvalidInput(
                    f"{namespace} has its limit of {MAX_SECRETS_PER_NAMESPACE:,} secrets"
                )
            secret = Secret(namespace, name, value, time.time())
            await self._store.write(Batch(entities=[secret], scrub=old is not None))
            self._secrets[namespace, name] = secret
        return old is None or old.value != value

    async def delete(self, namespace: str, name: str, why_needed: Callable[[], str | None]) -> None:
        async with self._changing:
            if (namespace, name) not in self._secrets:
                raise NotFound(f"no secret {name!r:.140}")
            if why := why_needed():
                raise InvalidInput(why)
            # Removed from memory first, so that no call that needs it is accepted while the store
            # works.
            secret = self._secrets.pop((namespace, name))
            try:
                await self._store.delete_entity(secret)
            except BaseException:
                self._secrets[namespace, name] = secret
                raise
