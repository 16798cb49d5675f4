"""The facade that routes see, and the controller's start, periodic work and stop."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from functools import partial

from roost.bus.messages import Heartbeat, Output, Progress, ToNode
from roost.bus.supervision import chore, repeat, reported, supervise
from roost.bus.tasks import end_tasks
from roost.bus.transport import Bus
from roost.controller.apps.catalog import Catalog
from roost.controller.apps.components import Components
from roost.controller.apps.holdings import Holdings
from roost.controller.apps.imports import Imports
from roost.controller.apps.releases import Releases
from roost.controller.apps.runs import Runs
from roost.controller.apps.schedules import Schedules
from roost.controller.apps.secret_users import why_needed
from roost.controller.calls.calls import Calls
from roost.controller.calls.idempotency import Idempotency
from roost.controller.calls.logs import Logs
from roost.controller.calls.queries import Queries
from roost.controller.calls.resent import Resent
from roost.controller.jobs.jobs import Jobs
from roost.controller.jobs.keyed import KeyedInputs
from roost.controller.members.access import Access
from roost.controller.members.members import Members
from roost.controller.members.roster import Roster
from roost.controller.metrics import Metrics
from roost.controller.records.back_pressure import BackPressure
from roost.controller.records.retention import Retention
from roost.controller.records.room import Room
from roost.controller.records.transient_payloads import TransientPayloads
from roost.controller.settings import ControllerSettings
from roost.controller.shell import Shell
from roost.controller.warmth.warmth import Warmth
from roost.controller.whisk.whisk import Whisk
from roost.model.errors import Stopping, Unavailable
from roost.records.entities import Activity
from roost.scheduler import events
from roost.scheduler.effects import Commit
from roost.scheduler.scheduler import CHORES, Scheduler
from roost.store.blobs.files import Blobs
from roost.store.interface import Store

TICK_S = 1.0
DRAIN_POLL_S = 0.02


class Controller:
    def __init__(
        self, settings: ControllerSettings, store: Store, blobs: Blobs, bus: Bus, secret: bytes
    ) -> None:
        """`secret` signs the credentials of workers and nodes."""
        self.settings, self.store, self.blobs = settings, store, blobs
        # Why the bus carries no messages, while that is so.
        self.bus_outage: str | None = None
        self.access = Access(store)
        self.catalog = catalog = Catalog(settings, store, self._broadcast, secret)
        tenants, in_cluster = self.access.namespaces, settings.meeting is not None
        scheduler = Scheduler(settings, catalog, tenants, in_cluster=in_cluster)
        self._shell = shell = Shell(scheduler, store, bus, settings.clock)
        self.view, self.deposed, self.commit = shell.view, shell.deposed, shell.commit
        self.metrics = Metrics(shell, catalog)

        self._room = room = Room(settings.max_store_bytes, settings.max_records, blobs, tenants)
        self._transient = transient = TransientPayloads(store, blobs)
        pressure = BackPressure(shell, room, transient, settings.max_queue)
        self.calls = calls = Calls(shell, pressure, room, transient)
        self.idempotency = Idempotency(calls, shell, store, transient)
        self.queries = Queries(shell, store, transient, self.metrics)
        self.logs = Logs(catalog, shell, store)
        keyed = KeyedInputs(shell, calls, pressure, catalog, store)
        self.jobs = Jobs(shell, keyed, catalog, self.queries, store, room)
        self.retention = Retention(
            settings, store, shell, blobs, catalog, transient, room,
            lambda: {job_id for _, job_id in self.jobs.feeder.jobs}, self.logs,
        )  # fmt: skip

        self._imports = Imports(settings, shell, catalog, bus)
        self.schedules = Schedules(catalog, calls, shell, store)
        self.releases = Releases(shell, catalog, self._imports, self.schedules)
        self.runs = Runs(shell, catalog, self.logs, bus)
        self.components = Components(shell, bus, self.metrics)
        self.holdings = Holdings(shell, catalog, store)
        self.roster = Roster(shell, Members(store, secret), catalog, self._imports, bus)
        self.warmth = Warmth(settings, shell, catalog, store)
        self.whisk = Whisk(catalog, self.access, calls, self.queries, shell, store, blobs)

        self._resent = Resent(store, lambda message: shell.handle([message]))
        shell.performers[Commit] = room.note_written
        shell.takers |= {Output: self.logs.add, Heartbeat: self._on_heartbeat}
        if in_cluster:
            shell.takers[Progress] = self._resent.take
        self._bus = bus
        self._tasks: list[asyncio.Task[None]] = []
        self._planning: asyncio.Task[None] | None = None

    async def start(self) -> None:
        store = self.store
        for part in (self.catalog, self.access, self.catalog.vault, self.roster.members):
            await part.restore()
        await self.whisk.restore()
        await self.holdings.restore()
        self.logs.next_cursor(above=(last_id := await store.last_id()))
        profiles, activities = await store.load_profiles(), await store.load_entities(Activity)
        await self.schedules.restore()
        unfinished, census = await store.unfinished_calls(), None
        if any(call.record.kept for call in unfinished):
            # Or a job that was paused would run until the first sweep.
            census = await store.count(self.settings.max_store_bytes)
        self._room.end_census(census)
        self._shell.ask(events.Recover(last_id, unfinished, profiles, activities))
        self._bus.attach_controller(self._shell.post)
        self._supervise("periodic work", self._tick_forever)
        self._supervise("deleting records", self.retention.run)
        self._repeat("deleting unkept payloads", self._delete_transient)
        self._repeat("forgetting components", self.holdings.forget_ended)
        if self.settings.meeting is not None:
            self._repeat("confirming outcomes", self._confirm_outcomes)
        if not self.settings.embedded:
            await self.jobs.restore()
            self._supervise("schedules", self.schedules.run)
            self._supervise("alarms", partial(self.whisk.alarms.run, self.whisk.firings))
            self._planning = self._supervise("forecasts", partial(self.warmth.run, self._firings))

    async def drain(self, timeout_s: float, hurry: asyncio.Event) -> None:
        """Refuse new calls and let running ones finish. Queued ones that do not fit stay stored."""
        if self._planning is not None:
            self._planning.cancel()
        began_s = time.monotonic()
        self._shell.ask(drain := events.Drain(began_s + timeout_s / 2))
        while time.monotonic() < began_s + timeout_s and not hurry.is_set():
            self._shell.handle([drain, events.WAKE])
            if not self.view.running:
                break
            await asyncio.sleep(DRAIN_POLL_S)
        self._shell.ask(events.Stop())
        self._imports.abandon(Stopping())

    async def stop(self) -> None:
        """Store what is left and answer everyone who waits. Call it once the nodes have stopped."""
        parts = (self._resent, self.jobs.feeder, self.whisk.invocations)
        await end_tasks([*self._tasks, *(task for part in parts for task in part.tasks)])
        self.warmth.forecasts.stop()
        self._shell.handle([events.Chore("saving profiles")])
        with reported("controller"), suppress(Unavailable):
            await self.commit()
            await self._transient.sweep(self.retention.blobs_in_memory, (), everything=True)
            await self.retention.save_reads()
        self.queries.release_waiters()
        self.logs.release_followers()
        self.metrics.report_suppressed()

    def close(self) -> None:
        """Write no more. Call it before the store is closed."""
        self._shell.close()

    async def set_secret(self, namespace: str, name: str, value: str) -> None:
        if await self.catalog.vault.set(namespace, name, value):
            self._shell.ask(events.SecretChanged(namespace, name))

    async def delete_secret(self, namespace: str, name: str) -> None:
        await self.catalog.vault.delete(namespace, name, lambda: self._why_needed(namespace, name))
        self._shell.ask(events.SecretChanged(namespace, name))

    def _why_needed(self, namespace: str, secret: str) -> str | None:
        catalog = self.catalog
        records = (call.record for call in self.view.calls.values())
        return why_needed(
            secret,
            (version for version in catalog.versions.values() if version.namespace == namespace),
            deployed={version.id for version in catalog.current.values()},
            with_calls={record.version for record in records if not record.is_final},
            with_jobs=self.jobs.versions_in_use(),
            under_way=catalog.staged | self.logs.followed_runs(),
        )

    def _firings(self) -> Iterator[tuple[events.Key, float | None]]:
        yield from self.schedules.due.items()
        yield from self.whisk.alarms.functions_due()

    def _broadcast(self, message: ToNode) -> None:
        for name in self.view.nodes_by_name:
            self._bus.to_node(name, message)

    def _on_heartbeat(self, message: Heartbeat) -> None:
        with chore("controller", "taking in heartbeats"):
            self._shell.ask(message)

    def _supervise(self, name: str, run: Callable[[], Awaitable[None]]) -> asyncio.Task[None]:
        self._tasks.append(supervise("controller", name, run))
        return self._tasks[-1]

    def _repeat(self, name: str, work: Callable[[], Awaitable[None]]) -> None:
        self._tasks.append(asyncio.create_task(repeat("controller", name, work, TICK_S)))

    async def _tick_forever(self) -> None:
        steps: dict[str, Callable[[], object]] = {
            name: partial(self._shell.ask, events.Chore(name)) for name in CHORES
        }
        steps |= {"counting": self.metrics.tick, "retiring versions": self._retire_versions}
        # In a cluster the leader steps down instead.
        if self.settings.meeting is None:
            steps["following the store"] = self.queries.release_stuck_waiters
        while True:
            await asyncio.sleep(TICK_S)
            for name, step in steps.items():
                with chore("controller", name):
                    step()

    def _retire_versions(self) -> None:
        in_use = {lane.kind.version for lane in self.view.lanes} | self.jobs.versions_in_use()
        self.catalog.retire_superseded(in_use)

    async def _confirm_outcomes(self) -> None:
        """Tell the nodes which of their messages are stored, so that they can forget those."""
        self._shell.wake()
        if not self._resent.tasks:
            confirm = self._bus.checkpoint()
            with suppress(Unavailable):
                await self.commit()
                confirm()

    async def _delete_transient(self) -> None:
        with suppress(Unavailable):
            await self._transient.sweep(self.retention.blobs_in_memory, self.view.calls)
