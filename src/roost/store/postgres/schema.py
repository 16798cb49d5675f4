"""Migrates the PostgreSQL schema `roost`. Its table `migrations` has a row for each that has run.

The tables are SQLite's, with all text kept as UTF-8 in `bytea`: that holds NUL, and sorts alike
under every encoding and collation. In psql, read it with `convert_from(function, 'UTF8')`.
"""

import re
from collections.abc import Awaitable, Callable, Sequence

from roost.model.errors import InvalidInput
from roost.store.postgres.batch import array
from roost.store.postgres.connection import Lock, Session
from roost.store.rows import job_index_of
from roost.store.schema import Dialect, all_migrations

# A statement, or a function for what SQL cannot do.
Step = str | Callable[[Session], Awaitable[None]]
Migration = Sequence[Step]

_TYPES = {"TEXT": "bytea", "BLOB": "bytea", "INTEGER": "int8", "REAL": "float8"}


async def _fill_job_indexes(session: Session) -> None:
    after = 0
    query = "SELECT id, record FROM calls WHERE id > ? AND job IS NOT NULL ORDER BY id LIMIT 500"
    while rows := await session.run(query, after):
        after = rows[-1][0]
        await session.run(
            "UPDATE calls SET job_index = found.place "
            "FROM unnest(?::int8[], ?::int8[]) AS found (id, place) WHERE calls.id = found.id",
            array("int8", [call_id for call_id, _ in rows]),
            array("int8", [job_index_of(record) for _, record in rows]),
        )


def _with_own_types(statement: str) -> str:
    return re.sub(r"\b[A-Z]+\b", lambda word: _TYPES.get(word[0], word[0]), statement)


_DIALECT = Dialect[Step](
    index_ending=", id",
    now="extract(epoch FROM now())",
    first_steps=(
        # Compressing a payload would take longer than the rest of its commit.
        """ALTER TABLE calls ALTER record SET STORAGE EXTERNAL, ALTER value SET STORAGE EXTERNAL,
            ALTER view SET STORAGE EXTERNAL, ALTER arguments SET STORAGE EXTERNAL""",
        # `rowid` keeps the order of writing, as it does by itself in SQLite.
        "ALTER TABLE versions ADD COLUMN rowid bigserial",
        "ALTER TABLE entities ADD COLUMN rowid bigserial",
        # Release 0.1.0 made it so, and a new store should equal an upgraded one.
        "ALTER TABLE cluster ALTER one TYPE int4",
    ),
    fill_job_indexes=_fill_job_indexes,
    count_delayed=(
        """CREATE FUNCTION count_delayed() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF TG_OP = 'INSERT' THEN
                INSERT INTO roost.delayed_counts AS own
                VALUES (NEW.namespace, NEW.function, NEW.version, 1, NEW.size_bytes)
                ON CONFLICT (version, function)
                DO UPDATE SET calls = own.calls + 1, size_bytes = own.size_bytes + NEW.size_bytes;
            ELSE
                UPDATE roost.delayed_counts
                SET calls = calls - 1, size_bytes = size_bytes - OLD.size_bytes
                WHERE version = OLD.version AND function = OLD.function;
                DELETE FROM roost.delayed_counts
                WHERE version = OLD.version AND function = OLD.function AND calls = 0;
            END IF;
            RETURN NULL;
        END $$""",
        """CREATE TRIGGER delayed_counted AFTER INSERT OR DELETE ON delayed_calls
            FOR EACH ROW EXECUTE FUNCTION count_delayed()""",
    ),
)
MIGRATIONS: Sequence[Migration] = [
    [_with_own_types(step) if isinstance(step, str) else step for step in migration]
    for migration in all_migrations(_DIALECT)
]


async def migrate(session: Session, migrations: Sequence[Migration] = MIGRATIONS) -> None:
    """Bring the database up to date in one transaction, or leave it as it was."""
    async with session.connection.transaction():
        await session.run(f"SELECT pg_advisory_xact_lock({Lock.MIGRATE.key})")
        # Looking first spares a user who was given the schema the right to create one.
        if not await session.run("SELECT FROM pg_namespace WHERE nspname = 'roost'"):
            await session.run("CREATE SCHEMA roost")
        await session.run("CREATE TABLE IF NOT EXISTS roost.migrations (version int4 PRIMARY KEY)")
        ((found,),) = await session.run("SELECT coalesce(max(version), 0) FROM roost.migrations")
        if found > len(migrations):
            raise InvalidInput(
                f"it has schema version {found}, and this Roost knows up to {len(migrations)}; "
                "upgrade Roost"
            )
        for version, migration in enumerate(migrations[found:], found + 1):
            for step in migration:
                await (session.run(step) if isinstance(step, str) else step(session))
            await session.run("INSERT INTO migrations VALUES (?)", version)
