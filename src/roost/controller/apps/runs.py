"""Ends a run: cancels its calls, and lets its workers exit as plain processes do."""

import asyncio
import time
from contextlib import suppress

from roost.bus.messages import Vacate, Vacated
from roost.bus.transport import Bus
from roost.controller.apps.catalog import Catalog
from roost.controller.calls.logs import Logs
from roost.controller.shell import Shell
from roost.model.limits import RETIRE_GRACE_S
from roost.scheduler.calls.call import LiveCall
from roost.scheduler.events import CancelCalls

# A node answers a moment after the grace at the latest.
VACATE_WITHIN_S = RETIRE_GRACE_S + 5
LOST_NODE_POLL_S = 0.25


class Runs:
    def __init__(self, shell: Shell, catalog: Catalog, logs: Logs, bus: Bus) -> None:
        self._shell = shell
        self._view = shell.view
        self._catalog = catalog
        self._logs = logs
        self._bus = bus
        # For each wait for a version's workers: the version, and the nodes yet to answer.
        self._vacating: dict[asyncio.Event, tuple[str, set[str]]] = {}
        shell.message_handlers[Vacated] = self._on_vacated

    def calls_of(self, version_id: str, *, detached: bool) -> list[LiveCall]:
        """A run's unfinished calls, with or without those of jobs that outlast it.

        Hosts of components and delayed calls are left out, since nobody should wait for them.
        """
        return [
            call
            for call in self._view.calls.values()
            if call.record.version == version_id
            and not (call.kind.node or call.record.is_delayed)
            and (detached or not call.record.detached)
        ]

    def end(self, version_id: str) -> None:
        calls = [call for call in self._view.calls.values() if call.record.version == version_id]
        own = [call for call in calls if call.record.component is None]
        self._shell.ask(CancelCalls([c for c in own if c.kind.node or not c.record.detached]))
        self._catalog.end_run(version_id)
        self._logs.run_cursors.pop(version_id, None)

    async def vacate(self, version: str) -> None:
        """Retire a version's idle workers on every node, and wait until they have exited."""
        answered, asked = asyncio.Event(), set(self._view.nodes_by_name)
        self._vacating[answered] = version, asked
        until_s = time.monotonic() + VACATE_WITHIN_S
        try:
            for name in list(asked):
                self._bus.to_node(name, Vacate(version))
            while asked & self._view.nodes_by_name.keys() and time.monotonic() < until_s:
                answered.clear()
                with suppress(TimeoutError):
                    await asyncio.wait_for(answered.wait(), LOST_NODE_POLL_S)
        finally:
            del self._vacating[answered]

    def _on_vacated(self, message: Vacated) -> None:
        for answered, (version, asked) in self._vacating.items():
            if version == message.version:
                asked.discard(message.node)
                answered.set()
