"""Creating, updating and deleting triggers, and the rules that join them to actions."""

from dataclasses import replace

from roost.model.errors import InvalidInput, TooLarge
from roost.openwhisk.entities.drafts import Draft, Reference, RuleDraft, revised
from roost.openwhisk.entities.registry import Registry
from roost.openwhisk.names import Name, parse_name, writable
from roost.records.whisk import Rule, Trigger

MAX_RULES_PER_TRIGGER = 1000


class Rules:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    async def put_trigger(self, name: Name, draft: Draft, *, overwrite: bool) -> Trigger:
        registry = self._registry
        async with registry.locks[name.namespace]:
            old = registry.replaced(Trigger, name, overwrite=overwrite)
            blank = Trigger(namespace=name.namespace, name=name.path)
            registry.check_room(trigger := revised(old or blank, draft, is_new=old is None))
            await registry.save(trigger)
            return trigger

    async def delete_trigger(self, name: Name) -> Trigger:
        """Delete a trigger. Its rules become inactive, so a new trigger does not revive them."""
        registry = self._registry
        async with registry.locks[name.namespace]:
            trigger = registry.get(Trigger, name)
            if active := [rule for rule in registry.rules_of(name) if rule.active]:
                await registry.save(*(replace(rule, active=False) for rule in active))
            await registry.delete(trigger)
            return trigger

    async def put(self, name: Name, draft: RuleDraft, *, overwrite: bool) -> Rule:
        registry, own = self._registry, name.namespace
        async with registry.locks[own]:
            old = registry.replaced(Rule, name, overwrite=overwrite)
            had = (f"/{own}/{old.trigger}", old.action) if old else (None, None)
            trigger = _named(draft.trigger or had[0], "a trigger", own)
            action = _named(draft.action or had[1], "an action", own)
            writable(trigger.namespace, own)
            registry.get(Trigger, trigger)
            registry.resolve(action)
            others = [each for each in registry.rules_of(trigger) if each.name != name.path]
            if len(others) >= MAX_RULES_PER_TRIGGER:
                raise TooLarge(f"{trigger} has its limit of {MAX_RULES_PER_TRIGGER:,} rules")
            blank = Rule(namespace=own, name=name.path, trigger="", action="")
            rule = revised(old or blank, draft, is_new=old is None)
            registry.check_room(rule := replace(rule, trigger=trigger.path, action=str(action)))
            await registry.save(rule)
            return rule

    async def switch(self, name: Name, *, active: bool) -> Rule:
        async with self._registry.locks[name.namespace]:
            rule = replace(self._registry.get(Rule, name), active=active)
            if active:
                self._registry.get(Trigger, Name(name.namespace, rule.trigger))
            await self._registry.save(rule)
            return rule

    async def delete(self, name: Name) -> Rule:
        async with self._registry.locks[name.namespace]:
            await self._registry.delete(rule := self._registry.get(Rule, name))
            return replace(rule, active=False)


def _named(given: str | Reference | None, what: str, own: str) -> Name:
    if not given:
        raise InvalidInput(f"a rule needs {what}")
    return parse_name(given if isinstance(given, str) else f"/{given.path}/{given.name}", own)
