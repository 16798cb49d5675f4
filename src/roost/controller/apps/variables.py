"""Each version's environment variables, kept for as long as a call may run with them."""

from collections.abc import Collection
from dataclasses import replace

from roost.model.apps import FunctionSpec, Version
from roost.model.settings.variables import Variables, check_env, encoded
from roost.records.calls import Batch
from roost.records.entities import VersionVariables
from roost.store.sql import Store


class VariableStore:
    """Stores versions' variables. Like secrets, their values are given only to workers."""

    def __init__(self, store: Store) -> None:
        self.by_version: dict[str, VersionVariables] = {}
        self._store = store

    async def restore(self) -> None:
        self.by_version = {v.name: v for v in await self._store.load_entities(VersionVariables)}

    def take(self, version: Version, shared: Variables) -> Version:
        """Keep a new version's variables, and return the version without its `env=` values."""
        own = {name: encoded(dict(f.env)) for name, f in version.functions.items() if f.env}
        for name, values in own.items():
            check_env(dict(version.functions[name].env))
            replace(shared, named=shared.named | values).check()
        if not (shared or own):
            return version
        self.by_version[version.id] = VersionVariables(version.namespace, version.id, shared, own)
        functions = {
            name: replace(spec, env=tuple((variable, "") for variable, _ in spec.env))
            for name, spec in version.functions.items()
        }
        return replace(version, functions=functions, has_variables=True)

    def add(self, version: Version, spec: FunctionSpec) -> Version:
        """The version with one more function, whose `env=` values are kept here."""
        kept = self.by_version.get(version.id)
        alone = self.take(replace(version, functions={spec.name: spec}), self.shared(version.id))
        if kept is not None and version.id in self.by_version:
            self.by_version[version.id].by_function.update(kept.by_function)
        return replace(alone, functions=version.functions | alone.functions)

    async def save(self, version: Version) -> None:
        if (kept := self.by_version.get(version.id)) is not None:
            await self._store.write(Batch(entities=[kept]))

    def shared(self, version_id: str) -> Variables:
        """The variables that all of a version's functions get."""
        kept = self.by_version.get(version_id)
        return kept.shared if kept else Variables()

    def own(self, version_id: str, function: str) -> dict[str, bytes]:
        """A function's `env=`."""
        kept = self.by_version.get(version_id)
        return kept.by_function.get(function, {}) if kept else {}

    async def delete(self, version_ids: Collection[str]) -> None:
        # Removed from memory first, so that no call is accepted for one while the store works.
        doomed = [self.by_version.pop(each) for each in self.by_version.keys() & version_ids]
        try:
            while doomed:
                await self._store.delete_entity(doomed[-1])
                doomed.pop()
        finally:
            self.by_version.update({each.name: each for each in doomed})
