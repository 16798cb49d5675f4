"""Every namespace's entities, in memory and in the store."""

import asyncio
from collections import Counter, defaultdict
from typing import NamedTuple, cast

import msgspec

from roost.controller.extension import EntityStore
from roost.model.errors import NotFound, TooLarge
from roost.model.limits import MB, over_limit
from roost.openwhisk.entities.drafts import N, merged
from roost.openwhisk.entities.system import system_entities
from roost.openwhisk.errors import Conflict
from roost.openwhisk.names import Name
from roost.records.entities import KINDS, Entity
from roost.records.whisk import Action, Named, Package, Pair, Rule, Trigger

MAX_ENTITIES_PER_KIND = 10_000
# Without code, which is not kept in memory.
MAX_NAMESPACE_BYTES = 64 * MB


class Target(NamedTuple):
    """An action as it is invoked by one name."""

    action: Action
    # Its package's, its binding's and its own.
    parameters: tuple[Pair, ...]
    # NAMESPACE/NAME
    binding: str | None = None

    @property
    def name(self) -> Name:
        return Name(self.action.namespace, self.action.name)


class Registry:
    def __init__(self, store: EntityStore) -> None:
        # Held for each change, so that what it has checked still holds when it is stored.
        self.locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._store = store
        self._by_name: dict[tuple[type, str], dict[str, Named]] = {}
        self._bytes: Counter[str] = Counter()
        self._rules: dict[Name, dict[str, Rule]] = {}

    async def restore(self) -> None:
        for entity in system_entities():
            self._enter(entity)
        for kind in (Action, Package, Trigger, Rule):
            for stored in await self._store.load(kind):
                self._enter(cast(Named, stored))

    def find(self, kind: type[N], name: Name) -> N | None:
        return cast(N | None, self._by_name.get((kind, name.namespace), {}).get(name.path))

    def get(self, kind: type[N], name: Name) -> N:
        if (entity := self.find(kind, name)) is None:
            raise NotFound(f"the {KINDS[kind]} {name} does not exist")
        return entity

    def replaced(self, kind: type[N], name: Name, *, overwrite: bool) -> N | None:
        """What a PUT of that name would replace."""
        if (old := self.find(kind, name)) is not None and not overwrite:
            raise Conflict(f"the {KINDS[kind]} {name} already exists; update it instead")
        return old

    def latest(self, kind: type[N], namespace: str) -> list[N]:
        entities = self._by_name.get((kind, namespace), {}).values()
        return cast(list[N], sorted(entities, key=lambda each: -each.updated_ms))

    def all_actions(self) -> list[Action]:
        groups = (group for (kind, _), group in self._by_name.items() if kind is Action)
        return [cast(Action, each) for group in groups for each in group.values()]

    def rules_of(self, trigger: Name) -> list[Rule]:
        return list(self._rules.get(trigger, {}).values())

    def bound(self, package: Package) -> Package:
        """The package that a binding stands for, or else that one itself."""
        if package.binding is None:
            return package
        real = self.find(Package, name := Name(*package.binding))
        if real is None or real.binding is not None:
            raise NotFound(f"{package.name} is bound to the package {name}, which does not exist")
        return real

    def contents(self, package: Package) -> list[Action]:
        actions = self.latest(Action, package.namespace)
        return [action for action in actions if action.name.startswith(f"{package.name}/")]

    def resolve(self, name: Name) -> Target:
        if not name.package:
            action = self.get(Action, name)
            return Target(action, action.parameters)
        package = self.get(Package, Name(name.namespace, name.package))
        real = self.bound(package)
        action = self.get(Action, Name(real.namespace, f"{real.name}/{name.last}"))
        parameters = merged(real.parameters, package.parameters, action.parameters)
        return Target(action, parameters, package.binding and f"{name.namespace}/{name.package}")

    def check_room(self, entity: Named) -> None:
        kind, namespace = type(entity), entity.namespace
        group = self._by_name.get((kind, namespace), {})
        old = group.get(entity.name)
        if old is None and len(group) >= MAX_ENTITIES_PER_KIND:
            raise TooLarge(f"{namespace} has its limit of {MAX_ENTITIES_PER_KIND:,} {KINDS[kind]}s")
        size_bytes = self._bytes[namespace] + _size_bytes(entity) - _size_bytes(old)
        if size_bytes > MAX_NAMESPACE_BYTES:
            what = f"the parameters and annotations of {namespace} would take"
            raise TooLarge(over_limit(what, size_bytes, MAX_NAMESPACE_BYTES))

    async def save(self, *entities: Named) -> None:
        await self._store.write(*cast(tuple[Entity, ...], entities))
        for entity in entities:
            self._leave(entity)
            self._enter(entity)

    async def delete(self, entity: Named) -> None:
        await self._store.delete(cast(Entity, entity))
        self._leave(entity)

    def _enter(self, entity: Named) -> None:
        self._by_name.setdefault((type(entity), entity.namespace), {})[entity.name] = entity
        self._bytes[entity.namespace] += _size_bytes(entity)
        if isinstance(entity, Rule):
            self._rules.setdefault(Name(entity.namespace, entity.trigger), {})[entity.name] = entity

    def _leave(self, entity: Named) -> None:
        old = self._by_name.get((type(entity), entity.namespace), {}).pop(entity.name, None)
        self._bytes[entity.namespace] -= _size_bytes(old)
        if isinstance(old, Rule):
            trigger = Name(old.namespace, old.trigger)
            del self._rules[trigger][old.name]
            if not self._rules[trigger]:
                del self._rules[trigger]


def _size_bytes(entity: Named | None) -> int:
    return len(msgspec.json.encode((entity.parameters, entity.annotations))) if entity else 0
