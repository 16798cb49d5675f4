"""Writes calls' output to the store, and passes it on to whoever follows it."""

import asyncio
import time
from contextlib import suppress

from roost.bus.messages import Output
from roost.controller.apps.catalog import Catalog
from roost.controller.calls.queries import MAX_READS_AT_ONCE
from roost.controller.shell import Shell
from roost.model.apps import Version
from roost.model.calls import LogChunk
from roost.model.errors import Unavailable
from roost.model.latest import Latest
from roost.records.calls import Record
from roost.scheduler.calls.call import LiveCall
from roost.scheduler.events import Save
from roost.store.filters import LogFilter
from roost.store.sql import Store

# `roost run` asks for its output at least every 20 s, so one that has not for this long was killed.
RUN_SILENT_S = 30.0
MAX_HEARD_RUNS = 10_000
MAX_PREVIEWS = 1000


class Logs:
    def __init__(self, catalog: Catalog, shell: Shell, store: Store) -> None:
        # The id of each `roost run`'s latest chunk.
        self.run_cursors: dict[str, int] = {}
        self._catalog = catalog
        self._shell = shell
        self._store = store
        self._last_id = 0
        self._followers: dict[asyncio.Event, LogFilter] = {}
        self._heard_at = Latest[str, float](MAX_HEARD_RUNS)
        # By call: the attempt, and the end so far of a log that is past its head.
        self._previews = Latest[int, tuple[int, str]](MAX_PREVIEWS)
        self._released = False
        self._reading = asyncio.Semaphore(MAX_READS_AT_ONCE)

    def next_cursor(self, above: int = 0) -> int:
        """The id for a new chunk of output: the time in nanoseconds, and above all earlier ids."""
        self._last_id = max(self._last_id + 1, above + 1, time.time_ns())
        return self._last_id

    def preview_of(self, record: Record) -> str | None:
        attempt, text = self._previews.get(record.id) or (0, None)
        return text if record.status == "running" and attempt == record.attempts else None

    def add(self, output: Output) -> None:
        if output.is_preview:
            call = self._shell.view.calls.get(output.call)
            if call is not None and call.record.version == output.version:
                self._previews.keep(output.call, (call.record.attempts, output.text))
            return
        version = self._catalog.versions.get(output.version)
        # The output of a call that is done has been stored with it.
        if version is None or (output.resent and output.call not in self._shell.view.calls):
            return
        function = f"{version.app}.{output.function}"
        chunk = LogChunk(
            self.next_cursor(), output.call, version.namespace, function, version.id,
            output.stream, output.text,
        )  # fmt: skip
        self._shell.ask(Save(chunk))
        # A run that began under an earlier server has no cursor yet.
        if version.ephemeral and not self._catalog.has_ended(version):
            self.run_cursors[version.id] = chunk.id
        for arrived, which in self._followers.items():
            if (
                which.namespace == version.namespace
                and which.call in (None, chunk.call)
                and which.version in (None, version.id)
                and which.function in (None, function, version.app)
            ):
                arrived.set()

    async def run_cursor(self, run: Version) -> int:
        """The id of a run's latest chunk of output, which an earlier server may have stored."""
        if run.id in self.run_cursors:
            return self.run_cursors[run.id]
        latest = await self._store.read_logs(LogFilter(run.namespace, version=run.id), None, 1)
        return latest[-1].id if latest else 0

    async def read(
        self,
        which: LogFilter,
        after: int | None,
        limit: int,
        timeout_s: float,
        call: LiveCall | None = None,
    ) -> list[LogChunk]:
        """Read output. If there is none, wait up to `timeout_s` for some or for `call` to end."""
        deadline_s = time.monotonic() + timeout_s
        arrived = asyncio.Event()
        self._followers[arrived] = which
        if which.version is not None and which.version in self._catalog.versions:
            self._heard_at.keep(which.version, time.time())

        def wake(_: LiveCall) -> None:
            arrived.set()

        if call is not None:
            call.waiters.append(wake)
        try:
            while True:
                arrived.clear()
                has_ended = call is not None and call.is_done
                with suppress(Unavailable):
                    await self._shell.commit()
                async with self._reading:
                    chunks = await self._store.read_logs(which, after, limit)
                if chunks or has_ended or self._released or time.monotonic() >= deadline_s:
                    return chunks
                with suppress(TimeoutError):
                    await asyncio.wait_for(arrived.wait(), deadline_s - time.monotonic())
        finally:
            del self._followers[arrived]
            if call is not None:
                call.waiters.remove(wake)

    def followed_runs(self) -> set[str]:
        """The runs whose command still asks for output, which may be the only sign of life."""
        since, catalog = time.time() - RUN_SILENT_S, self._catalog
        heard = {version_id for version_id, at in self._heard_at.items() if at > since}
        heard.update(which.version for which in self._followers.values() if which.version)
        runs = [version for version in catalog.versions.values() if version.ephemeral]
        return {
            run.id
            for run in runs
            if run.id in heard or (run.id in self.run_cursors and run.created_at > since)
        } - catalog.finished_runs(0.0)

    def release_followers(self) -> None:
        self._released = True
        for arrived in self._followers:
            arrived.set()
