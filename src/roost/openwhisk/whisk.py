"""The parts that speak OpenWhisk, joined together as an extension of the controller."""

from functools import partial

from roost.controller.extension import EntityStore
from roost.controller.facade import Facade
from roost.openwhisk.activations.alarms import Alarms
from roost.openwhisk.activations.firings import Firings
from roost.openwhisk.activations.invocations import Invocations
from roost.openwhisk.activations.throttle import Throttle
from roost.openwhisk.entities.actions import Actions
from roost.openwhisk.entities.packages import Packages
from roost.openwhisk.entities.registry import Registry
from roost.openwhisk.entities.rules import Rules
from roost.openwhisk.entities.versions import Versions


class Whisk:
    def __init__(self, controller: Facade, store: EntityStore) -> None:
        self.registry = registry = Registry(store)
        self.versions = Versions(controller.catalog, controller.blobs)
        self.actions = Actions(registry, self.versions, controller.access)
        self.packages = Packages(registry, self.actions)
        self.rules = Rules(registry)
        self.alarms = Alarms(registry, self.rules, store, controller.commit)
        throttle = Throttle(controller.access, controller.view)
        self.invocations = Invocations(
            registry, self.versions, throttle, self.alarms.feed, controller
        )
        self.firings = Firings(registry, self.invocations, throttle, controller.calls)
        self.loops = {"alarms": partial(self.alarms.run, self.firings)}
        self.tasks = self.invocations.tasks
        self.functions_due = self.alarms.functions_due

    async def restore(self) -> None:
        await self.registry.restore()
        await self.versions.restore(self.registry.all_actions())
        await self.alarms.restore()
