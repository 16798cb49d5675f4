"""What lets a package above the controller keep state in it, and share its start and stop."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from typing import Protocol

from roost.controller.shell import Shell
from roost.records.calls import Batch
from roost.records.entities import Entity
from roost.scheduler.events import Key, Save
from roost.store.interface import E, Store


class Extension(Protocol):
    @property
    def loops(self) -> Mapping[str, Callable[[], Awaitable[None]]]:
        """What is run and supervised, by name, unless the server is an embedded one."""

    @property
    def tasks(self) -> Collection[asyncio.Task[None]]:
        """Its work under way, which a stop cancels."""

    async def restore(self) -> None:
        """Load its state. This follows the apps and tenants, and precedes the unfinished calls."""

    def functions_due(self) -> Iterable[tuple[Key, float]]:
        """The functions that it is about to call, and when, so that they are warm by then."""


class EntityStore:
    """An extension's way to the store."""

    def __init__(self, shell: Shell, store: Store) -> None:
        self._shell = shell
        self._store = store

    async def load(self, kind: type[E]) -> list[E]:
        return await self._store.load_entities(kind)

    async def write(self, *entities: Entity) -> None:
        await self._store.write(Batch(entities=entities))

    def write_with_calls(self, entity: Entity) -> None:
        """Store it in the next commit, together with the calls that have just been made."""
        self._shell.ask(Save(entity))

    async def delete(self, entity: Entity) -> None:
        await self._store.delete_entity(entity)
