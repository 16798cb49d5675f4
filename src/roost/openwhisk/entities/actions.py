"""Creating, updating and deleting actions."""

from dataclasses import replace

from roost.controller.members.access import Access
from roost.model.actions.kinds import KINDS, resolve_kind
from roost.model.apps import Requirements
from roost.model.errors import InvalidInput, NotFound
from roost.model.settings.options import check_image
from roost.openwhisk.entities.drafts import ActionDraft, ExecDraft, LimitsDraft, merged, revised
from roost.openwhisk.entities.registry import Registry
from roost.openwhisk.entities.versions import Versions
from roost.openwhisk.names import Name, parse_name
from roost.records.whisk import Action, ActionLimits, Exec, Package, Pair, Quota

SEQUENCE = "sequence"
MAX_SEQUENCE_LENGTH = 50
MAX_MAIN_CHARS = 256


class Actions:
    def __init__(self, registry: Registry, versions: Versions, access: Access) -> None:
        self._registry = registry
        self._versions = versions
        self._access = access

    async def put(self, name: Name, draft: ActionDraft, *, overwrite: bool) -> Action:
        registry = self._registry
        async with registry.locks[name.namespace]:
            self._check_package(name)
            old = registry.replaced(Action, name, overwrite=overwrite)
            blank = Action(namespace=name.namespace, name=name.path, exec=Exec(""))
            action = revised(old or blank, draft, is_new=old is None)
            quota = self._access.namespaces[name.namespace].openwhisk
            limits = _limits(old.limits if old else None, draft.limits or LimitsDraft(), quota)
            spec, requirements = await self._exec(name, old, draft.exec)
            annotations = _annotations(old, action.annotations, draft, spec.kind)
            action = replace(action, exec=spec, limits=limits, annotations=annotations)
            registry.check_room(action)
            if spec.kind == SEQUENCE:
                await registry.save(action := replace(action, runs_as=None))
                await self._versions.withdraw(name)
            else:
                version = await self._versions.release(action, requirements, name.namespace)
                await registry.save(action := replace(action, runs_as=version.id))
            return action

    async def delete(self, name: Name) -> Action:
        async with self._registry.locks[name.namespace]:
            self._check_package(name)
            await self.remove(action := self._registry.get(Action, name))
            return action

    async def remove(self, action: Action) -> None:
        """Delete an action. The caller holds the namespace's lock."""
        await self._registry.delete(action)
        await self._versions.withdraw(Name(action.namespace, action.name))

    def _check_package(self, name: Name) -> None:
        if name.package and self._registry.get(Package, Name(name.namespace, name.package)).binding:
            raise InvalidInput(f"{name.package} is a binding, and has no actions of its own")

    async def _exec(
        self, name: Name, old: Action | None, asked: ExecDraft | None
    ) -> tuple[Exec, Requirements | None]:
        if asked is None and old is not None:
            return old.exec, self._versions.requirements(old)
        given = (asked and asked.kind) or (old and old.exec.kind)
        if asked is None or not given:
            raise InvalidInput("a new action needs `exec`, with its `kind`")
        if given == SEQUENCE:
            return self._sequence(name, asked.components or []), None
        kind = given if given == "blackbox" else resolve_kind(given.strip().lower())
        if kind is None:
            known = ", ".join((*KINDS, "blackbox", SEQUENCE))
            raise InvalidInput(f"the kind {given!r:.60} is not supported; there are {known}")
        if len(asked.main or "") > MAX_MAIN_CHARS:
            raise InvalidInput(f"`main` has more than the limit of {MAX_MAIN_CHARS} characters")
        spec = Exec(kind, asked.main or None)
        if kind == "blackbox":
            spec = replace(spec, image=check_image(asked.image or ""))
        elif asked.code is None:
            if old is None or old.exec.packing == "none":
                raise InvalidInput(f"an action of the kind {kind} needs `code`")
            spec = replace(old.exec, kind=kind, main=spec.main or old.exec.main, image=None)
            return spec, self._versions.requirements(old)
        return await self._versions.store_code(spec, asked.code or "", binary=asked.binary)

    def _sequence(self, name: Name, components: list[str]) -> Exec:
        if not components:
            raise InvalidInput("a sequence needs `components`")
        too_long = InvalidInput(f"a sequence may have up to {MAX_SEQUENCE_LENGTH} actions in all")
        if len(components) > MAX_SEQUENCE_LENGTH:
            raise too_long
        names = [parse_name(each, name.namespace) for each in components]
        left, length = [(each, 1) for each in names], 0
        while left:
            step, depth = left.pop()
            try:
                target = None if step == name else self._registry.resolve(step)
            except NotFound as error:
                raise InvalidInput(f"the sequence cannot be made: {error}") from None
            if target is None or target.name == name:
                raise InvalidInput(f"the sequence {name} would contain itself")
            inner = target.action.exec.components
            left += [(parse_name(each, name.namespace), depth + 1) for each in inner]
            length += not inner
            if max(length, depth) > MAX_SEQUENCE_LENGTH:
                raise too_long
        return Exec(SEQUENCE, components=tuple(map(str, names)))


def limit_ranges(quota: Quota) -> dict[str, tuple[int, int]]:
    """The least and most of each limit, by its name in a draft and in that name's unit."""
    return {
        "timeout": (100, quota.timeout_s * 1000),
        "memory": (128, quota.memory_mb),
        "logs": (0, 10),
        "concurrency": (1, 500),
    }


def _limits(old: ActionLimits | None, asked: LimitsDraft, quota: Quota) -> ActionLimits:
    had = old or ActionLimits()
    chosen = []
    kept = (had.timeout_ms, had.memory_mb, had.logs_mb, had.concurrency)
    units = (" ms", " MB", " MB", "")
    for (name, (least, most)), value, unit in zip(
        limit_ranges(quota).items(), kept, units, strict=True
    ):
        if (given := getattr(asked, name)) is None:
            given = min(value, most)
        elif not least <= given <= most:
            raise InvalidInput(
                f"the {name} limit must be from {least} to {most}{unit}, not {given}"
            )
        chosen.append(given)
    return ActionLimits(*chosen)


def _annotations(
    old: Action | None, given: tuple[Pair, ...], draft: ActionDraft, kind: str
) -> tuple[Pair, ...]:
    pairs = merged(old.annotations if old else (), given)
    if old is None and kind != SEQUENCE and all(each.key != "provide-api-key" for each in pairs):
        pairs += (Pair("provide-api-key", False),)
    # Those that the same request gives anew stay.
    dropped = set(draft.del_annotations or ()) - {each.key for each in draft.annotations or ()}
    return merged((each for each in pairs if each.key not in dropped), [Pair("exec", kind)])
