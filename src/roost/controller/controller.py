"""Joins a controller's parts, and runs its start, its periodic work and its stop."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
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
from roost.controller.apps.named import NamedComponents
from roost.controller.apps.origins import Origins
from roost.controller.apps.releases import Releases
from roost.controller.apps.runs import Runs
from roost.controller.apps.schedules import Schedules
from roost.controller.apps.secrets import Secrets
from roost.controller.apps.sent_functions import SentFunctions
from roost.controller.calls.calls import Calls
from roost.controller.calls.delays import Delays
from roost.controller.calls.idempotency import Idempotency
from roost.controller.calls.logs import Logs
from roost.controller.calls.queries import Queries
from roost.controller.calls.references import References
from roost.controller.calls.resent import ResentFilter
from roost.controller.calls.streams import Streams
from roost.controller.extension import EntityStore, Extension
from roost.controller.facade import Facade
from roost.controller.jobs.jobs import Jobs
from roost.controller.jobs.keyed import KeyedInputs
from roost.controller.members.access import Access
from roost.controller.members.members import Members
from roost.controller.members.roster import Roster
from roost.controller.metrics import Metrics
from roost.controller.records.back_pressure import BackPressure
from roost.controller.records.retention import Retention
from roost.controller.records.store_quota import StoreQuota
from roost.controller.records.transient_payloads import TransientPayloads
from roost.controller.settings import ControllerSettings
from roost.controller.shell import Shell
from roost.controller.warmth.warmth import Warmth
from roost.model.calls import Key
from roost.model.errors import Stopping, Unavailable
from roost.records.entities import Activity, RecentBegins
from roost.scheduler import events
from roost.scheduler.effects import Commit
from roost.scheduler.scheduler import CHORES, Scheduler
from roost.store.blobs.files import Blobs
from roost.store.sql import Store

TICK_S = 1.0
DRAIN_POLL_S = 0.02


class Controller:
    def __init__(
        self, settings: ControllerSettings, store: Store, blobs: Blobs, bus: Bus, secret: bytes
    ) -> None:
        """Wire the parts together. `secret` signs the credentials of workers and nodes."""
        access, catalog = Access(store), Catalog(settings, store, self._broadcast, secret)
        tenants, in_cluster = access.namespaces, settings.meeting is not None
        scheduler = Scheduler(settings, catalog, tenants, in_cluster=in_cluster)
        self._shell = shell = Shell(scheduler, store, bus, settings.clock)
        self.view, self.deposed, self.commit = shell.view, shell.deposed, shell.commit
        self.entities = EntityStore(shell, store)
        metrics = Metrics(shell, catalog)

        self._quota = quota = StoreQuota(
            settings.max_store_bytes, settings.max_records, blobs, tenants
        )
        self._transient = transient = TransientPayloads(store, blobs)
        pressure = BackPressure(shell, quota, transient, settings.max_queue)
        calls = Calls(shell, pressure, quota, transient)
        queries, logs = Queries(shell, store, transient, metrics), Logs(catalog, shell, store)
        keyed = KeyedInputs(shell, calls, pressure, catalog, store)
        jobs = Jobs(shell, keyed, catalog, queries, store, quota)
        delays = Delays(shell, store, catalog, calls, queries)
        named = NamedComponents(settings, shell, store, blobs, catalog, calls)
        retention = Retention(
            settings, store, shell, blobs, catalog, transient, quota,
            lambda: {job_id for _, job_id in jobs.feeder.jobs}, logs, named,
        )  # fmt: skip
        self._imports = imports = Imports(settings, shell, catalog, bus)
        schedules = Schedules(catalog, calls, shell, store)
        origins = Origins(catalog, self.entities, settings.web_domain)
        self.facade = Facade(
            settings=settings,
            view=shell.view,
            store=store,
            schedules=schedules,
            warmth=Warmth(settings, shell, catalog, store),
            metrics=metrics,
            calls=calls,
            idempotency=Idempotency(calls, shell, store, transient),
            queries=queries,
            jobs=jobs,
            delays=delays,
            references=References(shell, store, blobs, calls, queries, jobs, transient),
            streams=Streams(shell, bus, calls),
            logs=logs,
            blobs=blobs,
            retention=retention,
            commit=shell.commit,
            catalog=catalog,
            sent_functions=SentFunctions(catalog),
            releases=Releases(shell, catalog, imports, schedules, origins, delays),
            origins=origins,
            runs=Runs(shell, catalog, logs, bus),
            secrets=Secrets(shell, catalog, jobs, logs, delays, named),
            components=Components(shell, bus, metrics),
            holdings=Holdings(shell, catalog, store),
            named=named,
            access=access,
            roster=Roster(shell, Members(store, secret), catalog, imports, bus),
        )

        self._resent = ResentFilter(store, lambda message: shell.handle([message]))
        shell.effect_handlers[Commit] = quota.note_written
        shell.message_handlers |= {Output: logs.add, Heartbeat: self._on_heartbeat}
        if in_cluster:
            shell.message_handlers[Progress] = self._resent.take
        self._store = store
        self._bus = bus
        self._extensions: Sequence[Extension] = ()
        self._tasks: list[asyncio.Task[None]] = []
        self._planning: asyncio.Task[None] | None = None

    async def start(self, *extensions: Extension) -> None:
        parts, store, self._extensions = self.facade, self._store, extensions
        for part in (parts.catalog, parts.access, parts.catalog.vault, parts.roster.members):
            await part.restore()
        for extension in extensions:
            await extension.restore()
        await parts.holdings.restore()
        await parts.named.load()
        await parts.origins.restore()
        await parts.warmth.restore()
        parts.logs.next_cursor(above=(last_id := await store.last_id()))
        profiles, activities = await store.load_profiles(), await store.load_entities(Activity)
        await parts.schedules.restore()
        # Calls can fill a small disk before the first sweep.
        await parts.retention.measure_disk()
        unfinished, census = await store.unfinished_calls(), None
        if any(call.record.kept for call in unfinished):
            # Count the store now, or a job that was paused would run until the first sweep.
            census = await store.count(parts.settings.max_store_bytes)
        self._quota.end_census(census)
        begins = await store.load_entities(RecentBegins)
        self._shell.ask(events.Recover(last_id, unfinished, profiles, activities, begins))
        parts.named.adopt_hosts()
        await parts.delays.restore(embedded=parts.settings.embedded)
        self._bus.attach_controller(self._shell.post)
        self._supervise("delayed calls", parts.delays.run)
        self._supervise("periodic work", self._tick_forever)
        self._supervise("deleting records", parts.retention.run)
        self._repeat("deleting transient payloads", self._delete_transient)
        self._repeat("forgetting components", parts.holdings.forget_ended)
        self._repeat("forgetting unmade components", parts.named.forget_failed)
        if parts.settings.meeting is not None:
            self._repeat("confirming outcomes", self._confirm_outcomes)
        if not parts.settings.embedded:
            await parts.jobs.restore()
            self._supervise("schedules", parts.schedules.run)
            for extension in extensions:
                for name, loop in extension.loops.items():
                    self._supervise(name, loop)
            self._planning = self._supervise("forecasts", partial(parts.warmth.run, self._firings))

    async def drain(self, timeout_s: float, hurry: asyncio.Event) -> None:
        """Refuse new calls and let running ones finish. Queued calls that would not end stay."""
        if self._planning is not None:
            self._planning.cancel()
        began_s = time.monotonic()
        self._shell.ask(drain := events.Drain(began_s + timeout_s / 2))
        self.facade.streams.wake_all()
        while time.monotonic() < began_s + timeout_s and not hurry.is_set():
            self._shell.handle([drain, events.WAKE])
            if self.view.running <= self.facade.named.running_hosts:
                break
            await asyncio.sleep(DRAIN_POLL_S)
        # An embedded server always hurries, though nobody has told it to.
        is_embedded = self.facade.settings.embedded
        await self.facade.named.stop_own_hosts(asyncio.Event() if is_embedded else hurry)
        self._shell.ask(events.Stop())
        self._imports.abandon(Stopping())

    async def stop(self) -> None:
        """Store what is left and answer everyone who waits. Call it once the nodes have stopped."""
        tasks = [*self._tasks, *self._resent.tasks, *self.facade.jobs.feeder.tasks]
        tasks += self.facade.references.tasks
        await end_tasks(tasks + [task for each in self._extensions for task in each.tasks])
        self.facade.named.cut_links()
        self.facade.warmth.forecasts.stop()
        self.facade.warmth.save_history()
        self._shell.handle([events.Chore("saving profiles")])
        with reported("controller"), suppress(Unavailable):
            await self.commit()
            await self._transient.sweep(self.facade.retention.blobs_in_memory, (), everything=True)
            await self.facade.retention.save_reads()
        self.facade.queries.release_waiters()
        self.facade.logs.release_followers()
        self.facade.metrics.report_suppressed()

    def close(self) -> None:
        """Write no more. Call it before the store is closed."""
        self._shell.close()

    def _firings(self) -> Iterator[tuple[Key, float | None]]:
        yield from self.facade.schedules.due.items()
        for extension in self._extensions:
            yield from extension.functions_due()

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
        steps |= {"counting": self.facade.metrics.tick, "retiring versions": self._retire_versions}
        # In a cluster the leader steps down instead.
        if self.facade.settings.meeting is None:
            steps["following the store"] = self.facade.queries.release_stuck_waiters
        while True:
            await asyncio.sleep(TICK_S)
            for name, step in steps.items():
                with chore("controller", name):
                    step()

    def _retire_versions(self) -> None:
        in_use = {
            lane.kind.version for lane in self.view.lanes
        } | self.facade.jobs.versions_in_use()
        self.facade.catalog.retire_superseded(in_use)

    async def _confirm_outcomes(self) -> None:
        """Tell the nodes which of their messages are stored, so that they can forget those."""
        self._shell.wake()
        if not self._resent.tasks:
            confirm = self._bus.checkpoint()
            with suppress(Unavailable):
                await self.commit()
                confirm()

    async def _delete_transient(self) -> None:
        self._transient.renew(self.facade.retention.awaited_inputs)
        with suppress(Unavailable):
            await self._transient.sweep(self.facade.retention.blobs_in_memory, self.view.calls)
