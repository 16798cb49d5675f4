"""Delayed calls in a store, where they wait in a table of their own until they are due.

No scan of `calls` meets them, and triggers keep their counts in `delayed_counts`. So every read
here is a bounded run of one index, however many there are.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from roost.model.calls import Key
from roost.records.calls import StoredCall
from roost.store.inputs import Query
from roost.store.rows import to_text, with_arguments
from roost.store.sealing import Sealing

_CALLS = "SELECT id, record, arguments FROM delayed_calls WHERE"
_OF_FUNCTION = "namespace = ? AND function = ?"


class DelayedCount(NamedTuple):
    namespace: str
    function: str
    # The version that accepted the calls.
    version: str
    calls: int


class DelayedCalls:
    def __init__(self, browse: Query, sealing: Sealing) -> None:
        self._browse = browse
        self._sealing = sealing

    async def counts(self) -> list[DelayedCount]:
        query = "SELECT namespace, function, version, calls FROM delayed_counts"
        return [
            DelayedCount(to_text(namespace), to_text(function), to_text(version), calls)
            for namespace, function, version, calls in await self._browse(query)
        ]

    async def get(self, call_id: int) -> list[StoredCall]:
        """That call with its arguments, if it is still delayed."""
        return self._decode(await self._browse(f"{_CALLS} id = ?", call_id))

    async def due(self, key: Key, by: float, above_id: int, limit: int) -> list[StoredCall]:
        """A function's calls that are due by that time, earliest first, with their arguments."""
        # The sum keeps the database from reading by the index of ids.
        query = (
            f"{_CALLS} {_OF_FUNCTION} AND due_at <= ? AND id + 0 > ? ORDER BY due_at, id LIMIT ?"
        )
        return self._decode(await self._browse(query, *key, by, above_id, limit))

    async def next_due_at(self, key: Key, after: float) -> float | None:
        query = f"SELECT min(due_at) FROM delayed_calls WHERE {_OF_FUNCTION} AND due_at > ?"
        due_at: float | None = (await self._browse(query, *key, after))[0][0]
        return due_at

    async def oldest(self, key: Key, above_id: int, limit: int) -> list[StoredCall]:
        """A function's calls in the order of their ids, with their arguments."""
        query = f"{_CALLS} {_OF_FUNCTION} AND id > ? ORDER BY id LIMIT ?"
        return self._decode(await self._browse(query, *key, above_id, limit))

    async def newest(self, key: Key, below_id: int, limit: int) -> list[tuple[int, int]]:
        """The ids of a function's latest calls, each with the size of its record."""
        query = (
            f"SELECT id, length(record) FROM delayed_calls WHERE {_OF_FUNCTION} AND id < ? "
            "ORDER BY id DESC LIMIT ?"
        )
        return await self._browse(query, *key, below_id, limit)

    def _decode(self, rows: Sequence[Any]) -> list[StoredCall]:
        return [
            with_arguments(record, arguments and self._sealing.arguments(call_id, arguments))
            for call_id, record, arguments in rows
        ]
