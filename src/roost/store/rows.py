"""Records as the rows of tables, and filters as conditions. Both databases use the same ones."""

from collections.abc import Sized

import msgspec

from roost.model.actions.code import APP_PREFIX
from roost.model.calls import Part, Payload
from roost.records.calls import Batch, JobInput, Record, StoredCall
from roost.records.entities import KINDS, Entity
from roost.store.filters import ActivationFilter
from roost.store.sealing import Sealing

Row = tuple[object, ...]

# To be followed by a condition.
DROP_ARGUMENTS = (
    "UPDATE calls SET arguments = NULL, arguments_blob = NULL, argument_parts = NULL, "
    "blob_bytes = CASE WHEN value_blob IS NULL THEN 0 ELSE blob_bytes END WHERE"
)

_NO_BLOBS = (None, None, 0)

_encode = msgspec.msgpack.Encoder().encode
_decode_record = msgspec.msgpack.Decoder(Record).decode
_decode_payload = msgspec.msgpack.Decoder(Payload).decode
_decode_parts = msgspec.msgpack.Decoder(list[Part]).decode


def batch_rows(batch: Batch, sealing: Sealing) -> dict[str, list[Row]]:
    """A batch's rows by table. The entry "-TABLE" has the ids to delete from that table."""
    tables: dict[str, list[Row]] = {}
    for call in batch.calls:
        row, record = call_row(call, sealing), call.record
        if record.due_at is None:
            tables.setdefault("calls", []).append(row)
        elif record.is_delayed and not (call.arguments and call.arguments.refs):
            tables.setdefault("delayed_calls", []).append(_delayed_row(record.due_at, row))
            tables.setdefault("-calls", []).append(row[:1])
        else:
            tables.setdefault("calls", []).append(row)
            tables.setdefault("-delayed_calls", []).append(row[:1])
    if batch.logs:
        tables["logs"] = list(batch.logs)
    if batch.profiles:
        tables["profiles"] = [(*key, to_json(profile)) for key, profile in batch.profiles]
    if batch.jobs:
        tables["jobs"] = [(j.namespace, j.id, j.created_at, to_json(j)) for j in batch.jobs]
    if batch.entities:
        tables["entities"] = [
            (*entity_key(each), sealing.entity_row(*entity_key(each), to_json(each)))
            for each in batch.entities
        ]
    if batch.inputs:
        tables["job_inputs"] = [input_row(each) for each in batch.inputs]
    if batch.holds:
        tables["holds"] = [(each.call, each.until, int(each.until_read)) for each in batch.holds]
    return tables


def input_row(given: JobInput) -> Row:
    arguments = given.arguments
    blob, parts, blob_bytes = _blob_columns(arguments) if arguments else _NO_BLOBS
    return (
        *(given.namespace, given.job, given.place, given.call, given.key),
        *(blob, blob_bytes, arguments and _encode(arguments), parts),
    )


def call_row(call: StoredCall, sealing: Sealing) -> Row:
    record, arguments, value = call.record, call.arguments, call.value
    # An action's arguments include its bound parameters, and no finished activation runs again.
    if record.secret_arguments or (record.activation and record.is_final):
        arguments = None
    encoded = _encode(arguments) if arguments else None
    # PostgreSQL overwrites nothing, so arguments that are not to be kept never reach it in plain.
    if encoded and (record.activation or not record.keep_payloads):
        encoded = sealing.arguments_column(record.id, encoded)
    arguments_blob, parts, blob_bytes = (
        _blob_columns(arguments) if arguments and (arguments.blob or arguments.parts) else _NO_BLOBS
    )
    value_blob = value.blob if value else None
    blob_bytes += value.size_bytes if value and value_blob else 0
    return (
        record.id,
        record.namespace,
        record.function,
        record.version,
        record.status,
        record.job,
        record.parent,
        record.finished_at,
        arguments_blob,
        value_blob,
        blob_bytes,
        record.idempotency_key,
        _encode(record),
        value and _encode(value),
        call.view,
        encoded,
        record.job_index,
        parts,
    )


def _delayed_row(due_at: float, row: Row) -> Row:
    """The columns of `delayed_calls`, from those of `calls`."""
    key, record, arguments = row[11], row[12], row[15]
    size_bytes = sum(len(each) for each in (key, key, record, arguments) if isinstance(each, Sized))
    return (*row[:4], due_at, row[8], row[17], row[10], size_bytes, key, record, arguments)


def _blob_columns(arguments: Payload) -> tuple[str | None, bytes | None, int]:
    """The arguments' own blob, their parts, and the bytes of all of those."""
    parts = _encode(arguments.parts) if arguments.parts else None
    return arguments.blob, parts, sum(each.size_bytes for each in arguments.blobs)


def with_result(record: bytes, value: bytes | None, view: bytes | None) -> StoredCall:
    return StoredCall(_decode_record(record), None, _decode_payload(value) if value else None, view)


def with_arguments(record: bytes, arguments: bytes | None) -> StoredCall:
    return StoredCall(_decode_record(record), _decode_payload(arguments) if arguments else None)


def to_payload(column: bytes) -> Payload:
    return _decode_payload(column)


def to_parts(column: bytes | None) -> list[Part]:
    return _decode_parts(column) if column else []


def job_index_of(record: bytes) -> int | None:
    return _decode_record(record).job_index


def entity_key(entity: Entity) -> tuple[str, str, str]:
    return KINDS[type(entity)], entity.namespace, entity.name


def to_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def to_text(column: str | bytes) -> str:
    """A text column as a string. PostgreSQL keeps text as bytes."""
    return column if isinstance(column, str) else column.decode()


class Where:
    """Conditions for a query. Values are always bound, never written into it."""

    def __init__(self, namespace: str, function: str | None) -> None:
        self.clauses = ["namespace = ?"]
        self.values: list[object] = [namespace]
        if function is None or "." in function:
            self.add("function = ?", function)
        else:
            # All of an app's functions: "/" follows "." in ASCII.
            self.add("function > ?", function + ".")
            self.add("function < ?", function + "/")

    def add(self, clause: str, value: object) -> None:
        if value is not None:
            self.clauses.append(clause)
            self.values.append(value)

    def __str__(self) -> str:
        return " AND ".join(self.clauses)


def activations_where(which: ActivationFilter) -> Where:
    where = Where(which.namespace, which.app)
    # Not as a range, for which every activation would be read and sorted to list the last few.
    where.add(f"substr(function, 1, {len(APP_PREFIX)}) = ?", APP_PREFIX)
    where.add("id >= ?", which.first_id)
    where.add("id <= ?", which.last_id)
    where.add("finished_at >= ?", which.finished_since or 0.0)
    return where
