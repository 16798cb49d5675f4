"""One site's part of a profile: its instances' births, their messages, and what binds them."""

from __future__ import annotations

import os
import sys
import threading
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from roost.components.calls import calling, generators, streams
from roost.components.coign.sharing import Sharing, pickled
from roost.components.coign.stacks import instance_of
from roost.components.coign.uses import Global
from roost.components.objects import copying
from roost.components.objects.cell import Cell
from roost.components.rules import cannot_be_adopted, rules_of
from roost.model.split.orders import MAX_INSTANCES, kind_of
from roost.wire import values

_FILE_EVENTS = {"open", "os.listdir", "os.scandir", "sqlite3.connect"}
# What every machine has.
_SYSTEM_FOLDERS = tuple(
    f"{folder}/"
    for folder in (sys.prefix, sys.base_prefix, "/usr/lib", "/usr/share", "/etc", "/proc", "/sys")
    if folder not in ("/usr", "/usr/local")
)


class Birth(NamedTuple):
    order: int
    kind: str
    anchor: str | None
    # (instance, function), innermost first.
    stack: tuple[tuple[str, str], ...]


@dataclass
class Record:
    """Instances go by their cells' ids."""

    births: dict[str, Birth] = field(default_factory=dict)
    made: Counter[str] = field(default_factory=Counter)
    # By caller and callee, then by the bit length of a message's size: messages, and their bytes.
    traffic: dict[tuple[str, str], dict[int, list[int]]] = field(default_factory=dict)
    # Why two have to stay together.
    bonds: dict[tuple[str, str], str] = field(default_factory=dict)
    # The first path that each has opened.
    opened: dict[str, str] = field(default_factory=dict)
    changed: set[Global] = field(default_factory=set)


@dataclass(slots=True)
class _Batch:
    """Items of a stream that would come from another site in one message."""

    pair: tuple[str, str]
    ahead: int = 1
    items: int = 0
    size_bytes: int = 0


class Recorder:
    def __init__(self, adopted: Collection[str]) -> None:
        self.record = Record()
        self._adopted = adopted
        self._sharing = Sharing()
        self._batches: dict[tuple[str, str], _Batch] = {}
        self._lock = threading.RLock()

    def born(self, cell: Cell, birth: Birth) -> None:
        with self._lock:
            self.record.made[birth.kind] += 1
            if birth.order <= MAX_INSTANCES:
                self.record.births[cell.id] = birth

    def finish(self) -> Record:
        with self._lock:
            while self._batches:
                self._send(self._batches.popitem()[1])
        return self.record

    def audit(self, event: str, args: tuple[Any, ...]) -> None:
        """Sees the files that libraries open, too."""
        if event == "pickle.find_class" and ":".join(args) in self._adopted:
            # Roost's own messages name the class of each component in them.
            reader = sys._getframe(1)
            while reader.f_globals is vars(values) and reader.f_back:
                reader = reader.f_back
            if reader.f_globals is not vars(copying):
                raise cannot_be_adopted(args[1], "unpickles")
        if event not in _FILE_EVENTS or not isinstance(args[0], str | bytes | os.PathLike):
            return
        path, frame = os.path.abspath(os.fsdecode(args[0])), sys._getframe(1)
        is_code = path.endswith((".py", ".pyc")) or "importlib" in frame.f_code.co_filename
        if is_code or path.startswith((*_SYSTEM_FOLDERS, "/dev/")) or args[0] == ":memory:":
            return
        if not frame.f_globals.get("__name__", "").startswith("roost."):
            self.record.opened.setdefault(instance_of(calling.caller_at(frame)), path)

    def call(
        self,
        caller: Cell | None,
        cell: Cell,
        name: str,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        run: Callable[[], Any],
    ) -> Any:
        pair = instance_of(caller), instance_of(cell)
        if pair[0] == pair[1]:
            return run()
        rules = rules_of(cell.cls)
        shares = cell.where is None and rules is not None and rules.is_adopted
        member = args[0] if name in (calling.GET, calling.SET) else name
        member = "<yield>" if name in (calling.STEP, calling.PULL) else member
        method = f"{kind_of(cell.cls).rpartition(':')[2]}.{member}"
        given: list[object] = [*args, *kwargs.values()]
        with self._lock:
            self._switch(*pair)
            if "<locals>" in method:
                self._bind(pair, f"the class of {method} is defined within a function")
            request = self._pickled(pair, given, f"an argument of {method}")
            before = self._sharing.counts(given) if shares else {}
        # In a list, so that this function has no other reference to it.
        result: list[Any] = []
        try:
            result.append(run())
            return result[0]
        finally:
            with self._lock:
                self._switch(*reversed(pair))
                reply = self._pickled(pair, result, f"the result of {method}")
                self._count(pair, cell, name, args, len(request), len(reply), result)
                if shares and before and self._pickled(pair, given, method) != request:
                    self._bind(pair, f"{method} changes an argument")
                elif shares and before:
                    self._sharing.watch(pair[1], pair[0], f"an argument of {method}", given, before)
                if shares and not copying.is_immutable(tuple(result)):
                    self._sharing.watch(pair[1], pair[0], f"the result of {method}", result, before)

    def _switch(self, leaving: str, entering: str) -> None:
        for keeper in (leaving, entering):
            for pair, why in self._sharing.check(keeper, has_run=keeper == leaving):
                self._bind(pair, why)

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
