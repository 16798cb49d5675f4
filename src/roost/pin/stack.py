"""Follows the watched containers as they come and go, and adds their use up into a run."""

import asyncio
import time
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime

from roost.formats.graphs.history import Run, Service
from roost.host.docker.engine import Engine
from roost.host.docker.kernel import MainProcess
from roost.host.network.tap import Tap
from roost.model.cpusets import format_cpuset, parse_cpuset
from roost.model.limits import KB, MB
from roost.model.text import name_some
from roost.pin.containers import MAX_CONTAINERS, Container, Selection
from roost.pin.traffic import Tally
from roost.pin.usage import Meter

MAX_EDGES = 50_000
# 16,384 packets: what 800,000 a second leave between two collections.
RING_BYTES = 4 * MB
# Rings are the kernel's memory, so those of a large stack are smaller.
ALL_RINGS_BYTES = 256 * MB

_HOST = "they are on the host's network"
_SHARED = "they share another container's network, and count as that container"
_NO_ADDRESS = "they have no address on a Docker network"
_ELSEWHERE = (
    "their processes cannot be seen from here. Run this on the engine's own machine, "
    "outside any container"
)
_UNPRIVILEGED = "entering their network namespaces needs root. Run this with sudo"


@dataclass
class _Life:
    """One container from one start to one stop."""

    service: str
    container: Container
    process: MainProcess | None
    meter: Meter
    following: asyncio.Task[None]
    since_s: float
    tap: Tap | None = None
    # Why its traffic is unknown.
    unknown: str | None = None


@dataclass
class _Sums:
    """One service's totals. Use is multiplied by the seconds for which it lasted."""

    containers: set[str] = field(default_factory=set)
    use: dict[str, float] = field(default_factory=dict)
    unknown: set[str] = field(default_factory=set)
    is_tapped: bool = False
    cpus: str = ""

    def plus(self, life: _Life, lasted_s: float) -> "_Sums":
        use = dict(self.use)
        for kind, value in life.meter.use()._asdict().items():
            if value is not None:
                use[kind] = use.get(kind, 0.0) + value * lasted_s
        return _Sums(
            self.containers | {life.container.listed.name},
            use,
            self.unknown | ({life.unknown} if life.unknown else set()),
            self.is_tapped or life.unknown is None,
            self.cpus,
        )


class Stack:
    def __init__(self, engine: Engine, selection: Selection, cpus: int, expected: int) -> None:
        """`cpus` counts the engine's CPUs, and `expected` the containers that are running."""
        self.tally = Tally()
        self._engine = engine
        self._selection = selection
        self._cpus = cpus
        self._ring_bytes = max(256 * KB, min(RING_BYTES, ALL_RINGS_BYTES // max(1, expected)))
        self._lives: dict[str, _Life] = {}
        self._ended: dict[str, _Sums] = {}
        self._is_full = False
        self._began: tuple[datetime, float] | None = None

    def begin(self) -> None:
        """Start counting, and discard what the first taps caught while the others were opened."""
        for life in self._lives.values():
            if life.tap is not None:
                life.tap.take()
        self._began = (datetime.now(UTC), time.monotonic())

    async def see(self, container_id: str, container: Container | None) -> None:
        """Take in a container's present state. None means that it has been removed."""
        life = self._lives.get(container_id)
        running = container if container and container.listed.running else None
        if life is not None and (running is None or running.pid != life.container.pid):
            self._end(life)
            life = None
        if running is None or (life := life or self._admit(running)) is None:
            return
        life.container = running
        self._collect_if_begun()
        self.tally.set_addresses(container_id, life.service, running.addresses)
        if life.tap is None:
            life.unknown = await self._open_tap(life)

    def collect(self) -> None:
        for life in self._lives.values():
            if life.tap is not None:
                self.tally.receive(life.service, *life.tap.take())

    def unknown_traffic(self) -> list[str]:
        names: dict[str, set[str]] = defaultdict(set)
        for life in self._lives.values():
            if life.unknown:
                names[life.unknown].add(life.service)
        for service, sums in self._ended.items():
            for why in sums.unknown:
                names[why].add(service)
        return [f"Traffic is unknown for {name_some(names[why])}: {why}." for why in sorted(names)]

    def run(self) -> Run:
        """All that has been measured so far."""
        assert self._began is not None
        self.collect()
        now_s = time.monotonic()
        period_s = max(now_s - self._began[1], 1e-3)
        sums, lives = dict(self._ended), defaultdict(list)
        for life in self._lives.values():
            sums[life.service] = sums[life.service].plus(life, self._lasted_s(life, now_s))
            lives[life.service].append(life)
        services = {
            name: Service(
                len(each.containers),
                **{kind: round(total / period_s, 6) for kind, total in each.use.items()},
                traffic_known=each.is_tapped,
                cpus=self._pin(lives[name]) if name in lives else each.cpus,
            )
            for name, each in sorted(sums.items())
        }
        edges = self.tally.edges()
        notes = [*self.unknown_traffic(), *self._notes(services, len(edges))]
        return Run(self._began[0], period_s, services, edges[:MAX_EDGES], notes)

    async def close(self) -> None:
        lives, self._lives = list(self._lives.values()), {}
        for life in lives:
            life.following.cancel()
        await asyncio.gather(*(asyncio.to_thread(life.tap.close) for life in lives if life.tap))

    def _admit(self, container: Container) -> _Life | None:
        if (service := self._selection.service_of(container.listed)) is None:
            return None
        is_new = service not in self._ended
        if len(self._lives) >= MAX_CONTAINERS or (is_new and len(self._ended) >= MAX_CONTAINERS):
            self._is_full = True
            return None
        self._ended.setdefault(service, _Sums())
        process = container.process()
        meter = Meter(container.started_s if self._began else None)
        following = asyncio.create_task(meter.follow(self._engine, container.listed.id, process))
        life = _Life(service, container, process, meter, following, time.monotonic())
        self._lives[container.listed.id] = life
        return life

    def _end(self, life: _Life) -> None:
        self._collect_if_begun()
        del self._lives[life.container.listed.id]
        life.following.cancel()
        self.tally.set_addresses(life.container.listed.id, life.service, ())
        sums = self._ended[life.service].plus(life, self._lasted_s(life, time.monotonic()))
        sums.cpus = self._pin([life])
        self._ended[life.service] = sums
        if life.tap is not None:
            # Not waited for: its successor may be talking already.
            asyncio.get_running_loop().run_in_executor(None, life.tap.close)

    async def _open_tap(self, life: _Life) -> str | None:
        """Start capturing a container's packets. Returns the reason if that is not possible."""
        mode, process = life.container.network_mode, life.process
        if mode == "host":
            return _HOST
        if mode.startswith("container:"):
            return _SHARED
        if not life.container.addresses:
            return None if mode == "none" else _NO_ADDRESS
        try:
            if process is None:
                raise ProcessLookupError
            with process.network_namespace() as namespace:
                life.tap = await asyncio.to_thread(Tap, namespace, self._ring_bytes)
        except PermissionError:
            return _UNPRIVILEGED
        except (FileNotFoundError, ProcessLookupError):
            others_are_seen = any(each.process for each in self._lives.values())
            return "they ended too soon" if others_are_seen else _ELSEWHERE
        except OSError as error:
            return f"the kernel refused a packet socket ({error.strerror})"
        self.tally.add_ports(life.service, process.served_ports())
        return None

    def _collect_if_begun(self) -> None:
        if self._began is not None:
            self.collect()

    def _lasted_s(self, life: _Life, now_s: float) -> float:
        return now_s - max(life.since_s, self._began[1]) if self._began else 0.0

    def _pin(self, lives: list[_Life]) -> str:
        """The CPUs that a service is pinned to. Empty if it has all, as after an undo."""
        cpus: set[int] = set()
        for life in lives:
            own = parse_cpuset(life.container.cpusets.cpus)
            allowed = life.process.allowed_sets() if own and life.process else None
            if not own or (allowed.cpus <= set(own) if allowed else len(own) >= self._cpus):
                return ""
            cpus.update(own)
        return format_cpuset(cpus)

    def _notes(self, services: dict[str, Service], edges: int) -> list[str]:
        notes = []
        if brief := [name for name, each in services.items() if each.cpu_cores is None]:
            notes.append(
                f"CPU use is unknown for {name_some(brief)}: it takes two of the engine's "
                "readings, which come once a second."
            )
        if dropped := self.tally.dropped_packets:
            share = dropped / (dropped + self.tally.seen_packets)
            notes.append(
                f"{dropped:,} packets ({share:.1%}) came too fast to be read. "
                "They are estimated from the rest."
            )
        if edges > MAX_EDGES:
            notes.append(f"Only the heaviest {MAX_EDGES:,} of {edges:,} pairs are kept.")
        if self._is_full:
            notes.append(f"Containers past the limit of {MAX_CONTAINERS:,} were left out.")
        return notes
