"""One site's part of a profile: its parts' births, their messages and files, and their bonds."""

from __future__ import annotations

import sys
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from types import FrameType
from typing import Any, NamedTuple

from roost.components.calls import calling, generators, streams
from roost.components.coign.profiling.identity import identity
from roost.components.coign.profiling.usage import Usage
from roost.components.coign.sharing import pickled
from roost.components.coign.stacks import instance_of
from roost.components.objects.cell import Cell
from roost.components.objects.site import site
from roost.model.components import MAIN
from roost.model.split.classifiers import Frame
from roost.model.split.orders import MAX_INSTANCES, kind_of

# What a call or its reply takes on a link, besides its values.
CALL_BYTES = 200

_births = count(1)


def next_birth() -> int:
    return next(_births)


class Birth(NamedTuple):
    order: int
    kind: str
    anchor: str | None
    # (instance, function), innermost first.
    stack: tuple[tuple[str, str], ...]


@dataclass
class Record:
    """A component goes by its cell's id, and any other part by a number."""

    births: dict[str, Birth] = field(default_factory=dict)
    made: Counter[str] = field(default_factory=Counter)
    # By caller and callee, then by the bit length of a message's size: messages, and their bytes.
    traffic: dict[tuple[str, str], dict[int, list[int]]] = field(default_factory=dict)
    # Why two have to stay together.
    bonds: dict[tuple[str, str], str] = field(default_factory=dict)
    # These three are as `Usage` has them.
    loads: dict[tuple[str, str], list[float]] = field(default_factory=dict)
    needs: dict[tuple[str, str], tuple[str | None, bool]] = field(default_factory=dict)
    temporary: list[str] = field(default_factory=list)


class _Running(threading.local):
    def __init__(self) -> None:
        # The parts that this thread is within, innermost last.
        self.parts: list[str] = []


@dataclass(slots=True)
class _Batch:
    """Items of a stream that would come from another site in one message."""

    pair: tuple[str, str]
    ahead: int = 1
    items: int = 0
    size_bytes: int = 0


class Recorder:
    def __init__(self) -> None:
        self.usage = Usage(self.part_at)
        self.record = Record(
            loads=self.usage.loads, needs=self.usage.needs, temporary=self.usage.temporary
        )
        # By the id of a frame: the plain part that was entered by it, and its kind.
        self.entered: dict[int, tuple[str, str]] = {}
        self._running = _Running()
        self._batches: dict[tuple[str, str], _Batch] = {}
        self._lock = threading.RLock()

    def watch_files(self) -> None:
        self.usage.start()

    def part_at(self, frame: FrameType) -> str:
        if parts := self._running.parts:
            return parts[-1]
        return instance_of(calling.caller_at(frame)) if site.cells else MAIN

    def kind_of(self, part: str) -> str:
        return self.record.births[part].kind if part in self.record.births else MAIN

    def born(
        self, part: str, order: int, kind: str, anchor: str | None, stack: Sequence[Frame]
    ) -> None:
        with self._lock:
            self.record.made[kind] += 1
            if order <= MAX_INSTANCES:
                frames = tuple((frame.instance, frame.function) for frame in stack)
                self.record.births[part] = Birth(order, kind, anchor, frames)

    def enter(self, frame: FrameType, caller: str, callee: str) -> None:
        self.usage.settle(caller)
        self.entered[identity(frame)] = callee, self.kind_of(callee)
        self._running.parts.append(callee)

    def leave(self, frame: FrameType, callee: str) -> None:
        if self.entered.pop(identity(frame), None):
            del self._running.parts[-1:]
        self.usage.settle(callee)

    def count(self, pair: tuple[str, str], *sizes_bytes: int, trips: int = 0) -> None:
        """Messages of these sizes, and round trips that carry nothing."""
        self._messages(pair, *(CALL_BYTES + each for each in sizes_bytes))
        if trips:
            bucket = self.record.traffic[pair].setdefault(CALL_BYTES.bit_length(), [0, 0])
            bucket[0] += 2 * trips
            bucket[1] += 2 * trips * CALL_BYTES

    def finish(self) -> Record:
        with self._lock:
            while self._batches:
                self._send(self._batches.popitem()[1])
        with suppress(Exception):
            sys.stdout.flush()
        self.usage.settle(MAIN)
        self.usage.finish()
        return self.record

    def call(
        self,
        caller: Cell | None,
        cell: Cell,
        name: str,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        run: Callable[[], Any],
    ) -> Any:
        """Run a component's call, and record its messages and what binds its two ends."""
        parts = self._running.parts
        pair = parts[-1] if parts else instance_of(caller), instance_of(cell)
        if pair[0] == pair[1]:
            return run()
        member = args[0] if name in (calling.GET, calling.SET) else name
        member = "<yield>" if name in (calling.STEP, calling.PULL) else member
        method = f"{kind_of(cell.cls).rpartition(':')[2]}.{member}"
        with self._lock:
            if "<locals>" in method:
                self._bind(pair, f"the class of {method} is defined within a function")
            request = self._pickled(pair, [*args, *kwargs.values()], f"an argument of {method}")
        self.usage.settle(pair[0])
        parts.append(pair[1])
        result: list[Any] = []
        try:
            result.append(run())
            return result[0]
        finally:
            self.usage.settle(parts.pop())
            with self._lock:
                reply = self._pickled(pair, result, f"the result of {method}")
                self._count(pair, cell, name, args, len(request), len(reply), result)

    def _pickled(self, pair: tuple[str, str], value: object, what: str) -> bytes:
        try:
            return pickled(value)
        except Exception as error:
            self._bind(pair, f"{what} cannot travel: {error!s:.200}")
            return b""

    def _bind(self, pair: tuple[str, str], why: str) -> None:
        self.record.bonds.setdefault((min(pair), max(pair)), why)

    def _count(
        self,
        pair: tuple[str, str],
        cell: Cell,
        name: str,
        args: tuple[Any, ...],
        request_bytes: int,
        reply_bytes: int,
        result: list[Any],
    ) -> None:
        if name == calling.PULL and cell.where is None and result:
            # Here it gives one item at a time. From another site, ever more come together.
            batch = self._batches.setdefault((cell.id, args[0]), _Batch(pair))
            batch.items += 1
            batch.size_bytes += len(self._pickled(pair, result[0].items, "an item"))
            is_full = batch.items >= batch.ahead or batch.size_bytes > generators.MAX_AHEAD_BYTES
            if result[0].is_last:
                self._send(self._batches.pop((cell.id, args[0])))
            elif is_full:
                self._send(batch)
        elif name == "__init__":
            # A blank instance is made first.
            self._messages(pair, 0, 0, request_bytes, reply_bytes)
        else:
            self._messages(pair, request_bytes, reply_bytes)

    def _send(self, batch: _Batch) -> None:
        if batch.items:
            self._messages(batch.pair, 0, batch.size_bytes)
        batch.ahead = min(streams.MAX_AHEAD_ITEMS, 2 * batch.ahead)
        batch.items = batch.size_bytes = 0

    def _messages(self, pair: tuple[str, str], *sizes_bytes: int) -> None:
        buckets = self.record.traffic.setdefault(pair, {})
        for size_bytes in sizes_bytes:
            bucket = buckets.setdefault(size_bytes.bit_length(), [0, 0])
            bucket[0] += 1
            bucket[1] += size_bytes
