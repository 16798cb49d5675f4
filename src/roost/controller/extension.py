"""Lets a higher package, such as `openwhisk`, keep state in the controller and run with it."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from typing import Protocol

from roost.controller.shell import Shell
from roost.model.calls import Key
from roost.records.calls import Batch
from roost.records.entities import Entity
from roost.scheduler.events import Save
from roost.store.sql import E, Store


class Extension(Protocol):
    @property
    def loops(self) -> Mapping[str, Callable[[], Awaitable[None]]]:
        """The loops to run and supervise, by name. An embedded server runs none."""

    @property
    def tasks(self) -> Collection[asyncio.Task[None]]:
        """The extension's running tasks, which a stop cancels."""

    async def restore(self) -> None:
        """Load the extension's state, after apps and tenants and before unfinished calls."""

    def functions_due(self) -> Iterable[tuple[Key, float]]:
        """The functions that the extension is about to call, and when, so that they are warmed."""


class EntityStore:
    """Reads and writes an extension's entities in the store."""

    def __init__(self, shell: Shell, store: Store) -> None:
        self._shell = shell
        self._store = store

    async def load(self, kind: type[E]) -> list[E]:
        return await self._store.load_entities(kind)

    async def write(self, *entities: Entity) -> None:
        await self._store.write(Batch(entities=entities))

    def write_with_calls(self, entity: Entity) -> None:
        """Store an entity in the next commit, together with the calls that have just been made."""
        self._shell.ask(Save(entity))

    async def delete(self, entity: Entity) -> None:
        await self._store.delete_entity(entity)
