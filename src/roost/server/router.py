"""`roost router`: moves one route's ECMP weights away from congested hops, and puts them back."""

import os
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise, zip_longest
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import msgspec
from pyroute2 import IPRoute

from roost.host.locks import try_lock
from roost.host.network.routes import Hop, Network, Route
from roost.host.network.tc import NO_QUEUE, Queue, read_queues
from roost.model.errors import InvalidInput, NotFound, RoostError
from roost.policy.shares.flows.queues import queue_mark, whole_weights
from roost.policy.shares.hops import rebalance
from roost.server.home import open_lock
from roost.server.versioned_json import read_versioned, write_versioned

JOURNAL_FORMAT = 1
SAMPLE_S, SAMPLES_A_STEP = 0.05, 5
# A change moves some connections to another hop, which reorders their packets.
LEAST_CHANGE = 0.02


class Journal(msgspec.Struct):
    """The weights to restore, which are written before each change of the route."""

    hops: list[Hop]
    original: list[int]
    # What the agent may have left. Anything else is someone's later choice.
    written: list[list[int]]
    format: int = JOURNAL_FORMAT

    def explains(self, route: Route) -> bool:
        return route.hops == self.hops and route.weights in self.written


class HopReport(NamedTuple):
    device: str
    gateway: str | None
    weight: int
    congestion: float | None


class Router:
    """Balances a route. `report` gets `started`, `moved`, `adopted` or `restored`, and the hops."""

    def __init__(
        self,
        netlink: Any,
        network: Network,
        table: int,
        journal: Path,
        report: Callable[[str, list[HopReport]], None],
    ) -> None:
        self._netlink = netlink
        self._network, self._table = network, table
        self._journal = journal
        self._report = report
        self._hops: list[Hop] = []
        self._original: list[int] = []
        # As it last saw or set them, and as it would like them.
        self._weights: list[int] = []
        self._parts: list[float] = []

    def balance(self, until: Callable[[], bool]) -> None:
        route = self._read()
        self._check(route)
        self._begin(route, "started")
        while marks := self._watch(until):
            self._parts = rebalance(self._parts, marks, SAMPLE_S * SAMPLES_A_STEP)
            moved = (abs(a - b) for a, b in zip(self._parts, _parts(self._weights), strict=True))
            if max(moved) >= LEAST_CHANGE:
                self._move(marks)

    def restore(self) -> bool:
        """Whether there was anything to put back."""
        if (journal := self._read_journal()) is None:
            return False
        try:
            route = self._read()
        except (NotFound, InvalidInput):
            route = None
        if route is None or not journal.explains(route):
            self._journal.unlink()
            return False
        route.set_weights(journal.original)
        self._journal.unlink()
        self._tell("restored", route)
        return True

    def _read(self) -> Route:
        return Route(self._network, self._table)

    def _check(self, route: Route) -> None:
        queues = read_queues(self._netlink)
        if len({hop.device_index for hop in route.hops}) == 1:
            raise InvalidInput("all its hops leave by one device, so their queues are one")
        for hop in route.hops:
            if route.is_up and queues.get(hop.device_index, NO_QUEUE).kind == NO_QUEUE.kind:
                raise InvalidInput(
                    f"{socket.if_indextoname(hop.device_index)} has no queue to watch; "
                    "give it one with tc, such as a tbf at the speed of its link"
                )
        if route.is_up:
            # Finds out now whether it may.
            route.set_weights(route.weights)

    def _begin(self, route: Route, event: str) -> None:
        self._hops, self._original, self._weights = route.hops, route.weights, route.weights
        self._parts = _parts(route.weights)
        self._tell(event, route)

    def _watch(self, until: Callable[[], bool]) -> list[float] | None:
        """Measure each hop's congestion over one step, or return None if it is time to stop."""

        def sample() -> list[Queue]:
            queues = read_queues(self._netlink)
            return [queues.get(hop.device_index, NO_QUEUE) for hop in self._hops]

        began_s, samples = time.monotonic(), [sample()]
        for _ in range(SAMPLES_A_STEP):
            time.sleep(SAMPLE_S)
            if until():
                return None
            samples.append(sample())
        took_s = time.monotonic() - began_s
        return [_mark(queue, took_s) for queue in zip(*samples, strict=True)]

    def _move(self, marks: list[float]) -> None:
        route = self._read()
        if (route.hops, route.weights) != (self._hops, self._weights):
            self._journal.unlink(missing_ok=True)
            self._begin(route, "adopted")
        elif not route.is_up:
            # Linux takes no route with a dead hop, and sends nothing to that hop meanwhile.
            self._parts = _parts(route.weights)
        elif (weights := whole_weights(self._parts)) != route.weights:
            journal = Journal(route.hops, self._original, [route.weights, weights])
            write_versioned(self._journal, journal)
            route.set_weights(weights)
            self._weights = weights
            self._tell("moved", route, marks)

    def _read_journal(self) -> Journal | None:
        remedy = "check the route, and delete it"
        journal = read_versioned(self._journal, Journal, JOURNAL_FORMAT, remedy)
        if journal is not None and len(journal.original) != len(journal.hops):
            raise InvalidInput(f"{self._journal} is damaged; {remedy}")
        return journal

    def _tell(self, event: str, route: Route, marks: Sequence[float] = ()) -> None:
        rows = zip_longest(route.hops, route.weights, marks)
        self._report(
            event,
            [
                HopReport(socket.if_indextoname(hop.device_index), hop.gateway, weight, mark)
                for hop, weight, mark in rows
            ],
        )


def _parts(weights: list[int]) -> list[float]:
    return [weight / sum(weights) for weight in weights]


def _mark(samples: tuple[Queue, ...], took_s: float) -> float:
    rate = max(samples[-1].sent_bytes - samples[0].sent_bytes, 0) / took_s
    return fmean(
        queue_mark(now.backlog_bytes, rate, max(now.drops - before.drops, 0))
        for before, now in pairwise(samples)
    )


@contextmanager
def open_router(
    home: Path, network: Network, table: int, report: Callable[[str, list[HopReport]], None]
) -> Iterator[Router]:
    """Give the router for a route, which no other agent on this home may have meanwhile."""
    namespace = os.stat("/proc/thread-self/ns/net").st_ino
    name = f"{namespace}-{table}-{str(network).replace('/', '_')}"
    with open(open_lock(home / "router", f"{name}.lock")) as lock, IPRoute() as netlink:
        if not try_lock(lock):
            raise InvalidInput(f"another `roost router` is balancing {network}")
        journal = home / "router" / f"{name}.json"
        try:
            yield Router(netlink, network, table, journal, report)
        except BrokenPipeError:
            raise
        except OSError as error:
            hint = "; that needs root or CAP_NET_ADMIN" * isinstance(error, PermissionError)
            if journal.exists():
                hint += "; `roost router --restore` puts its weights back"
            raise RoostError(
                f"cannot change the route to {network}: {error.strerror or error}{hint}"
            ) from None
