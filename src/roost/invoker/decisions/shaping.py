"""The flow controller for containers' own traffic. It runs while some container has a claim."""

import asyncio
import math
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TYPE_CHECKING

from roost.bus.supervision import RETRY_S, report
from roost.host.docker.engine import Engine, EngineError
from roost.host.docker.kernel import MainProcess
from roost.host.machine import uplink_bytes
from roost.model import events
from roost.model.shares import BEST_EFFORT, Claim
from roost.policy.shares.flows.shaping import LinkShares, Use

if TYPE_CHECKING:
    from roost.host.network.tc import Shaper

STEP_S = 0.2
# Smaller changes are not worth a message to the kernel.
LEAST_CHANGE = 1.02
OUTWARD, INWARD = 0, 1
# The data port, and all else on the machine, count as one more flow.
_THE_REST = Claim(tenant="")


class _Shaped:
    def __init__(self, shaper: "Shaper") -> None:
        self.shaper = shaper
        self.limits = [math.inf, math.inf]
        self._read_s, self._queues = time.monotonic(), shaper.queues()

    def rates(self) -> list[float]:
        """The rate of each shaped direction since the previous call of this method."""
        before_s, before = self._read_s, self._queues
        self._read_s, self._queues = time.monotonic(), self.shaper.queues()
        return [
            max(now.sent_bytes - then.sent_bytes, 0) / (self._read_s - before_s)
            for now, then in zip(self._queues, before, strict=True)
        ]

    def limit(self, direction: int, bytes_per_s: float) -> None:
        if not 1 / LEAST_CHANGE < bytes_per_s / self.limits[direction] < LEAST_CHANGE:
            self.shaper.limit(direction, bytes_per_s)
            self.limits[direction] = bytes_per_s


class Shaping:
    """Shapes the traffic of one node's containers, by their ids, on a thread of its own."""

    def __init__(self, link_bytes_per_s: float, engine: Engine) -> None:
        self._link_bytes_per_s = link_bytes_per_s
        self._engine = engine
        self._claims: dict[str, Claim] = {}
        self._pids: dict[str, int] = {}
        self._task: asyncio.Task[None] | None = None
        self._shaped: dict[str, _Shaped] = {}
        self._given_up: set[str] = set()
        self._said: set[str] = set()

    def claim(self, container: str, claim: Claim) -> None:
        """Set a container's claim. Every running container needs one, if only best effort."""
        self._claims[container] = claim
        if self._task is None and self._is_needed():
            self._task = asyncio.create_task(self._run())

    def forget(self, container: str) -> None:
        self._claims.pop(container, None)
        self._pids.pop(container, None)

    def _is_needed(self) -> bool:
        return any(each._replace(min_cores=0.0) != BEST_EFFORT for each in self._claims.values())

    async def _run(self) -> None:
        try:
            await self._shape_while_needed()
        except Exception as error:
            report("invoker", error)
            await asyncio.sleep(RETRY_S)
        self._task = asyncio.create_task(self._run()) if self._is_needed() else None

    async def _shape_while_needed(self) -> None:
        loop = asyncio.get_running_loop()
        with ThreadPoolExecutor(1, thread_name_prefix="roost-shape") as thread:
            try:
                await loop.run_in_executor(thread, self._begin)
                while self._is_needed():
                    for container in self._claims.keys() - self._pids.keys():
                        await self._look_up(container)
                    wanted = {c: (pid, self._claims[c]) for c, pid in self._pids.items()}
                    await loop.run_in_executor(thread, self._step, wanted)
                    await asyncio.sleep(STEP_S)
            finally:
                await loop.run_in_executor(thread, self._follow, {})

    async def _look_up(self, container: str) -> None:
        """Find a container's first process, which is 0 once the container has ended."""
        with suppress(EngineError):
            details = await self._engine.container(container)
            if container in self._claims:
                self._pids[container] = details["State"]["Pid"] if details else 0

    # On the thread.

    def _begin(self) -> None:
        self._links = [LinkShares(self._link_bytes_per_s) for _ in (OUTWARD, INWARD)]
        self._stepped_s, self._uplink = time.monotonic(), uplink_bytes()

    def _step(self, wanted: dict[str, tuple[int, Claim]]) -> None:
        self._follow({container: pid for container, (pid, _) in wanted.items()})
        rates = {}
        for container, shaped in self._shaped.items():
            with suppress(OSError):
                rates[container] = shaped.rates()
        before_s, before = self._stepped_s, self._uplink
        self._stepped_s, self._uplink = time.monotonic(), uplink_bytes()
        dt_s = self._stepped_s - before_s
        for way, link in enumerate(self._links):
            uses = {
                container: Use(wanted[container][1], own[way], self._shaped[container].limits[way])
                for container, own in rates.items()
                if way < len(own)
            }
            rest = (self._uplink[way] - before[way]) / dt_s
            rest -= sum(use.bytes_per_s for use in uses.values())
            limits = link.limits([*uses.values(), Use(_THE_REST, rest, math.inf)], dt_s)
            for container, limit in zip(uses, limits, strict=False):
                # It may have ended meanwhile.
                with suppress(OSError):
                    self._shaped[container].limit(way, limit)

    def _follow(self, pids: dict[str, int]) -> None:
        for container in self._shaped.keys() - pids.keys():
            self._shaped.pop(container).shaper.close()
        self._given_up &= pids.keys()
        for container in pids.keys() - self._shaped.keys() - self._given_up:
            try:
                self._shaped[container] = _Shaped(self._open(container, pids[container]))
            except OSError as error:
                self._given_up.add(container)
                if pids[container] and container in self._claims:
                    self._say_why_not(error)

    def _open(self, container: str, pid: int) -> "Shaper":
        from roost.host.network.tc import Shaper

        if MainProcess.find(container, pid) is None:
            raise ProcessLookupError
        shaper = Shaper(f"/proc/{pid}/ns/net")
        if shaper.inward_obstacle:
            self._say(f"what containers receive is not shaped: {shaper.inward_obstacle}")
        return shaper

    def _say_why_not(self, error: OSError) -> None:
        cause = error.strerror or str(error)
        if isinstance(error, PermissionError):
            cause = "that needs root"
        elif isinstance(error, ProcessLookupError | FileNotFoundError):
            cause = "this node cannot see their processes"
        self._say(f"containers' own traffic is not shaped: {cause}")

    def _say(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            events.warning("shaping_failed", text)
