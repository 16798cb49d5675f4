"""Following a container's use through the Engine's stats, which come about once a second."""

import asyncio
import time
from contextlib import aclosing, suppress
from pathlib import Path
from typing import NamedTuple

from roost.formats.docker_stats import (
    Device,
    Stats,
    at_creation,
    parse_stats,
    read_time_s,
    stats_rates,
)
from roost.host.docker.engine import Engine, EngineError
from roost.model.errors import InvalidInput
from roost.model.usage import Rates

RETRY_S = 1.0


class Interval(NamedTuple):
    """The use between a container's last two readings."""

    rates: Rates
    memory_bytes: int | None
    # When the second arrived, on time.monotonic().
    ended_s: float


class ContainerProfile:
    """Follows a container's stats in the background, so that `latest` never waits."""

    def __init__(self, engine: Engine, container: str) -> None:
        # None while it is not running, or the Engine is silent.
        self.latest: Interval | None = None
        self._engine = engine
        self._container = container
        self._last: Stats | None = None

    async def follow(self) -> None:
        """Keep `latest` up to date until the container has been removed."""
        while True:
            with suppress(EngineError, InvalidInput):
                if (details := await self._engine.container(self._container)) is None:
                    return
                if self._last is None and (created_s := read_time_s(details.get("Created"))):
                    self._last = at_creation(created_s)
                stacked = stacked_devices()
                async with aclosing(self._engine.stats(self._container)) as payloads:
                    async for payload in payloads:
                        self.take(parse_stats(payload, stacked))
            self.latest = None
            await asyncio.sleep(RETRY_S)

    def take(self, new: Stats | None) -> None:
        if new is None:
            # If it starts again, so do its counters.
            self.latest = self._last = None
            return
        if self._last is not None and (rates := stats_rates(self._last, new)) is not None:
            self.latest = Interval(rates, new.sample.memory_bytes, time.monotonic())
        self._last = new


def stacked_devices() -> set[Device]:
    """The block devices that lie on others, as LVM's and RAID's do."""
    devices = set()
    for lower in Path("/sys/block").glob("*/slaves/*"):
        with suppress(OSError, ValueError):
            major, minor = (lower.parent.parent / "dev").read_text().split(":")
            devices.add((int(major), int(minor)))
    return devices
