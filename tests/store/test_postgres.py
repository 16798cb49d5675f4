"""What is PostgreSQL's own: fencing, outages, sharing a database, and opening one."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from harness import wait_for
from roost.model.apps import Code, Version
from roost.model.errors import Deposed, InvalidInput, Unavailable
from roost.model.limits import MB
from roost.records.calls import Batch
from roost.records.entities import Identity, Secret
from roost.store.filters import CallFilter
from roost.store.postgres import connection as postgres_connection
from roost.store.postgres import store as module
from roost.store.postgres.connection import Session
from roost.store.postgres.schema import MIGRATIONS, migrate
from roost.store.postgres.store import open_postgres
from roost.store.pruning import Pruning
from stores import KEY, PLENTY, call, chunk, ids, listed

pytestmark = pytest.mark.long

ADDED = ("ALTER TABLE apps ADD COLUMN owner text",)


@pytest.fixture(autouse=True)
def quick_refusals(monkeypatch):
    monkeypatch.setattr(module, "PRESENCE_WAIT_S", 0.1)


def test_a_deposed_controller_changes_nothing_until_it_takes_over_again(leader):
    old, secret = leader(), Secret("default", "key", "value", 1.0)
    version = Version("default", Code("v1", "app", "0", ()), 1.0)
    old.write(Batch([call(1)], entities=[secret]))
    old.add_version(version)
    new = leader()
    for change in (
        lambda: old.write(Batch([call(2)])),
        lambda: old.add_version(Version("default", Code("v2", "app", "0", ()), 1.0)),
        lambda: old.delete_entity(secret),
        lambda: old.delete_app("default", "app"),
        lambda: old.delete_versions(["v1"]),
        lambda: old.prune(Pruning(0.0, 0, 0)),
    ):
        with pytest.raises(Deposed):
            change()
    new.write(Batch([call(3)]))
    assert (listed(new), new.load_entities(Secret)) == ([3, 1], [secret])
    assert new.load_versions() == ([version], {"v1"})
    assert old.take_over() == 3
    old.write(Batch([call(4)]))
    with pytest.raises(Deposed):
        new.write(Batch([call(5)]))


def test_a_standby_cannot_write(standby, leader):
    first, second = leader(), standby()
    with pytest.raises(Deposed):
        second.write(Batch([call(1)]))
    first.write(Batch([call(2)]))
    assert listed(second) == [2]


def test_no_commit_lands_after_a_take_over(leader, run):
    old, new = leader(), leader()

    async def write_until_deposed(store, first_id):
        with pytest.raises(Deposed):
            for call_id in range(first_id, first_id + 10**6):
                await store.write(Batch([call(call_id)]))

    async def race(first_id):
        await old.inner.take_over()
        writing = asyncio.create_task(write_until_deposed(old.inner, first_id))
        await asyncio.sleep(0.01)
        await new.inner.take_over()
        seen = await new.inner.last_id()
        await writing
        assert await new.inner.last_id() == seen

    for number in (1, 2, 3):
        run(race(number * 10**6))


def test_a_leader_frozen_in_a_transaction_holds_nobody_up(leader):
    frozen = leader()
    frozen.run(frozen.inner._writes.run("BEGIN"))
    frozen.write(Batch([call(1, status="failed")]))
    began_s = time.monotonic()
    new = leader()
    new.write(Batch([call(1)]))
    assert time.monotonic() - began_s < 2
    with pytest.raises(Deposed):
        frozen.run(frozen.inner._writes.run("COMMIT"))
    assert listed(new, status="succeeded") == [1]


def test_a_commit_stuck_on_a_lost_connection_does_not_outlive_its_repeat(leader, admin, run):
    store = leader()
    waiting = "SELECT pid FROM pg_locks WHERE NOT granted"

    async def until_waiting(other_than=None):
        while (pids := admin.execute(waiting).fetchall()) in ([], other_than) or len(pids) > 1:
            await asyncio.sleep(0.005)
        return pids

    async def lose_the_connection():
        with admin.transaction():
            admin.execute("LOCK roost.logs")
            writing = asyncio.create_task(store.inner.write(Batch([call(1)], [chunk(2, 1)])))
            first = await until_waiting()
            store.inner._writes._session.cut()
            await until_waiting(other_than=first)
        await writing

    run(lose_the_connection())
    assert store.last_id() == 2


def test_commits_and_look_ups_pass_slow_scans_and_cancellations(leader, admin, run):
    store = leader().inner

    async def meanwhile():
        with admin.transaction():
            admin.execute("LOCK roost.entities")
            scans = [asyncio.create_task(store.load_entities(Secret)) for _ in range(2)]
            cancelled = asyncio.create_task(store.write(Batch([call(1, status="queued")])))
            await asyncio.sleep(0)
            cancelled.cancel()
            await store.write(Batch([call(1)]))
            assert ids(await store.get_calls([1], MB)) == [1]
            for scan in scans:
                assert scan.cancel()
            await asyncio.wait(scans)
        assert [*(await store.call_pages(CallFilter("default", status="succeeded"), 9))[0]] == [1]

    run(meanwhile())


def test_a_write_that_fails_writes_nothing(leader, admin):
    store = leader()
    admin.execute("ALTER TABLE roost.logs ADD CONSTRAINT no_room CHECK (false)")
    with pytest.raises(Unavailable, match="no_room"):
        store.write(Batch([call(1)], [chunk(2, 1)]))
    store.write(Batch([call(3)]))
    assert listed(store) == [3]


def test_a_crash_of_postgres_is_a_pause_and_a_long_one_an_error(leader, postgres, run, monkeypatch):
    store = leader()
    store.write(Batch([call(1)]))
    postgres.stop()
    with ThreadPoolExecutor() as threads:
        try:
            with monkeypatch.context() as patch:
                patch.setattr(postgres_connection, "PATIENCE_S", 0.15)
                with pytest.raises(Unavailable, match=r"cannot write.*refused"):
                    store.write(Batch([call(2)]))
        finally:
            threads.submit(postgres.start)
        store.write(Batch([call(3)]))
        store.prune(Pruning(0.0, PLENTY, PLENTY))
    assert listed(store) == ids(store.get_calls([1, 2, 3], MB))[::-1] == [3, 1]


def test_servers_can_start_together_beside_other_tables(postgres, admin, run):
    admin.execute("CREATE TABLE IF NOT EXISTS public.calls (phone text)")

    async def start(name):
        store = await open_postgres(postgres.url, alone=False)
        try:
            await store.unlock(KEY)
            return await store.identity(Identity(name, "", ""))
        finally:
            await store.close()

    async def together():
        return await asyncio.gather(*map(start, "abc"))

    assert len(set(run(together()))) == 1


@pytest.mark.parametrize(("first", "second"), [(True, True), (True, False), (False, True)])
def test_a_server_without_a_bus_shares_with_none(standby, first, second):
    store = standby(alone=first)
    with pytest.raises(InvalidInput, match=r"another server .* --bus"):
        standby(alone=second)
    store.close()
    standby(alone=second)


def test_an_idle_server_claims_the_database_again(standby, admin, run, monkeypatch):
    monkeypatch.setattr(module, "PRESENCE_EVERY_S", 0.01)
    standby(alone=True)
    holders = "FROM pg_locks WHERE locktype = 'advisory'"
    (pid, _) = admin.execute(f"SELECT pid, pg_terminate_backend(pid) {holders}").fetchone()
    wait_for(
        lambda: (
            run(asyncio.sleep(0.01))
            or admin.execute(f"SELECT 1 {holders} AND pid != {pid}").fetchone()
        )
    )


def test_migrations_run_once_and_whole_and_a_newer_schema_is_refused(standby, postgres, run):
    async def apply(*added):
        session = await Session.open(postgres.url)
        async with session.connection:
            await migrate(session, [*MIGRATIONS, *added])

    with pytest.raises(psycopg.errors.UndefinedTable):
        run(apply(ADDED, ("DROP TABLE nowhere",)))
    standby()
    run(apply(ADDED))
    run(apply(ADDED))
    with pytest.raises(InvalidInput, match=r"schema version .* upgrade Roost"):
        standby()


@pytest.mark.parametrize(
    ("url", "complaint"),
    [
        ("postgres:hunter2@127.0.0.1:1/postgres", "Connection refused"),
        ("postgres:hunter2@{at}/nowhere", '"nowhere" does not exist'),
        ("nobody:hunter2@{at}/postgres", '"nobody" does not exist'),
        ("postgres:hunter2@{at}/postgres?sslmode=require", "SSL"),
        ("postgres:hunter2@{at}/postgres?colour=red", "must look like"),
        ("postgres:hunter2@{at}/postgres?connect_timeout=soon", "connect_timeout"),
        ("postgres:hunter2%zz@{at}/postgres", "percent-encoded"),
        ("postgres:a@hunter2@{at}/postgres", "percent-encoded"),
        ("postgres:hunter2/a@{at}/postgres", "percent-encoded"),
        ("postgres:hunter2@[{at}/postgres", "must look like"),
    ],
)
def test_a_wrong_url_gives_one_line_without_the_password(postgres, run, url, complaint):
    url = "postgresql://" + url.format(at=f"{postgres.host}:{postgres.port}")
    with pytest.raises(InvalidInput, match=complaint) as refusal:
        run(open_postgres(url, alone=True))
    assert "hunter2" not in str(refusal.value)
    assert "\n" not in str(refusal.value)


def test_the_first_host_that_answers_is_used(leader, postgres):
    store = leader(url=postgres.url.replace("@", "@127.0.0.1:1,"))
    store.write(Batch([call(1)]))
    assert store.last_id() == 1
