"""The parts that speak OpenWhisk, joined together."""

from roost.controller.apps.catalog import Catalog
from roost.controller.calls.calls import Calls
from roost.controller.calls.queries import Queries
from roost.controller.members.access import Access
from roost.controller.shell import Shell
from roost.controller.whisk.actions import Actions
from roost.controller.whisk.alarms import Alarms
from roost.controller.whisk.firings import Firings
from roost.controller.whisk.invocations import Invocations
from roost.controller.whisk.packages import Packages
from roost.controller.whisk.registry import Registry
from roost.controller.whisk.rules import Rules
from roost.controller.whisk.throttle import Throttle
from roost.controller.whisk.versions import Versions
from roost.store.blobs.files import Blobs
from roost.store.interface import Store


class Whisk:
    def __init__(
        self,
        catalog: Catalog,
        access: Access,
        calls: Calls,
        queries: Queries,
        shell: Shell,
        store: Store,
        blobs: Blobs,
    ) -> None:
        self.registry = registry = Registry(store)
        self.versions = Versions(catalog, blobs)
        self.actions = Actions(registry, self.versions, access)
        self.packages = Packages(registry, self.actions)
        self.rules = Rules(registry)
        self.alarms = Alarms(registry, self.rules, shell, store)
        throttle = Throttle(access, shell.view)
        self.invocations = Invocations(
            registry, self.versions, throttle, self.alarms.feed, calls, queries, shell,
            blobs,
        )  # fmt: skip
        self.firings = Firings(registry, self.invocations, throttle, calls)

    async def restore(self) -> None:
        await self.registry.restore()
        await self.versions.restore(self.registry.all_actions())
        await self.alarms.restore()
