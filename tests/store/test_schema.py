"""Migrations, and the files that a store refuses to open."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from roost.model.errors import InvalidInput
from roost.store.sqlite.schema import MIGRATIONS, migrate
from roost.store.sqlite.store import SqliteStore

ADDED = ("ALTER TABLE apps ADD COLUMN owner TEXT DEFAULT 'nobody'", "CREATE TABLE notes (text)")


def connect(path):
    return closing(sqlite3.connect(path, isolation_level=None))


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "roost.db"
    asyncio.run(SqliteStore(path).close())
    with connect(path) as db:
        db.execute("INSERT INTO apps VALUES ('default', 'shop', 'v1')")
    return path


def test_an_added_migration_runs_once_and_keeps_the_data(path):
    for _ in range(2):
        with connect(path) as db:
            migrate(db, "db", [*MIGRATIONS, ADDED])
            assert db.execute("SELECT name, owner FROM apps").fetchall() == [("shop", "nobody")]
            assert db.execute("PRAGMA user_version").fetchone() == (len(MIGRATIONS) + 1,)


def test_a_failing_migration_leaves_the_file_as_it_was(path):
    before = path.read_bytes()
    with connect(path) as db, pytest.raises(sqlite3.OperationalError, match="nowhere"):
        migrate(db, "db", [*MIGRATIONS, ADDED, ("DELETE FROM apps", "DROP TABLE nowhere")])
    assert path.read_bytes() == before


def make_newer(path):
    with connect(path) as db:
        migrate(db, "db", [*MIGRATIONS, ADDED])


def make_foreign(path):
    path.unlink()
    with connect(path) as db:
        db.execute("CREATE TABLE recipes (name)")


def overwrite_all_but_the_first_page(path):
    data = path.read_bytes()
    path.write_bytes(data[:4096].ljust(len(data), b"\xff"))


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (make_newer, "schema version .* upgrade Roost"),
        (make_foreign, "not Roost's"),
        (lambda path: path.write_text("some notes\n" * 100), "not a database"),
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "malformed"),
        (overwrite_all_but_the_first_page, "malformed"),
    ],
)
def test_a_file_that_cannot_be_used_is_named_and_left_alone(path, spoil, complaint):
    spoil(path)
    before = path.read_bytes()
    with pytest.raises(InvalidInput, match=complaint) as refusal:
        SqliteStore(path)
    assert str(path) in str(refusal.value)
    assert path.read_bytes() == before
