"""A batch as one statement, which makes it one round trip and one transaction at any size.

Each column travels as an array. They are encoded here because psycopg's general way, which has to
find out the type and shape of every list, takes several times as long.
"""

from collections.abc import Iterable, Sequence
from functools import cache
from struct import Struct
from typing import Any, NamedTuple

from roost.records.calls import Batch
from roost.store.postgres.connection import Encoded
from roost.store.rows import batch_rows
from roost.store.sealing import Sealing

_OIDS = {"bytea": 17, "int8": 20, "float8": 701}
# Dimensions, whether there are nulls, the elements' type, their number, the first one's index.
_header = Struct("!iiIii").pack
_length = Struct("!i").pack
_NUMBERS = {"int8": Struct("!iq").pack, "float8": Struct("!id").pack}
_NULL = _length(-1)


class _Table(NamedTuple):
    # How many of the first columns are its primary key.
    key_columns: int
    names: list[str]
    types: list[str]


def _table(key_columns: int, columns: str) -> _Table:
    pairs = [column.partition(":") for column in columns.split()]
    return _Table(key_columns, [pair[0] for pair in pairs], [pair[2] or "bytea" for pair in pairs])


_TABLES = {
    "calls": _table(
        1,
        "id:int8 namespace function version status job parent:int8 finished_at:float8 "
        "arguments_blob value_blob blob_bytes:int8 idempotency_key record value view arguments "
        "job_index:int8 argument_parts",
    ),
    "delayed_calls": _table(
        1,
        "id:int8 namespace function version due_at:float8 arguments_blob argument_parts "
        "blob_bytes:int8 size_bytes:int8 idempotency_key record arguments",
    ),
    "-calls": _table(1, "id:int8"),
    "-delayed_calls": _table(1, "id:int8"),
    "job_inputs": _table(
        3,
        "namespace job job_index:int8 call:int8 idempotency_key arguments_blob "
        "blob_bytes:int8 arguments argument_parts",
    ),
    "holds": _table(1, "call:int8 until:float8 until_read:int8"),
    "logs": _table(1, "id:int8 call:int8 namespace function version stream text"),
    "profiles": _table(2, "namespace function profile"),
    "jobs": _table(2, "namespace id created_at:float8 job"),
    "entities": _table(3, "kind namespace name entity"),
}


def encode_batch(batch: Batch, sealing: Sealing) -> tuple[str, list[Encoded]]:
    tables = batch_rows(batch, sealing)
    arrays: list[Encoded] = []
    for name, rows in tables.items():
        table = _TABLES[name]
        if len(rows) > 1:
            # A statement may change a row only once.
            rows = list({row[: table.key_columns]: row for row in rows}.values())
        arrays += map(array, table.types, zip(*rows, strict=True))
    return _statement(tuple(tables)), arrays


def array(kind: str, items: Sequence[Any]) -> Encoded:
    parts = [_header(1, 1, _OIDS[kind], len(items), 1)]
    if kind != "bytea":
        pack = _NUMBERS[kind]
        parts += [_NULL if item is None else pack(8, item) for item in items]
        return Encoded(b"".join(parts))
    for item in items:
        if item is None:
            parts.append(_NULL)
        else:
            data = item.encode() if isinstance(item, str) else item
            parts += (_length(len(data)), data)
    return Encoded(b"".join(parts))


@cache
def _statement(tables: Iterable[str]) -> str:
    upserts = [_upsert(name) for name in tables] or ["SELECT"]
    others = ", ".join(f"part_{n} AS ({each})" for n, each in enumerate(upserts[:-1]))
    return f"WITH {others} {upserts[-1]}" if others else upserts[-1]


def _upsert(name: str) -> str:
    if name.startswith("-"):
        return f"DELETE FROM {name[1:]} WHERE id = ANY (?::int8[])"
    key_columns, names, types = _TABLES[name]
    changed = names[key_columns:] + (["rowid"] if name == "entities" else [])
    updates = ", ".join(f"{each} = excluded.{each}" for each in changed)
    # Nothing of a delayed call changes that matters before it is due.
    action = "NOTHING" if name == "delayed_calls" else f"UPDATE SET {updates}"
    return (
        f"INSERT INTO {name} ({', '.join(names)}) "
        f"SELECT * FROM unnest({', '.join(f'?::{each}[]' for each in types)}) "
        f"ON CONFLICT ({', '.join(names[:key_columns])}) DO {action}"
    )
