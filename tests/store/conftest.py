import asyncio

import psycopg
import pytest
import uvloop

from roost.store.postgres.store import open_postgres
from roost.store.sqlite.store import SqliteStore
from stores import KEY, Blocking


@pytest.fixture
def run():
    """One event loop for the whole test, since connections belong to theirs."""
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        yield runner.run


@pytest.fixture
def admin(postgres):
    """A connection to a database that has no store yet."""
    with psycopg.connect(postgres.url, autocommit=True) as connection:
        connection.execute("DROP SCHEMA IF EXISTS roost CASCADE")
        yield connection


@pytest.fixture
def standby(postgres, admin, run):
    """Opens stores on that database."""
    opened = []

    def open_one(url=postgres.url, alone=False):
        opened.append(Blocking(run(open_postgres(url, alone=alone)), run))
        opened[-1].unlock(KEY)
        return opened[-1]

    yield open_one
    for store in opened:
        store.close()


@pytest.fixture
def leader(standby):
    def open_one(**options):
        store = standby(**options)
        store.take_over()
        return store

    return open_one


@pytest.fixture(params=["sqlite", "postgres"])
def open_store(request, tmp_path, run):
    if request.param == "postgres":
        return request.getfixturevalue("leader")

    def open_sqlite():
        store = Blocking(SqliteStore(tmp_path / "roost.db"), run)
        request.addfinalizer(store.close)
        store.unlock(KEY)
        return store

    return open_sqlite


@pytest.fixture
def store(open_store):
    return open_store()
