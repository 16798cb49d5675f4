"""Migrates an SQLite file. `PRAGMA user_version` counts the migrations that have run."""

import sqlite3
from collections.abc import Sequence

from roost.model.errors import InvalidInput
from roost.store.rows import job_index_of
from roost.store.schema import Dialect, all_migrations

# "Rost", in `PRAGMA application_id`.
APPLICATION_ID = 0x526F7374

Migration = Sequence[str]

MIGRATIONS: Sequence[Migration] = all_migrations(
    Dialect(
        # Every index ends in the id by itself.
        index_ending="",
        now="strftime('%s', 'now')",
        first_steps=(),
        fill_job_indexes="UPDATE calls SET job_index = job_index_of(record) WHERE job IS NOT NULL",
        count_delayed=(
            """CREATE TRIGGER delayed_added AFTER INSERT ON delayed_calls BEGIN
                INSERT INTO delayed_counts
                VALUES (NEW.namespace, NEW.function, NEW.version, 1, NEW.size_bytes)
                ON CONFLICT (version, function)
                DO UPDATE SET calls = calls + 1, size_bytes = size_bytes + NEW.size_bytes;
            END""",
            """CREATE TRIGGER delayed_deleted AFTER DELETE ON delayed_calls BEGIN
                UPDATE delayed_counts
                SET calls = calls - 1, size_bytes = size_bytes - OLD.size_bytes
                WHERE version = OLD.version AND function = OLD.function;
                DELETE FROM delayed_counts
                WHERE version = OLD.version AND function = OLD.function AND calls = 0;
            END""",
        ),
    )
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
