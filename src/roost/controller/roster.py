"""Nodes as they come, come back, drain and go."""

from roost.bus.messages import Addresses, Hello, Sync
from roost.bus.transport import Bus
from roost.controller.calls import Calls
from roost.controller.catalog import Catalog
from roost.controller.cluster import Cluster
from roost.controller.counts import Counts
from roost.controller.dispatcher import Dispatcher
from roost.controller.fleet import Fleet
from roost.controller.journal import Journal
from roost.controller.members import Members
from roost.controller.recovery import Recovery
from roost.controller.warming import Warmer
from roost.model import events
from roost.model.errors import InvalidInput, NotFound, Unavailable
from roost.policy.nodes.state import NodeState

# How long a new controller waits for the nodes that were running calls, in its one-second ticks.
ORPHANS_WAIT_TICKS = 20


class Roster:
    def __init__(
        self,
        members: Members,
        cluster: Cluster,
        calls: Calls,
        recovery: Recovery,
        dispatcher: Dispatcher,
        catalog: Catalog,
        fleet: Fleet,
        warmer: Warmer,
        journal: Journal,
        bus: Bus,
        counts: Counts,
    ) -> None:
        self.members = members
        # Those of all controllers, the leader's first.
        self.urls: tuple[str, ...] = ()
        self._cluster = cluster
        self._calls = calls
        self._recovery = recovery
        self._dispatcher = dispatcher
        self._catalog = catalog
        self._fleet = fleet
        self._warmer = warmer
        self._journal = journal
        self._bus = bus
        self._counts = counts
        self._ticks = 0

    def on_hello(self, hello: Hello) -> None:
        """A session has begun, and anything sent in the last one may be lost."""
        name = hello.info.name
        if (known := self._cluster.by_name.get(name)) and known.life != hello.life:
            self.lose(known, "was restarted")
        self._catalog.abandon_imports(
            Unavailable(f"the link to {name} was broken; try again"), name
        )
        node = self._cluster.add(hello.info)
        node.life, node.draining = hello.life, self.members.by_name[name].draining
        self._recovery.adopt_orphans(node)
        running = [call for call in self._calls.live.values() if call.node is node]
        attempts = [(call.worker, call.record.id, call.dispatch) for call in running]
        workers = tuple(node.workers)

        def sync() -> None:
            newer = tuple(node.workers.keys() - workers)
            self._bus.to_node(name, Sync(workers, attempts, newer))

        # By way of the journal, so that it follows every dispatch that it lists.
        self._journal.after_commit(sync)
        self._bus.to_node(name, Addresses(self.urls))
        self._catalog.tell_deployed(name)
        for call in running:
            if call.cancelling:
                self._dispatcher.cancel(call)

    def set_urls(self, urls: tuple[str, ...]) -> None:
        if urls != self.urls:
            self.urls = urls
            for name in self._cluster.by_name:
                self._bus.to_node(name, Addresses(urls))

    def lose(self, node: NodeState, how: str, undelivered_from: int | None = None) -> None:
        name = node.info.name
        if how in ("has stopped", "was removed"):
            events.info("node_left", f"{name} {how}", node=name)
        else:
            self._counts.nodes_lost += 1
            events.warning("node_lost", f"{name} {how}", node=name)
        self._cluster.remove(name)
        self._calls.on_node_lost(node, f"{name} {how}", undelivered_from)
        self._warmer.on_node_lost(node)
        self._catalog.abandon_imports(Unavailable(f"{name} {how}"), name)
        self._dispatcher.schedule()

    def tick(self) -> None:
        self._ticks += 1
        if self._ticks == ORPHANS_WAIT_TICKS:
            self._recovery.give_up_orphans()
        for node in self._cluster.nodes:
            if node.draining:
                self._fleet.empty(node, self._catalog.staged_versions())
            self._fleet.relieve(node)

    async def drain(self, name: str, draining: bool) -> None:
        if name not in self._cluster.by_name and name not in self.members.by_name:
            raise NotFound(f"no node {name!r:.80}; `roost nodes` lists them")
        await self.members.set_draining(name, draining)
        if (node := self._cluster.by_name.get(name)) is not None:
            node.draining = draining
            if draining:
                self._fleet.empty(node, self._catalog.staged_versions())
            self._dispatcher.schedule()

    async def remove(self, name: str) -> None:
        member = self.members.by_name.get(name)
        if name in self._cluster.by_name and (member is None or member.ticket is None):
            raise InvalidInput(f"{name} is part of a running server; drain it instead")
        await self.members.remove(name)
        self._bus.disconnect(name)
        if (node := self._cluster.by_name.get(name)) is not None:
            self.lose(node, "was removed")
