"""The PostgreSQL schema `roost`, as the list of migrations that builds it.

`roost.migrations` has a row for each that has run. To change the schema, append one; never edit one
that has been released.

The tables are SQLite's, with all text kept as UTF-8 in `bytea`: that holds NUL, and sorts alike
under every encoding and collation. In psql, read it with `convert_from(function, 'UTF8')`.
"""

from collections.abc import Awaitable, Callable, Sequence

from roost.model.errors import InvalidInput
from roost.store.postgres.batch import array
from roost.store.postgres.connection import Lock, Session
from roost.store.rows import job_index_of

# A migration's steps are statements, or functions for what SQL cannot do.
Migration = Sequence[str | Callable[[Session], Awaitable[None]]]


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


MIGRATIONS: Sequence[Migration] = (
    (
        """CREATE TABLE calls (
            id int8 PRIMARY KEY,
            namespace bytea NOT NULL,
            function bytea NOT NULL,
            version bytea NOT NULL,
            status bytea NOT NULL,
            job bytea,
            parent int8,
            finished_at float8,
            arguments_blob bytea,
            value_blob bytea,
            blob_bytes int8 NOT NULL,
            idempotency_key bytea,
            record bytea NOT NULL,
            value bytea,
            view bytea,
            arguments bytea
        )""",
        # Compressing a payload would take longer than the rest of its commit.
        """ALTER TABLE calls ALTER record SET STORAGE EXTERNAL, ALTER value SET STORAGE EXTERNAL,
            ALTER view SET STORAGE EXTERNAL, ALTER arguments SET STORAGE EXTERNAL""",
        "CREATE INDEX calls_by_function ON calls (function, id)",
        # As in SQLite, whose indexes end in the id by themselves: the newest need no sorting.
        "CREATE INDEX calls_by_job ON calls (job, status, id) WHERE job IS NOT NULL",
        "CREATE INDEX calls_by_parent ON calls (parent, id) WHERE parent IS NOT NULL",
        "CREATE INDEX calls_by_key ON calls (idempotency_key) WHERE idempotency_key IS NOT NULL",
        "CREATE INDEX calls_by_status ON calls (status, id) WHERE status != 'succeeded'",
        """CREATE INDEX calls_with_blobs ON calls (arguments_blob, value_blob, blob_bytes)
            WHERE blob_bytes > 0""",
        """CREATE TABLE logs (
            id int8 PRIMARY KEY,
            call int8 NOT NULL,
            namespace bytea NOT NULL,
            function bytea NOT NULL,
            version bytea NOT NULL,
            stream bytea NOT NULL,
            text bytea NOT NULL
        )""",
        "CREATE INDEX logs_by_call ON logs (call)",
        "CREATE INDEX logs_by_function ON logs (function, id)",
        # `rowid` keeps the order of writing, as it does by itself in SQLite.
        "CREATE TABLE versions (id bytea PRIMARY KEY, version bytea NOT NULL, rowid bigserial)",
        """CREATE TABLE apps (
            namespace bytea,
            name bytea,
            version bytea NOT NULL,
            PRIMARY KEY (namespace, name)
        )""",
        """CREATE TABLE jobs (
            namespace bytea,
            id bytea,
            created_at float8 NOT NULL,
            job bytea NOT NULL,
            PRIMARY KEY (namespace, id)
        )""",
        "CREATE INDEX jobs_by_age ON jobs (namespace, created_at)",
        """CREATE TABLE entities (
            kind bytea,
            namespace bytea,
            name bytea,
            entity bytea NOT NULL,
            rowid bigserial,
            PRIMARY KEY (kind, namespace, name)
        )""",
        "CREATE TABLE cluster (one int4 PRIMARY KEY, identity bytea, epoch int8 NOT NULL)",
        "INSERT INTO cluster VALUES (1, NULL, 0)",
        """CREATE TABLE profiles (
            namespace bytea,
            function bytea,
            profile bytea NOT NULL,
            PRIMARY KEY (namespace, function)
        )""",
    ),
    (
        # The rows themselves are sealed once the key is at hand: see encryption.py.
        "ALTER TABLE cluster ADD COLUMN key_id bytea",
        "ALTER TABLE cluster ADD COLUMN all_sealed int4 NOT NULL DEFAULT 0",
    ),
    (
        "ALTER TABLE calls ADD COLUMN job_index int8",
        _fill_job_indexes,
        """CREATE INDEX calls_by_input ON calls (namespace, job, job_index)
            WHERE job_index IS NOT NULL""",
        """CREATE TABLE job_inputs (
            namespace bytea NOT NULL,
            job bytea NOT NULL,
            job_index int8 NOT NULL,
            call int8,
            idempotency_key bytea,
            arguments_blob bytea,
            blob_bytes int8 NOT NULL,
            arguments bytea,
            PRIMARY KEY (namespace, job, job_index)
        )""",
        "CREATE INDEX inputs_with_calls ON job_inputs (namespace, job) WHERE call IS NOT NULL",
        """CREATE INDEX inputs_with_blobs ON job_inputs (arguments_blob, blob_bytes)
            WHERE blob_bytes > 0""",
        """CREATE TABLE expired_calls (
            namespace bytea NOT NULL,
            job bytea NOT NULL,
            status bytea NOT NULL,
            calls int8 NOT NULL,
            PRIMARY KEY (namespace, job, status)
        )""",
    ),
    (
        "CREATE TABLE holds (call int8 PRIMARY KEY, until float8, until_read int8 NOT NULL)",
        # Nothing says which results of the last day have been read, or which keys are callers' own.
        """INSERT INTO holds SELECT id, finished_at + 86400, 0 FROM calls
            WHERE finished_at > extract(epoch FROM now()) - 86400""",
    ),
    (
        "ALTER TABLE calls ADD COLUMN argument_parts bytea",
        "ALTER TABLE job_inputs ADD COLUMN argument_parts bytea",
    ),
    (
        """CREATE TABLE delayed_calls (
            id int8 PRIMARY KEY,
            namespace bytea NOT NULL,
            function bytea NOT NULL,
            version bytea NOT NULL,
            due_at float8 NOT NULL,
            arguments_blob bytea,
            argument_parts bytea,
            blob_bytes int8 NOT NULL,
            size_bytes int8 NOT NULL,
            idempotency_key bytea,
            record bytea NOT NULL,
            arguments bytea
        )""",
        "CREATE INDEX delayed_by_time ON delayed_calls (namespace, function, due_at, id)",
        "CREATE INDEX delayed_by_function ON delayed_calls (namespace, function, id)",
        """CREATE INDEX delayed_by_key ON delayed_calls (idempotency_key)
            WHERE idempotency_key IS NOT NULL""",
        """CREATE INDEX delayed_with_blobs ON delayed_calls (arguments_blob, blob_bytes)
            WHERE blob_bytes > 0""",
        """CREATE TABLE delayed_counts (
            namespace bytea NOT NULL,
            function bytea NOT NULL,
            version bytea NOT NULL,
            calls int8 NOT NULL,
            size_bytes int8 NOT NULL,
            PRIMARY KEY (version, function)
        )""",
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
    (
        # So that a busy tenant's calls do not bury those of another's function of the same name.
        "DROP INDEX calls_by_function",
        "CREATE INDEX calls_by_function ON calls (function, namespace, id)",
    ),
)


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
