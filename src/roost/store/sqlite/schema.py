"""The SQLite schema, as the list of migrations that builds it.

`PRAGMA user_version` counts the migrations that have run. To change the schema, append one; never
edit one that has been released.
"""

import sqlite3
from collections.abc import Sequence

from roost.model.errors import InvalidInput
from roost.store.rows import job_index_of

# "Rost", in `PRAGMA application_id`.
APPLICATION_ID = 0x526F7374

Migration = Sequence[str]

MIGRATIONS: Sequence[Migration] = (
    (
        # Ids rise with time, so inserts append and the primary key is also the index by age. Every
        # other index costs a page a commit, so all but one leave out the calls of a busy endpoint.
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
        "CREATE INDEX calls_by_function ON calls (function)",
        "CREATE INDEX calls_by_job ON calls (job, status) WHERE job IS NOT NULL",
        "CREATE INDEX calls_by_parent ON calls (parent) WHERE parent IS NOT NULL",
        "CREATE INDEX calls_by_key ON calls (idempotency_key) WHERE idempotency_key IS NOT NULL",
        "CREATE INDEX calls_by_status ON calls (status) WHERE status != 'succeeded'",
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
        "CREATE INDEX logs_by_function ON logs (function)",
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
    ),
    (
        # The rows themselves are sealed once the key is at hand: see encryption.py.
        "ALTER TABLE cluster ADD COLUMN key_id TEXT",
        "ALTER TABLE cluster ADD COLUMN all_sealed INTEGER NOT NULL DEFAULT 0",
    ),
    (
        "ALTER TABLE calls ADD COLUMN job_index INTEGER",
        "UPDATE calls SET job_index = job_index_of(record) WHERE job IS NOT NULL",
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
        "CREATE TABLE holds (call INTEGER PRIMARY KEY, until REAL, until_read INTEGER NOT NULL)",
        # Nothing says which results of the last day have been read, or which keys are callers' own.
        """INSERT INTO holds SELECT id, finished_at + 86400, 0 FROM calls
            WHERE finished_at > strftime('%s', 'now') - 86400""",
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
        "CREATE INDEX delayed_by_time ON delayed_calls (namespace, function, due_at)",
        "CREATE INDEX delayed_by_function ON delayed_calls (namespace, function)",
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
        """CREATE TRIGGER delayed_added AFTER INSERT ON delayed_calls BEGIN
            INSERT INTO delayed_counts
            VALUES (NEW.namespace, NEW.function, NEW.version, 1, NEW.size_bytes)
            ON CONFLICT (version, function)
            DO UPDATE SET calls = calls + 1, size_bytes = size_bytes + NEW.size_bytes;
        END""",
        """CREATE TRIGGER delayed_deleted AFTER DELETE ON delayed_calls BEGIN
            UPDATE delayed_counts SET calls = calls - 1, size_bytes = size_bytes - OLD.size_bytes
            WHERE version = OLD.version AND function = OLD.function;
            DELETE FROM delayed_counts
            WHERE version = OLD.version AND function = OLD.function AND calls = 0;
        END""",
    ),
    (
        # So that a busy tenant's calls do not bury those of another's function of the same name.
        "DROP INDEX calls_by_function",
        "CREATE INDEX calls_by_function ON calls (function, namespace)",
    ),
)


def migrate(
    db: sqlite3.Connection, name: str, migrations: Sequence[Migration] = MIGRATIONS
) -> None:
    """Bring the database up to date in one transaction, or leave it as it was."""
    (found,) = db.execute("PRAGMA user_version").fetchone()
    (application,) = db.execute("PRAGMA application_id").fetchone()
    if application != APPLICATION_ID and db.execute("SELECT 1 FROM sqlite_master").fetchone():
        raise InvalidInput(f"{name} is a database, but not Roost's")
    if found > len(migrations):
        raise InvalidInput(
            f"{name} has schema version {found}, and this Roost knows up to {len(migrations)}; "
            "upgrade Roost"
        )
    if found == len(migrations):
        return
    db.create_function("job_index_of", 1, job_index_of)
    with db:
        db.execute("BEGIN IMMEDIATE")
        for migration in migrations[found:]:
            for statement in migration:
                db.execute(statement)
        db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        db.execute(f"PRAGMA user_version = {len(migrations)}")
