"""Reports the loss of the components that a worker kept between its calls.

The store lists such workers, so a later controller too can tell which are gone.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from roost.controller.apps.catalog import Catalog
from roost.controller.shell import Shell
from roost.model.errors import Unavailable
from roost.model.latest import Latest
from roost.records.entities import Holding
from roost.scheduler.calls.call import LiveCall
from roost.scheduler.events import HoldsComponents, HostsStarted, Save
from roost.store.sql import Store

MAX_TOLD_CALLS = 1024


class Holdings:
    def __init__(self, shell: Shell, catalog: Catalog, store: Store) -> None:
        self._shell = shell
        self._catalog = catalog
        self._store = store
        # By the worker's id.
        self._holdings: dict[int, Holding] = {}
        # The calls that were told of a loss. Their retries are told too, or a retry would hide the
        # loss.
        self._told: Latest[int, None] = Latest(MAX_TOLD_CALLS)

    async def restore(self) -> None:
        self._holdings = {int(each.name): each for each in await self._store.load_entities(Holding)}

    def note_hosts(self, hosts: Sequence[LiveCall]) -> None:
        self._shell.ask(HostsStarted(hosts))

    async def note_holding(self, call: LiveCall, *, holds: bool) -> None:
        """Note whether the worker of a call that is ending still has components."""
        if call.node is None or call.worker not in call.node.workers:
            return
        self._shell.ask(HoldsComponents(call, holds))
        record = call.record
        if not holds:
            await self._forget([call.worker])
        elif self._catalog.function(call.kind).keep_alive_s != 0:
            holding = Holding(record.namespace, str(call.worker), record.version, record.function)
            self._holdings[call.worker] = holding
            self._shell.ask(Save(holding))
            await self._shell.commit()

    async def take_loss(self, call: LiveCall) -> str | None:
        """The message that tells a call, once, that its function's components were lost."""
        record = call.record
        lost = [
            worker_id
            for worker_id, each in self._holdings.items()
            if (each.version, each.function) == (record.version, record.function)
            and not any(worker_id in node.workers for node in self._shell.view.nodes)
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
        """Forget the workers of replaced versions and ended runs, which no call will ask about."""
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

    async def _forget(self, worker_ids: Iterable[int]) -> None:
        for holding in [self._holdings.pop(each, None) for each in worker_ids]:
            if holding is not None:
                await self._store.delete_entity(holding)
