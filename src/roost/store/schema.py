"""The schema of both databases, as the list of migrations that builds it, in SQLite's types.

To change the schema, append a migration. Never edit one that has been released.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

# A statement, or whatever else a database's `migrate` can run.
Step = TypeVar("Step")


@dataclass(frozen=True, kw_only=True)
class Dialect(Generic[Step]):
    """The parts of the migrations that each database says in its own way."""

    # What ends an index's columns, so that its newest rows need no sorting.
    index_ending: str
    # The time in seconds.
    now: str
    # They follow the making of the first tables.
    first_steps: Sequence[Step]
    # It copies `job_index` out of the records.
    fill_job_indexes: Step
    # They make the triggers that keep `delayed_counts`.
    count_delayed: Sequence[Step]


def all_migrations(own: Dialect[Step]) -> Sequence[Sequence[str | Step]]:
    by_id = own.index_ending
    return (
        (
            # Ids rise with time, so inserts append and the primary key is also the index by age.
            # Every other index costs a page a commit, so all but one leave out the calls of a busy
            # endpoint.
            # Payloads come last, so that a listing need not read them.
            """CREATE TABLE calls (
                id INTEGER PRIMARY KEY,
                namespace TEXT NOT NULL,
                function TEXT NOT NULL,
                version TEXT NOT NULL,
                status TEXT NOT NULL,
                job TEXT,
                parent INTEGER,
                finished_at REAL,
                arguments_blob TEXT,
                value_blob TEXT,
                blob_bytes INTEGER NOT NULL,
                idempotency_key TEXT,
                record BLOB NOT NULL,
                value BLOB,
                view BLOB,
                arguments BLOB
            )""",
            f"CREATE INDEX calls_by_function ON calls (function{by_id})",
            f"CREATE INDEX calls_by_job ON calls (job, status{by_id}) WHERE job IS NOT NULL",
            f"CREATE INDEX calls_by_parent ON calls (parent{by_id}) WHERE parent IS NOT NULL",
            """CREATE INDEX calls_by_key ON calls (idempotency_key)
                WHERE idempotency_key IS NOT NULL""",
            f"CREATE INDEX calls_by_status ON calls (status{by_id}) WHERE status != 'succeeded'",
            """CREATE INDEX calls_with_blobs ON calls (arguments_blob, value_blob, blob_bytes)
                WHERE blob_bytes > 0""",
            """CREATE TABLE logs (
                id INTEGER PRIMARY KEY,
                call INTEGER NOT NULL,
                namespace TEXT NOT NULL,
                function TEXT NOT NULL,
                version TEXT NOT NULL,
                stream TEXT NOT NULL,
                text TEXT NOT NULL
            )""",
            "CREATE INDEX logs_by_call ON logs (call)",
            f"CREATE INDEX logs_by_function ON logs (function{by_id})",
            "CREATE TABLE versions (id TEXT PRIMARY KEY, version TEXT NOT NULL)",
            """CREATE TABLE apps (
                namespace TEXT NOT NULL,
                name TEXT NOT NULL,
                version TEXT NOT NULL,
                PRIMARY KEY (namespace, name)
            )""",
            """CREATE TABLE jobs (
                namespace TEXT NOT NULL,
                id TEXT NOT NULL,
                created_at REAL NOT NULL,
                job TEXT NOT NULL,
                PRIMARY KEY (namespace, id)
            )""",
            "CREATE INDEX jobs_by_age ON jobs (namespace, created_at)",
            """CREATE TABLE entities (
                kind TEXT NOT NULL,
                namespace TEXT NOT NULL,
                name TEXT NOT NULL,
                entity TEXT NOT NULL,
                PRIMARY KEY (kind, namespace, name)
            )""",
            "CREATE TABLE cluster (one INTEGER PRIMARY KEY, identity TEXT, epoch INTEGER NOT NULL)",
            "INSERT INTO cluster VALUES (1, NULL, 0)",
            """CREATE TABLE profiles (
                namespace TEXT NOT NULL,
                function TEXT NOT NULL,
                profile TEXT NOT NULL,
                PRIMARY KEY (namespace, function)
            )""",
            *own.first_steps,
        ),
        (
            # The rows themselves are sealed once the key is at hand: see encryption.py.
            "ALTER TABLE cluster ADD COLUMN key_id TEXT",
            "ALTER TABLE cluster ADD COLUMN all_sealed INTEGER NOT NULL DEFAULT 0",
        ),
        (
            "ALTER TABLE calls ADD COLUMN job_index INTEGER",
            own.fill_job_indexes,
            """CREATE INDEX calls_by_input ON calls (namespace, job, job_index)
                WHERE job_index IS NOT NULL""",
            """CREATE TABLE job_inputs (
                namespace TEXT NOT NULL,
                job TEXT NOT NULL,
                job_index INTEGER NOT NULL,
                call INTEGER,
                idempotency_key TEXT,
                arguments_blob TEXT,
                blob_bytes INTEGER NOT NULL,
                arguments BLOB,
                PRIMARY KEY (namespace, job, job_index)
            )""",
            "CREATE INDEX inputs_with_calls ON job_inputs (namespace, job) WHERE call IS NOT NULL",
            """CREATE INDEX inputs_with_blobs ON job_inputs (arguments_blob, blob_bytes)
                WHERE blob_bytes > 0""",
            """CREATE TABLE expired_calls (
                namespace TEXT NOT NULL,
                job TEXT NOT NULL,
                status TEXT NOT NULL,
                calls INTEGER NOT NULL,
                PRIMARY KEY (namespace, job, status)
            )""",
        ),
        (
            # A table of their own, so that reading a result does not rewrite the row that has it.
            """CREATE TABLE holds
                (call INTEGER PRIMARY KEY, until REAL, until_read INTEGER NOT NULL)""",
            # Nothing says which of the last day's results were read, or which keys are callers'.
            f"""INSERT INTO holds SELECT id, finished_at + 86400, 0 FROM calls
                WHERE finished_at > {own.now} - 86400""",
        ),
        (
            "ALTER TABLE calls ADD COLUMN argument_parts BLOB",
            "ALTER TABLE job_inputs ADD COLUMN argument_parts BLOB",
        ),
        (
            """CREATE TABLE delayed_calls (
                id INTEGER PRIMARY KEY,
                namespace TEXT NOT NULL,
                function TEXT NOT NULL,
                version TEXT NOT NULL,
                due_at REAL NOT NULL,
                arguments_blob TEXT,
                argument_parts BLOB,
                blob_bytes INTEGER NOT NULL,
                size_bytes INTEGER NOT NULL,
                idempotency_key TEXT,
                record BLOB NOT NULL,
                arguments BLOB
            )""",
            f"CREATE INDEX delayed_by_time ON delayed_calls (namespace, function, due_at{by_id})",
            f"CREATE INDEX delayed_by_function ON delayed_calls (namespace, function{by_id})",
            """CREATE INDEX delayed_by_key ON delayed_calls (idempotency_key)
                WHERE idempotency_key IS NOT NULL""",
            """CREATE INDEX delayed_with_blobs ON delayed_calls (arguments_blob, blob_bytes)
                WHERE blob_bytes > 0""",
            """CREATE TABLE delayed_counts (
                namespace TEXT NOT NULL,
                function TEXT NOT NULL,
                version TEXT NOT NULL,
                calls INTEGER NOT NULL,
                size_bytes INTEGER NOT NULL,
                PRIMARY KEY (version, function)
            )""",
            *own.count_delayed,
        ),
        (
            # So that a busy tenant's calls do not bury those of another's function of that name.
            "DROP INDEX calls_by_function",
            f"CREATE INDEX calls_by_function ON calls (function, namespace{by_id})",
        ),
    )
