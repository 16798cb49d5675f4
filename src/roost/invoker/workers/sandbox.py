"""What confines and measures one worker, be it a process or a container."""

from collections.abc import Collection
from pathlib import Path
from typing import Protocol

from roost.host.docker.profiles import Interval
from roost.host.network.sockets import SocketTable
from roost.invoker.workers.steering import Steering
from roost.model.shares import Claim
from roost.model.usage import Sample, Usage, usage_between
from roost.wire.workers.board import Board


class Probe(Protocol):
    """Measures a worker from outside. `WorkerProbe` says what each method gives."""

    def sample(self, sockets: SocketTable) -> Sample | None: ...
    def look_at_children(self) -> None: ...
    def call_start(self) -> Sample | None: ...
    def private_bytes(self) -> int | None: ...
    def rough_bytes(self) -> int: ...
    def peak_bytes(self) -> int | None: ...
    def close(self) -> None: ...


class Sandbox(Protocol):
    """A worker's process or container. Both inherit `pin` and `weigh` from here."""

    # A cgroup that the worker is to join.
    join_path: str | None
    # Its limit, if no cgroup holds that.
    polled_memory_mb: int | None
    # The figures that may fall short when its probe takes them.
    partial: tuple[str, ...]
    _steering: Steering

    def on_forked(self, pid: int, board: Board, own_sockets: Collection[int]) -> Probe: ...

    def kill(self) -> None:
        """Kill the worker and its descendants. The news of their end comes later."""

    def pause(self) -> None:
        """Stop the worker and its descendants, which can still be killed."""

    def resume(self) -> None: ...

    def pin(self, cpus: Collection[int], mems: Collection[int]) -> None:
        """Keep the worker and its descendants to these CPUs, and prefer these memory nodes.

        Only those of the node count, and a list with none of them means all. Like `weigh`, this
        returns at once, never fails, and if the worker is yet to start, acts as soon as it has.
        """
        self._steering.pin(cpus, mems)

    def weigh(self, weight: float) -> None:
        """Set the CPU weight, from 0.002 to 100, where an ordinary process has 1.

        The first call joins a cgroup in the background, and later ones take microseconds. Without
        cgroups or privileges a weight can only fall.
        """
        self._steering.weigh(weight)

    def shape(self, claim: Claim) -> None:
        """Limit the worker's traffic to what a claim gets, if it has a network of its own."""

    def oom_kills(self) -> int: ...

    def owned(self, pids: Collection[int]) -> set[int]:
        """Those of the machine's processes that are the worker's. Any thread may ask."""

    def interval(self) -> Interval | None:
        """The worker's latest use according to a container engine, if it has one."""

    def offer_arguments(self, call: int, digests: list[str]) -> list[bytes]:
        """The paths at which the worker finds these blobs. They differ only in the digests."""

    def withdraw_arguments(self, call: int) -> None: ...

    async def take_result(self, call: int) -> Path:
        """A spooled result as a file that can be moved into the blobs."""

    def discard_result(self, call: int) -> None: ...

    def close(self) -> None:
        """Release what the sandbox holds, once the worker has ended."""


def measure_running(
    probe: Probe | None, partial: tuple[str, ...]
) -> tuple[Usage | None, float | None]:
    """Measure a running call's usage and time from outside, as before its worker is killed."""
    if probe is None:
        return None, None
    before, after = probe.call_start(), probe.sample(SocketTable())
    if before is None or after is None:
        return None, None
    return usage_between(before, after, probe.peak_bytes(), partial), after.at_s - before.at_s
