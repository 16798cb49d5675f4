"""The controller's parts joined together, the messages that reach them, and its start and stop."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from operator import attrgetter
from random import Random

from roost.bus.messages import (
    Advice,
    Heartbeat,
    Hello,
    Left,
    Loaded,
    Output,
    Progress,
    Ready,
    ToController,
    Vacated,
)
from roost.bus.supervision import chore, repeat, report, reported
from roost.bus.tasks import end_tasks
from roost.bus.transport import Bus
from roost.controller.access import Access
from roost.controller.activity import Activities
from roost.controller.calls import Calls
from roost.controller.catalog import Catalog
from roost.controller.causes import Causes
from roost.controller.cluster import Cluster
from roost.controller.components import Components
from roost.controller.counts import Counts
from roost.controller.dispatcher import Dispatcher
from roost.controller.fleet import Fleet
from roost.controller.fusion import Fusion
from roost.controller.holders import Holders
from roost.controller.jobs import Jobs
from roost.controller.journal import Journal
from roost.controller.live import Ids, LiveCall
from roost.controller.logs import Logs
from roost.controller.members import Members
from roost.controller.paused_calls import PausedCalls
from roost.controller.profiles import Key, Profiles
from roost.controller.queries import Queries
from roost.controller.recovery import Recovery
from roost.controller.releases import Releases
from roost.controller.repeats import Repeats
from roost.controller.resent import Resent
from roost.controller.retention import Retention
from roost.controller.room import Room
from roost.controller.roster import Roster
from roost.controller.schedules import Schedules
from roost.controller.secret_users import why_needed
from roost.controller.settings import ControllerSettings
from roost.controller.shares import Shares
from roost.controller.unkept import Unkept
from roost.controller.warming import Warmer
from roost.controller.warmth import Warmth
from roost.controller.whisk.whisk import Whisk
from roost.model.errors import Stopping, Unavailable
from roost.model.limits import MAX_FUNCTIONS_PER_APP
from roost.model.nodes import WorkerReport
from roost.policy.nodes.state import WorkerState
from roost.policy.nodes.turns import Turns
from roost.store.blobs import Blobs
from roost.store.records import Store

TICK_S = 1.0
DRAIN_POLL_S = 0.02


class Controller:
    def __init__(
        self, settings: ControllerSettings, store: Store, blobs: Blobs, bus: Bus, secret: bytes
    ) -> None:
        """`secret` signs the credentials of workers and nodes."""
        self.settings = settings
        # Why the bus carries no messages, while that is so.
        self.bus_outage: str | None = None
        self.blobs = blobs
        self.ids = Ids()
        # Another machine forgets an outcome once it is committed.
        sync_all = settings.fsync or settings.meeting is not None
        self.journal = journal = Journal(store, sync_all=sync_all)
        self.cluster = Cluster()
        self.catalog = catalog = Catalog(settings, store, bus, self.cluster, secret)
        self.counts = counts = Counts(catalog)
        rng = Random(settings.seed)
        self.profiles = Profiles({}, journal, rng)
        turns: Turns[LiveCall] = Turns(settings.policy, rng, attrgetter("priority_deadline_s"))
        self.access, self.vault = Access(store), catalog.vault
        self.fleet = fleet = Fleet(settings, self.cluster, catalog, self.vault, bus, counts)
        self._activities = Activities(journal, store, settings.clock_min)
        causes = Causes(catalog, self.cluster, self._activities)
        self.shares = Shares(self.cluster, self.profiles, self.access, counts)
        self.dispatcher = Dispatcher(
            turns, self.cluster, fleet, self.profiles, causes, self.shares, journal, bus, self.ids,
            counts,
        )  # fmt: skip
        self.unkept = unkept = Unkept(store, blobs)
        self._warmer = Warmer(self.cluster, catalog, fleet, self.profiles, bus, self.ids, counts)
        self.fusion = Fusion(
            catalog, self.dispatcher, fleet, self._warmer, self.shares, journal, bus, self.ids,
            counts,
        )  # fmt: skip
        self.room = room = Room(
            settings.max_store_bytes, settings.max_records, blobs, self.access.namespaces
        )
        journal.on_written = room.note_written
        self.calls = calls = Calls(
            settings, catalog, self.dispatcher, self.profiles, journal, self.ids, unkept,
            self.fusion, self.shares, counts, room,
        )  # fmt: skip
        room.on_change = unkept.on_full = PausedCalls(calls, room, unkept).review
        room.on_read = unkept.note_read
        self._recovery = Recovery(settings, calls, catalog, self.dispatcher, self.shares, self.ids)
        self._resent = Resent(store, self._on_progress)
        self.queries = Queries(calls, journal, store, unkept)
        self.logs = Logs(catalog, journal, store, self.ids)
        self.components = Components(journal, bus, self.ids, counts)
        self.holders = Holders(
            catalog, calls, self.cluster, self.dispatcher, fleet, journal, store, bus
        )
        self.jobs = Jobs(calls, catalog, self.queries, journal, store, room, self._recovery.wake)
        self.schedules = Schedules(catalog, calls, journal, store)
        self.releases = Releases(catalog, self.vault, self._warmer, self.schedules)
        self.repeats = Repeats(calls, journal, store, unkept)
        self.roster = Roster(
            Members(store, secret), self.cluster, calls, self._recovery, self.dispatcher, catalog,
            fleet, self._warmer, journal, bus, counts,
        )  # fmt: skip
        self.whisk = Whisk(
            catalog, self.access, calls, self.queries, journal, self.cluster, store, blobs
        )
        self.warmth = Warmth(
            settings, catalog, self.cluster, fleet, self._warmer, self.profiles, self._firings,
            self._activities, causes, bus, counts,
        )  # fmt: skip
        self.retention = Retention(
            settings, store, journal, blobs, catalog, lambda: list(calls.live.values()), unkept,
            room, lambda: {job_id for _, job_id in self.jobs.feeder.jobs},
            self.logs, self.profiles, (causes.forget, self.shares.forget),
        )  # fmt: skip
        self.store = store
        self._bus = bus
        self._lost: set[str] = set()
        self._tasks: list[asyncio.Task[None]] = []
        self._planning: asyncio.Task[None] | None = None

    async def start(self) -> None:
        self.ids.last = await self.store.last_id()
        self.profiles.by_key.update(await self.store.load_profiles())
        await self.catalog.restore()
        await self.access.restore()
        await self.vault.restore()
        await self.roster.members.restore()
        await self.whisk.restore()
        await self.schedules.restore()
        await self.holders.restore()
        await self._activities.restore()
        unfinished, census = await self.store.unfinished_calls(), None
        if any(call.record.kept for call in unfinished):
            # Or a job that was paused would run until the first sweep.
            census = await self.store.count(self.settings.max_store_bytes)
        self._recovery.recover(unfinished)
        self.room.end_census(census)
        self._bus.attach_controller(self._receive)
        self._tasks.append(asyncio.create_task(self._tick_forever()))
        deleting = repeat("controller", "deleting unkept payloads", self._delete_unkept, TICK_S)
        self._tasks.append(asyncio.create_task(deleting))
        ended = repeat("controller", "forgetting components", self.holders.forget_ended, TICK_S)
        self._tasks.append(asyncio.create_task(ended))
        self._tasks.append(asyncio.create_task(self.retention.run()))
        if not self.settings.embedded:
            await self.jobs.restore()
            self._tasks.append(asyncio.create_task(self.schedules.run()))
            self._tasks.append(asyncio.create_task(self.whisk.alarms.run(self.whisk.firings)))
            self._planning = asyncio.create_task(self.warmth.run())
            self._tasks.append(self._planning)

    async def drain(self, timeout_s: float, hurry: asyncio.Event) -> None:
        """Refuse new calls and let running ones finish. Queued ones that do not fit stay stored."""
        self.calls.draining = True
        if self._planning is not None:
            self._planning.cancel()
        began_s = time.monotonic()
        self.dispatcher.start_until_s = began_s + timeout_s / 2
        while time.monotonic() < began_s + timeout_s and not hurry.is_set():
            self.dispatcher.dispatch()
            if not self.dispatcher.running:
                break
            await asyncio.sleep(DRAIN_POLL_S)
        self.dispatcher.stopped = True
        self.catalog.abandon_imports(Stopping())

    async def stop(self) -> None:
        """Store what is left and answer everyone who waits. Call it once the nodes have stopped."""
        await end_tasks(
            [
                *self._tasks,
                *self._resent.tasks,
                *self.jobs.feeder.tasks,
                *self.whisk.invocations.tasks,
            ]
        )
        self.warmth.forecasts.stop()
        with reported("controller"):
            self.profiles.save_changed()
        with reported("controller"), suppress(Unavailable):
            await self.journal.commit()
            await self.unkept.sweep(self.retention.blobs_in_memory, (), everything=True)
            await self.retention.save_reads()
        self.queries.release_waiters()
        self.logs.release_followers()
        self.counts.report_suppressed()

    def calls_of(self, version_id: str, *, detached: bool) -> list[LiveCall]:
        """A run's unfinished calls, with or without those of jobs that outlast it.

        The hosts of components are left out, since they do not finish by being waited for.
        """
        return [
            call
            for call in self.calls.live.values()
            if call.record.version == version_id
            and not call.kind.node
            and (detached or not call.record.detached)
        ]

    def end_run(self, version_id: str) -> None:
        for call in [c for c in self.calls.live.values() if c.record.version == version_id]:
            if call.kind.node or not call.record.detached:
                self.calls.cancel(call)
        self.catalog.end_run(version_id)
        self.logs.run_cursors.pop(version_id, None)

    async def set_secret(self, namespace: str, name: str, value: str) -> None:
        if await self.vault.set(namespace, name, value):
            self.fleet.outdate(namespace, name)
            self.fusion.review()
            self._keep_warm()

    async def delete_secret(self, namespace: str, name: str) -> None:
        await self.vault.delete(namespace, name, lambda: self._why_needed(namespace, name))
        self.fleet.outdate(namespace, name)
        self.fusion.review()

    def _why_needed(self, namespace: str, secret: str) -> str | None:
        catalog = self.catalog
        records = (call.record for call in self.calls.live.values())
        return why_needed(
            secret,
            (version for version in catalog.versions.values() if version.namespace == namespace),
            deployed={version.id for version in catalog.current.values()},
            with_calls={record.version for record in records if not record.is_final},
            with_jobs=self.jobs.versions_in_use(),
            under_way=catalog.staged_versions() | self.logs.followed_runs(),
        )

    def _firings(self) -> Iterator[tuple[Key, float | None]]:
        yield from self.schedules.due.items()
        yield from self.whisk.alarms.functions_due()

    def _keep_warm(self) -> None:
        if not (self.settings.embedded or self.calls.draining):
            self._warmer.keep_minimums()

    def _receive(self, message: ToController) -> None:
        try:
            self._handle(message)
        except Exception as error:
            failure = report("controller", error)
            if isinstance(message, Loaded):
                self.catalog.on_loaded(Loaded(message.version, failure=failure))
            elif isinstance(message, Ready):
                self._warmer.on_gone(message.worker, failure)

    def _handle(self, message: ToController) -> None:
        match message:
            case Progress():
                self._resent.take(message)
            case Output():
                if not message.resent or message.call in self.calls.live:
                    self.logs.add(message)
            case Ready():
                if (node := self.cluster.by_name.get(message.node)) is not None:
                    node.started(message.worker)
                    self._warmer.on_ready(message.worker)
                    self.dispatcher.schedule()
            case Heartbeat():
                with chore("controller", "taking in heartbeats"):
                    self._on_heartbeat(message)
            case Loaded():
                self._learn_import(message)
                self.catalog.on_loaded(message)
            case Hello():
                self.roster.on_hello(message)
                self.fusion.on_new_session(self.cluster.by_name[message.info.name])
                self.holders.on_new_session(self.cluster.by_name[message.info.name])
            case Vacated():
                self.fleet.on_vacated(message)
            case Advice():
                self.components.on_advice(message)
            case Left():
                if (node := self.cluster.by_name.get(message.node)) is not None:
                    self.roster.lose(node, message.how, message.undelivered_from)

    def _on_progress(self, message: Progress) -> None:
        if (node := self.cluster.by_name.get(message.node)) is None:
            return
        try:
            self.calls.on_progress(message, node)
        except Exception as error:
            self.calls.crash_reported(message, error)
            if message.worker_gone:
                node.forget(message.worker)
        if message.worker_gone:
            self._warmer.on_gone(message.worker, message.failure)

    def _learn_import(self, loaded: Loaded) -> None:
        """A deploy's import says how early to load the app, before any call has been cold."""
        version = self.catalog.versions.get(loaded.version)
        if version and not version.ephemeral and loaded.manifest and loaded.import_s is not None:
            for spec in loaded.manifest.functions[:MAX_FUNCTIONS_PER_APP]:
                key = (version.namespace, f"{version.app}.{spec.name}")
                self.profiles.learn_start(key, "cold", loaded.import_s)

    def _on_heartbeat(self, message: Heartbeat) -> None:
        name, now_s = message.info.name, time.monotonic()
        if name in self._lost:
            self._lost.discard(name)
            self._bus.disconnect(name)
            return
        if (node := self.cluster.by_name.get(name)) is not None:
            self.counts.note_pins(node, message.report.pins)
        self.profiles.zygote_bytes.update(message.report.loaded)
        running: dict[Key, list[tuple[WorkerState, WorkerReport]]] = {}
        for worker, seen in self.cluster.hear(message, now_s):
            kind = worker.request.kind
            # What a worker of several calls uses says little about one of them.
            if kind.concurrency == 1 and (version := self.catalog.versions.get(kind.version)):
                running.setdefault((version.namespace, kind.function), []).append((worker, seen))
        for key, calls in running.items():
            self.profiles.glimpse(key, calls, now_s)
        self.dispatcher.reconsider()

    async def _tick_forever(self) -> None:
        steps: dict[str, Callable[[], object]] = {
            "finding lost nodes": self._lose_silent_nodes,
            "tending nodes": self.roster.tick,
            "counting": self.counts.tick,
            "forgetting zygotes": lambda: self.profiles.forget_zygotes(self.catalog.versions),
            "reviewing fusions": self.fusion.review,
            "reviewing components": self.holders.review,
            "following the store": self._follow_store,
            "saving profiles": self.profiles.save_changed,
            "retiring versions": self._retire_versions,
            "keeping min_warm": self._keep_warm,
            "dispatching": self.dispatcher.schedule,
        }
        while True:
            await asyncio.sleep(TICK_S)
            for name, step in steps.items():
                with chore("controller", name):
                    step()

    def _lose_silent_nodes(self) -> None:
        for node in () if self._bus.watches_members else self.cluster.tick():
            self._lost.add(node.info.name)
            self.roster.lose(node, "stopped sending heartbeats")

    def _follow_store(self) -> None:
        if self.journal.error is None and not self._resent.tasks:
            self.journal.after_commit(self._bus.checkpoint())
        if self.settings.meeting is None:
            # In a cluster the leader steps down instead.
            self.queries.release_stuck_waiters()

    def _retire_versions(self) -> None:
        in_use = self.dispatcher.versions_in_use() | self.jobs.versions_in_use()
        self.catalog.retire_superseded(in_use)

    async def _delete_unkept(self) -> None:
        with suppress(Unavailable):
            await self.unkept.sweep(self.retention.blobs_in_memory, self.calls.live)
