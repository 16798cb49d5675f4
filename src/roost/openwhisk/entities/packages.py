"""Creating, updating and deleting packages and their bindings."""

from dataclasses import replace

from roost.model.errors import Forbidden, InvalidInput
from roost.openwhisk.entities.actions import Actions
from roost.openwhisk.entities.drafts import BindingDraft, PackageDraft, merged, revised
from roost.openwhisk.entities.registry import Registry
from roost.openwhisk.entities.versions import variables
from roost.openwhisk.errors import Conflict
from roost.openwhisk.names import OWN_NAMESPACE, Name, check_name, readable
from roost.records.whisk import Package, Pair

# In a web action's URL it stands for no package.
NO_PACKAGE = "default"


class Packages:
    def __init__(self, registry: Registry, actions: Actions) -> None:
        self._registry = registry
        self._actions = actions

    async def put(self, name: Name, draft: PackageDraft, *, overwrite: bool) -> Package:
        if name.path == NO_PACKAGE:
            raise Forbidden(f"the package name {NO_PACKAGE} is reserved")
        registry = self._registry
        async with registry.locks[name.namespace]:
            old = registry.replaced(Package, name, overwrite=overwrite)
            blank = Package(namespace=name.namespace, name=name.path)
            package = revised(old or blank, draft, is_new=old is None)
            if isinstance(draft.binding, BindingDraft) and draft.binding.name:
                if old is not None and old.binding is None:
                    raise Conflict(f"{name} is a package, and cannot become a binding")
                package = replace(package, binding=self._binding(draft.binding, name.namespace))
            if package.binding is not None:
                mark = Pair(
                    "binding", dict(zip(("namespace", "name"), package.binding, strict=True))
                )
                package = replace(package, annotations=merged(package.annotations, [mark]))
            variables(package.parameters)
            registry.check_room(package)
            await registry.save(package)
            return package

    async def delete(self, name: Name, *, force: bool) -> Package:
        async with self._registry.locks[name.namespace]:
            package = self._registry.get(Package, name)
            actions = self._registry.contents(package)
            if actions and not force:
                raise Conflict(
                    f"the package {name} is not empty: it has {len(actions):,} action(s); "
                    "delete those first, or send force=true"
                )
            for action in actions:
                await self._actions.remove(action)
            await self._registry.delete(package)
            return package

    def _binding(self, asked: BindingDraft, own: str) -> tuple[str, str]:
        namespace = readable((asked.namespace or OWN_NAMESPACE).removeprefix("/"), own)
        real = self._registry.find(Package, name := Name(namespace, check_name(asked.name or "")))
        if real is None:
            raise InvalidInput(f"the package {name} does not exist, so it cannot be bound")
        if real.binding is not None:
            raise InvalidInput(f"{name} is itself a binding, so it cannot be bound")
        return namespace, real.name
