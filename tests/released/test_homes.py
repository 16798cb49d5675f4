"""Today's server on a copy of each release's home, and of its cluster. See `samples.py`."""

import asyncio
import json
import sqlite3
import subprocess
import urllib.request
import zlib
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest

from cluster.machines import Machines
from daemons import Nats, Postgres, own_network, program
from harness import User, wait_for
from released.filling import DEPOT_CLIENT
from released.samples import CLUSTER_PORT, KEEP_ALL, RELEASES, ask, losses, unpack
from roost.records.entities import Activity
from roost.store.postgres.connection import Session
from roost.store.postgres.schema import migrate
from roost.store.sqlite.store import SqliteStore

KINDS = ["sqlite", pytest.param("postgres", marks=pytest.mark.long)]


@pytest.fixture(scope="module", params=RELEASES)
def release(request):
    return request.param


@pytest.fixture(scope="module", params=KINDS)
def old(request, release, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    notes = unpack(release, request.param, folder)
    with ExitStack() as stack:
        if request.param == "sqlite":
            server, postgres = stack.enter_context(closing(User(folder))).serve(*KEEP_ALL), None
        else:
            server, postgres = restore_cluster(stack, folder)
        # Before any test adds to what is stored.
        now = {
            who: {path: ask(server, notes["authorizations"][who], path) for path in replies}
            for who, replies in notes["replies"].items()
        }
        yield SimpleNamespace(server=server, postgres=postgres, now=now, **notes)


def restore_cluster(stack, folder):
    stack.enter_context(own_network())
    nats, postgres = stack.enter_context(Nats(folder / "nats")), stack.enter_context(Postgres())
    restore = [program("psql"), "-1qv", "ON_ERROR_STOP=1", "-f", folder / "roost.sql", postgres.url]
    subprocess.run(restore, check=True, stdout=subprocess.DEVNULL)
    machines = stack.enter_context(closing(Machines(folder)))
    flags = ("--bus", nats.url, "--store", postgres.url, "--blobs", folder / "blobs")
    server = machines.serve("head", *flags, *KEEP_ALL, "--port", CLUSTER_PORT)
    # It has no ticket, only its home.
    machines.joined("node", machines.start_node("node"))
    return server, postgres


def post(old, token, path, body, **headers):
    return old.server.request("POST", path, body, {"Authorization": token, **headers})


def test_everything_looks_as_it_did(old):
    found = list(losses(old.replies, old.now))
    assert not found, "What a release stored must open, whole:\n" + "\n".join(found)
    assert old.server.token == old.tokens["server"]


def sqlite_schema(path):
    with closing(sqlite3.connect(path)) as db:
        statements = db.execute("SELECT sql FROM sqlite_master WHERE sql IS NOT NULL ORDER BY name")
        return ["".join(statement.split()) for (statement,) in statements]


def postgres_schema(url):
    dump = subprocess.check_output([program("pg_dump"), "--schema-only", url], text=True)
    # Lines that start with a backslash hold a random key.
    return [line for line in dump.splitlines() if not line.startswith("\\")]


async def make_postgres_store(url):
    session = await Session.open(url)
    async with session.connection:
        await migrate(session)


def test_an_upgraded_store_has_the_schema_of_a_new_one(old, tmp_path):
    if old.postgres is None:
        asyncio.run(SqliteStore(new := tmp_path / "roost.db").close())
        assert sqlite_schema(old.server.user.home / "roost.db") == sqlite_schema(new)
    else:
        asyncio.run(make_postgres_store(new := old.postgres.new_database()))
        assert postgres_schema(old.postgres.url) == postgres_schema(new)


def test_pickles_load_and_queued_calls_run(old):
    old.server.user.python(
        f"""
        import roost, shop

        calls = {{name: roost.Call.from_id(id) for name, id in {old.calls!r}.items()}}

        def raised(name):
            try:
                calls[name].result()
            except Exception as error:
                return error

        assert calls["order"].result() == shop.Order("tea", 2)
        assert calls["large"].result() == b"ab" * 600_000
        assert calls["json"].result() == {{"naïve": [1.5, None]}}
        call, function = calls["handles"].result()
        assert (call.result(), function.remote()) == ("spawned", "second")
        assert (type(raised("sold_out")), raised("sold_out").left) == (shop.SoldOut, 0)
        assert raised("crash").kind == "crash"
        assert type(raised("cancelled")) is roost.Cancelled

        assert calls["queued_pickle"].result(60) == ("second", shop.Order("tea", 3))
        assert calls["queued_blob"].result(60) == ("second", b"ab" * 600_000)
        assert list(calls["queued_plain"].result(60)) == ["second", b"plain"]
        assert calls["queued_json"].result(60) == ["second", {{"a": [1, None]}}]
        """
    )


def test_jobs_references_named_components_and_web_apps_go_on(old, release):
    if release == "0.1.0":
        pytest.skip("that release had none of them")
    old.server.user.python(
        DEPOT_CLIENT
        + f"""
    ids = {old.depot!r} | json.load(open("queued.json"))
    job = roost.Job.from_id(ids["job"])
    assert [len(array) for array in job.results()] == [1, 200_000]
    assert list(find("total").map(job.refs())) == [1, 200_000]
    assert roost.Call.from_id(ids["given"]).result() == 200_000
    assert roost.Call.from_id(ids["named"]).result().add() == 42
    assert roost.Call.from_id(ids["queued_array"]).result(60) == 400_000
    assert list(roost.Job.from_id(ids["queued_job"]).results()) == [2, 3]
    assert roost.Call.from_id(ids["delayed"]).result(60) == "made-up"
    """
    )
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(old.depot["url"]) as reply:
        assert reply.read() == b"hello"


def test_a_job_is_retried_with_its_stored_arguments(old):
    (job,) = (j for j in old.server.get("/v1/jobs")["jobs"] if "invert" in j["function"])
    again = old.server.request("POST", f"/v1/jobs/{job['id']}/retry", {}).json
    (call,) = wait_for(lambda: old.server.get(f"/v1/calls?job={again['id']}")["calls"])
    assert old.server.final(call["id"])["error"]["type"].endswith("ZeroDivisionError")


def test_an_app_rolls_back_and_has_its_secret(old):
    for version, edition in zip(old.versions, ("first", "second"), strict=True):
        reply = old.server.request("POST", f"/v1/apps/shop/rollback?to={version}")
        assert reply.status == 200, reply.body
        assert old.server.call("shop.edition")["result"] == edition
    assert old.server.call("shop.word")["result"] == "made-up word"


def test_tokens_keep_their_scopes_and_idempotency_keys(old):
    invoke, path = f"Bearer {old.tokens['invoke']}", "/v1/functions/shop.echo/calls"
    again = post(old, invoke, path, {"value": "once"}, **{"Idempotency-Key": "order-1"})
    assert again.json["id"] == old.calls["by_token"]
    assert post(old, invoke, "/v1/functions/clock.tick/calls", {}).status == 403
    assert post(old, f"Bearer {old.tokens['revoked']}", path, {"value": 0}).status == 401
    assert post(old, f"Bearer {old.tokens['team']}", path, {"value": 0}).status == 404


def test_a_schedule_goes_on_in_an_environment_that_is_built_anew(old):
    (schedule,) = old.server.get("/v1/schedules")["schedules"]
    assert (schedule["schedule"], schedule["timezone"]) == ("* * * * * *", "Europe/Berlin")

    def ticks():
        return old.server.get("/v1/calls?function=clock&status=succeeded")["calls"]

    before = ticks()[:1]
    wait_for(lambda: ticks()[:1] != before)
    assert ticks()[0]["result"] == "tock"


def test_actions_rules_and_alarms_work(old):
    def whisk(path, body=None):
        return post(old, old.authorizations["team"], f"/api/v1/{path}", body or {}).json

    def result(name, body=None):
        return whisk(f"namespaces/{name}?blocking=true&result=true", body)

    assert result("_/actions/bound/echo") == {"a": "binding", "b": "action"}
    assert result("_/actions/both") == {"body": "True"}
    assert post(old, "", "/api/v1/web/team/default/page", {}).body == b"True"
    assert whisk("namespaces/_/triggers/bell")["activationId"]
    read = {"lifecycleEvent": "READ", "triggerName": "/_/bell", "authKey": old.key}
    assert result("whisk.system/actions/alarms/alarm", read)["config"]["cron"] == "30 4 1 1 *"


def test_active_minutes_can_be_read(release, tmp_path):
    """From the store itself, since a server rightly forgets them after 15 days."""

    async def load():
        store = SqliteStore(tmp_path / "home/roost.db")
        try:
            return {each.name: each for each in await store.load_entities(Activity)}
        finally:
            await store.close()

    unpack(release, "sqlite", tmp_path)
    echo = asyncio.run(load())["shop.echo"]
    assert zlib.decompress(echo.minutes)[0] & 1 and echo.peaks[-1] >= 1


@pytest.mark.long
def test_commands_print_what_they_did_with_no_server_running(release, user):
    printed = unpack(release, "sqlite", user.folder)["printed"]
    now = {line: json.loads(user.roost(*line.split()).stdout) for line in printed}
    assert list(losses(printed, now)) == []
