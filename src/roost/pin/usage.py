"""The average use of one container, from its start or the watch's to its end or the watch's."""

import asyncio
import time
from contextlib import aclosing, suppress

from roost.formats.docker_stats import Stats, at_creation, parse_stats, stats_rates
from roost.host.docker.engine import Engine, EngineError
from roost.host.docker.kernel import MainProcess
from roost.host.docker.profiles import RETRY_S, stacked_devices
from roost.model.errors import InvalidInput
from roost.policy.cores.graph import Use

# Walking a large process tree takes milliseconds, so it is done less often as the watch goes on.
_MAX_WALK_INTERVAL_S = 10.0


class _Mean:
    def __init__(self) -> None:
        self._sum = self._weight = 0.0

    def add(self, value: float | None, weight: float) -> None:
        if value is not None:
            self._sum += value * weight
            self._weight += weight

    @property
    def value(self) -> float | None:
        return self._sum / self._weight if self._weight else None


class Meter:
    def __init__(self, started_s: float | None = None) -> None:
        """`started_s` is for a container that started during the watch: its counters were 0."""
        self._last = None if started_s is None else at_creation(started_s)
        self._cpu, self._memory, self._engine_io, self._process_io = (_Mean() for _ in range(4))
        # When its processes' disk bytes were last read, and how many they were.
        self._walked: tuple[float, int] | None = None

    async def follow(self, engine: Engine, container: str, process: MainProcess | None) -> None:
        """Read the container's statistics until cancelled."""
        began_s = due_s = time.monotonic()
        stacked = None if process is None else stacked_devices()
        while True:
            with suppress(EngineError, InvalidInput):
                async with aclosing(engine.stats(container)) as payloads:
                    async for payload in payloads:
                        self.take(parse_stats(payload, stacked))
                        if process is not None and (now_s := time.monotonic()) >= due_s:
                            self.take_process_io(now_s, await asyncio.to_thread(process.io_bytes))
                            due_s = now_s + min(_MAX_WALK_INTERVAL_S, (now_s - began_s) / 10)
            await asyncio.sleep(RETRY_S)

    def take(self, new: Stats | None) -> None:
        if new is not None:
            self._memory.add(new.sample.memory_bytes, 1)
            if self._last is not None and (rates := stats_rates(self._last, new)) is not None:
                self._cpu.add(rates.cpu_cores, rates.interval_s)
                self._engine_io.add(rates.io_bytes_per_s, rates.interval_s)
        self._last = new

    def take_process_io(self, at_s: float, total_bytes: int | None) -> None:
        if total_bytes is None:
            return
        if self._walked is not None:
            # The sum dips when a child is reaped in the middle of the walk.
            total_bytes = max(total_bytes, self._walked[1])
            interval_s = at_s - self._walked[0]
            self._process_io.add((total_bytes - self._walked[1]) / interval_s, interval_s)
        self._walked = (at_s, total_bytes)

    def use(self) -> Use:
        # On cgroup v1 the engine misses buffered writes; the processes miss `docker exec`.
        disk = [io.value for io in (self._engine_io, self._process_io) if io.value is not None]
        return Use(self._cpu.value, self._memory.value, max(disk, default=None))
