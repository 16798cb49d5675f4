"""Keeps the workers that hold components, and reports the loss of those that end all the same.

A worker is kept for as long as it says that it holds one between its calls. It is told to go, once
idle, if its version is done with or if one of its hosts stands in the way of a drain. The store
lists such workers, so a later controller too can tell which are gone.
"""

import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from roost.bus.messages import Keep
from roost.bus.transport import Bus
from roost.controller.calls import Calls
from roost.controller.catalog import Catalog
from roost.controller.cluster import Cluster
from roost.controller.dispatcher import Dispatcher
from roost.controller.fleet import Fleet
from roost.controller.journal import Journal
from roost.controller.live import LiveCall
from roost.model.errors import Unavailable
from roost.model.latest import Latest
from roost.policy.nodes.state import NodeState, WorkerState
from roost.store.entities import Holding
from roost.store.records import Store

# A `roost run` that was killed never ends its version.
ABANDONED_RUN_S = 3600.0
MAX_TOLD_CALLS = 1024


@dataclass(slots=True)
class _Client:
    """A worker that uses components."""

    node: NodeState
    worker: WorkerState
    busy_s: float
    hosts: set[LiveCall] = field(default_factory=set)


class Holders:
    def __init__(
        self,
        catalog: Catalog,
        calls: Calls,
        cluster: Cluster,
        dispatcher: Dispatcher,
        fleet: Fleet,
        journal: Journal,
        store: Store,
        bus: Bus,
    ) -> None:
        self._catalog = catalog
        self._calls = calls
        self._cluster = cluster
        self._dispatcher = dispatcher
        self._fleet = fleet
        self._journal = journal
        self._store = store
        self._bus = bus
        # Both by the worker's id.
        self._clients: dict[int, _Client] = {}
        self._holdings: dict[int, Holding] = {}
        # The calls that were told of a loss. Their retries are too, or those would hide it.
        self._told: Latest[int, None] = Latest(MAX_TOLD_CALLS)

    async def restore(self) -> None:
        self._holdings = {int(each.name): each for each in await self._store.load_entities(Holding)}

    def note_hosts(self, hosts: Iterable[LiveCall]) -> None:
        """During the call that has started them, which is how their worker is found."""
        for host in hosts:
            parent = self._calls.live.get(host.record.parent or 0)
            if parent is not None and (client := self._client_of(parent)) is not None:
                client.hosts.add(host)

    async def note_holding(self, call: LiveCall, *, holds: bool) -> None:
        """Whether the worker of a call that is ending still has components."""
        if (client := self._client_of(call)) is None:
            return
        worker, record = client.worker, call.record
        worker.holds_components = holds
        self._tell(client.node)
        if not holds:
            await self._forget([worker.id])
        elif self._fleet.function(call.kind).keep_alive_s != 0:
            holding = Holding(record.namespace, str(worker.id), record.version, record.function)
            self._holdings[worker.id] = holding
            self._journal.save_entity(holding)
            await self._journal.commit()

    async def take_loss(self, call: LiveCall) -> str | None:
        """For a worker's first use of a component: what its function has lost, said only once."""
        record = call.record
        lost = [
            worker_id
            for worker_id, each in self._holdings.items()
            if (each.version, each.function) == (record.version, record.function)
            and not any(worker_id in node.workers for node in self._cluster.by_name.values())
        ]
        if not lost and record.id not in self._told:
            return None
        self._told.keep(record.id, None)
        await self._forget(lost)
        return (
            f"the components that {record.function} kept between its calls were lost, since the "
            "worker that held them has ended; the next call starts with new ones"
        )

    async def forget_ended(self) -> None:
        """No call will ask for the losses of a replaced version, or of a run that is over."""
        catalog = self._catalog
        ended = [
            worker_id
            for worker_id, each in list(self._holdings.items())
            if (version := catalog.versions.get(each.version)) is None
            or (
                catalog.has_ended(version) if version.ephemeral else not catalog.is_current(version)
            )
        ]
        with suppress(Unavailable):
            await self._forget(ended)

    def on_new_session(self, node: NodeState) -> None:
        self._tell(node)

    def review(self) -> None:
        now_s, lanes = time.monotonic(), self._dispatcher.turns.lanes.values()
        called = {lane.kind.version for lane in lanes if lane.kind.node is None}
        for client in list(self._clients.values()):
            node, worker = client.node, client.worker
            if worker.calls:
                client.busy_s = now_s
            client.hosts = {host for host in client.hosts if host.node is not None}
            is_in_the_way = any(host.node and host.node.draining for host in client.hosts)
            if worker.id not in node.workers or not (client.hosts or worker.holds_components):
                del self._clients[worker.id]
            elif is_in_the_way or self._is_over(client, called, now_s):
                worker.outdated = True
                if not worker.calls:
                    self._fleet.evict(node, worker)

    def _client_of(self, call: LiveCall) -> _Client | None:
        if call.node is None or (worker := call.node.workers.get(call.worker)) is None:
            return None
        return self._clients.setdefault(worker.id, _Client(call.node, worker, time.monotonic()))

    async def _forget(self, worker_ids: Iterable[int]) -> None:
        for holding in [self._holdings.pop(each, None) for each in worker_ids]:
            if holding is not None:
                await self._store.delete_entity(holding)

    def _is_over(self, client: _Client, called: set[str], now_s: float) -> bool:
        version = self._catalog.versions[client.worker.request.kind.version]
        return version.id not in called and (
            self._calls.draining
            or self._catalog.is_superseded(version)
            or (version.ephemeral and now_s - client.busy_s > ABANDONED_RUN_S)
        )

    def _tell(self, node: NodeState) -> None:
        kept = tuple(worker.id for worker in node.workers.values() if worker.holds_components)
        self._bus.to_node(node.info.name, Keep(kept))
