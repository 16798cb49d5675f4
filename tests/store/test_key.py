"""Secrets at rest: what a home or a dump shows, and a server whose key is missing or wrong."""

import re
import sqlite3
import subprocess
from base64 import b64encode
from contextlib import closing

import pytest
from wsk import Wsk, pairs

from cluster.machines import APP as CLUSTER_APP
from cluster.machines import Machines, leads, wait_until_ready
from daemons import program
from harness import wait_for
from released.samples import KEEP_ALL, unpack
from roost.model.actions.code import ActionCode
from roost.model.apps import Code, Requirements, Version
from roost.model.errors import InvalidInput
from roost.model.settings.variables import Variables
from roost.records.calls import Batch
from roost.records.entities import Identity, Secret, VersionVariables
from roost.records.whisk import Activation, Alarm, Package, Pair
from roost.store.key import StoreKey, new_key_text
from roost.store.postgres import schema as postgres_schema
from roost.store.postgres.store import open_postgres
from roost.store.rows import entity_key, to_json
from roost.store.sqlite import schema as sqlite_schema
from roost.store.sqlite.store import SqliteStore
from runtime.support import deploy_app, files_holding, refusal, result, write_app
from stores import KEY, Blocking, call

OTHER = "another-key-than-the-one-of-the-store"
APP = """
    @roost.function(secrets=["WORD"])
    def read():
        return [os.environ[name][::-1] for name in ("WORD", "STAGE")]
"""
# The secrets' marker is one that base64 of random bytes cannot spell.
NEEDS = Requirements(
    ("six", "a @ https://u:hushed.up1@example.org/a.whl"),
    ("b @ https://example.org/b?t=hushed.up2",),
    index={"UV_INDEX_A_PASSWORD": "hushed.up3"},
    uv_config="index-url = 'https://u:hushed.up4@example.org'",
)
ACTION = ActionCode("/a/b", "python:3", "text", variables={"KEY": "hushed.up5"})
VERSIONS = [
    Version("default", Code("v1", "app", "0", (), requirements=NEEDS), 1.0),
    Version("default", Code("v2", "wsk:b", "0", (), action=ACTION), 1.0),
    Version("default", Code("v3", "plain", "0", (), requirements=Requirements(("six",))), 1.0),
]
# Enough to be moved between pages, and to overflow them.
SECRETS = [Secret("default", f"S{n}", "hushed.up" * (1 + n**2 // 2), 1.0) for n in range(50)]
OTHERS = [
    VersionVariables("default", "v1", Variables({"hushed.up6": b"x"}), {}),
    Package(namespace="default", name="p", parameters=(Pair("key", "hushed.up7"),)),
    Alarm("default", "t", "alarm", {"trigger_payload": "hushed.up8"}, 1.0, 1.0),
]
IDENTITY = Identity("cluster", "hushed.up9", "hushed.up10")


def dump(url):
    """With the text of `bytea` columns spelled out."""
    text = subprocess.check_output([program("pg_dump"), "--schema=roost", url])
    return re.sub(rb"\\\\x([0-9a-f]+)", lambda found: bytes.fromhex(found[1].decode()), text)


class Old:
    """A store as the first release left it: in its schema, and in plain text."""

    def __init__(self, execute, open_store, contents):
        self.open, self.contents = open_store, contents
        for entity in (*SECRETS, *OTHERS):
            columns = "entities (kind, namespace, name, entity)"
            execute(f"INSERT INTO {columns} VALUES (?,?,?,?)", *entity_key(entity), to_json(entity))
        for each in VERSIONS:
            execute("INSERT INTO versions (id, version) VALUES (?,?)", each.id, to_json(each))
        execute("UPDATE cluster SET identity = ?", to_json(IDENTITY))


@pytest.fixture(params=["sqlite", "postgres"])
def old(request, tmp_path, run):
    def closed_at_end(store):
        request.addfinalizer((store := Blocking(store, run)).close)
        return store

    if request.param == "sqlite":
        with closing(sqlite3.connect(tmp_path / "roost.db", isolation_level=None)) as db:
            db.executescript("PRAGMA synchronous = OFF; PRAGMA secure_delete = ON")
            sqlite_schema.migrate(db, "db", sqlite_schema.MIGRATIONS[:1])
            return Old(
                lambda statement, *values: db.execute(statement, values),
                lambda: closed_at_end(SqliteStore(tmp_path / "roost.db")),
                lambda: b"".join(file.read_bytes() for file in tmp_path.glob("roost.db*")),
            )
    url, admin = request.getfixturevalue("postgres").url, request.getfixturevalue("admin")
    admin.execute("CREATE SCHEMA roost; SET search_path = roost")
    admin.execute("CREATE TABLE migrations AS SELECT 1 AS version")
    admin.execute(";".join(postgres_schema.MIGRATIONS[0]))
    return Old(
        lambda text, *values: admin.execute(text.replace("?", "%s"), [v.encode() for v in values]),
        lambda: closed_at_end(run(open_postgres(url, alone=False))),
        lambda: dump(url),
    )


def test_an_earlier_store_is_sealed_and_opens_whole_with_its_key_alone(old):
    assert b"hushed.up10" in old.contents()
    assert old.open().unlock(KEY)
    assert b"hushed.up" not in old.contents()
    store = old.open()
    assert not store.unlock(StoreKey(OTHER, "a test"))
    assert store.unlock(KEY)
    assert store.load_entities(Secret) == SECRETS
    assert [store.load_entities(type(each)) for each in OTHERS] == [[each] for each in OTHERS]
    assert store.load_versions()[0] == VERSIONS
    assert store.identity(Identity("new", "", "")) == IDENTITY

    store.forget_key()
    assert store.unlock(StoreKey(OTHER, "a test"))
    assert store.load_entities(Secret) == store.load_entities(Package) == []
    assert [each.has_variables for each in store.load_versions()[0]] == [True, True, False]
    assert store.identity(Identity("new", "a", "b")) == Identity("cluster", "a", "b")


@pytest.mark.parametrize(
    ("function", "fields"),
    [
        ("wsk:b.main", {"activation": Activation("a/b", "0", "python:3")}),
        ("app.private", {"keep_payloads": False}),
    ],
)
def test_an_unfinished_call_keeps_secret_arguments_sealed(old, function, fields):
    (store := old.open()).unlock(KEY)
    store.take_over()
    queued = call(1, function, "queued", **fields)
    queued.arguments = queued.arguments._replace(data=b"hushed.up")
    store.write(Batch([queued]))
    assert b"hushed.up" not in old.contents()
    assert store.unfinished_calls() == [queued]
    store.forget_key()
    assert [each.arguments for each in store.unfinished_calls()] == [None]


def test_keys_and_sealed_values_say_their_format_and_open_only_in_their_place():
    text = new_key_text()
    key = StoreKey(text, "a test")
    assert StoreKey(text.removeprefix("roost-key-1."), "a test").id == key.id
    sealed = key.seal(b"value", "here")
    assert key.open(sealed, "here") == b"value"
    for refused, cause in [
        (lambda: key.open(sealed, "there"), "there is damaged"),
        (lambda: key.open(sealed[:-5], "here"), "here is damaged"),
        (lambda: key.open("2" + sealed[1:], "here"), "upgrade Roost"),
        (lambda: StoreKey(text.replace("-1.", "-2."), "a test"), "upgrade Roost"),
        (lambda: StoreKey("password", "ROOST_KEY"), "ROOST_KEY does not hold a key"),
    ]:
        with pytest.raises(InvalidInput, match=cause):
            refused()


def test_a_home_of_the_first_release_shows_no_secret_once_it_has_been_opened(user):
    unpack("0.1.0", "sqlite", user.folder)
    plain = ("made-up word", '"value":"package"')
    assert all(files_holding(user.home, each) for each in plain)
    user.serve(*KEEP_ALL)
    assert not any(files_holding(user.home, each) for each in plain)


@pytest.mark.long
def test_a_server_hides_values_refuses_without_its_key_and_can_go_on_if_it_is_lost(user):
    def deploy():
        user.roost("deploy", write_app(user, "app", APP), "--env", "STAGE=hushed.up-stage")

    server, file = user.serve(), user.home / "key"
    user.roost("secret", "set", "WORD", "hushed.up-word")
    deploy()
    wsk = Wsk(server, "team")
    wsk.ok("PUT", "packages/tools", {"parameters": pairs({"key": "hushed.up-package"})})
    record = server.call("app.read")
    assert result(record) == ["drow-pu.dehsuh", "egats-pu.dehsuh"]
    for text in ("hushed.up", b64encode(b"hushed.up-stage").decode()):
        assert files_holding(user.home, text) == []
    assert "already running" in user.roost("secret", "forget-key", "x", status=2).stderr
    server.stop()

    assert file.stat().st_mode & 0o777 == 0o600
    text = file.read_text()
    file.unlink()
    said = user.roost("serve", "--port", 0, status=2).stderr
    assert "this server has none" in said and not file.exists()
    assert "ROOST_KEY is another" in user.roost("calls", env={"ROOST_KEY": OTHER}, status=1).stderr
    server = user.serve(env={"ROOST_KEY": text})
    assert result(server.call("app.read")) == record["result"]
    server.stop()

    forget = re.search("`roost (secret forget-key .*)`", said)[1].split()
    assert "is not lost" in user.roost(*forget, env={"ROOST_KEY": text}, status=2).stderr
    assert "no key with the id" in user.roost(*forget[:2], "0", status=2).stderr
    user.roost(*forget)
    server = user.serve()
    assert server.final(record["id"])["result"] == record["result"]
    assert "deploy it again" in refusal(server.request("POST", "/v1/functions/app.read/calls", {}))
    user.roost("secret", "set", "WORD", "hushed.up-word")
    deploy()
    assert result(server.call("app.read")) == record["result"]
    assert "deploy it again" in refusal(server.request("POST", "/v1/apps/app/rollback"))


@pytest.mark.long
def test_an_actions_parameters_are_in_no_file_however_large_its_arguments(user, gate):
    server = user.serve()
    wsk = Wsk(server, "team")
    code = f"""
import os, time
def main(args):
    print(os.getpid(), file=open({gate + ".visits"!r}, "a"), flush=True)
    while not os.path.exists({gate + ".open"!r}):
        time.sleep(0.01)
    return {{"got": (args["key"] + os.environ["EARLY"])[::-1], "size": len(args["pad"])}}
"""
    bound = [
        *pairs({"key": "hushed.up-bound"}),
        {"key": "EARLY", "value": "hushed.up-init", "init": True},
    ]
    wsk.action("act", code, params=bound)
    sizes = (40_000, 900_000)
    replies = [wsk.request("POST", "actions/act", {"pad": "x" * size}) for size in sizes]
    gate.reached()
    assert files_holding(user.home, "hushed.up") == []
    gate.open()
    for size, reply in zip(sizes, replies, strict=True):
        path = f"activations/{reply.json['activationId']}/result"
        wait_for(lambda: wsk.request("GET", path).status == 200)  # noqa: B023
        assert wsk.get(path)["result"] == {"got": "tini-pu.dehsuhdnuob-pu.dehsuh", "size": size}
    assert files_holding(user.home, "hushed.up") == []


@pytest.mark.long
def test_a_standby_needs_the_key_to_start_and_a_cluster_can_go_on_without(nats, postgres, tmp_path):
    url, unset = postgres.new_database(), {"ROOST_KEY": ""}
    with closing(Machines(tmp_path, "--bus", nats.url, "--store", url)) as machines:
        first, second = machines.serve("first", env=unset), machines.user("second")
        node = machines.join(first, "node")
        deploy_app(first, "app", CLUSTER_APP)
        first.request("PUT", "/v1/secrets/WORD", {"value": "hushed.up"})
        assert not re.search(b"hushed.up|" + re.escape(first.token.encode()), dump(url))

        said = second.roost("serve", "--port", 0, *machines.flags, env=unset, status=2).stderr
        assert "this server has none" in said
        forget = [*re.search("`roost (secret forget-key .*)`", said)[1].split(), "--store", url]
        assert "another server" in second.roost(*forget, status=2).stderr
        standby = machines.serve("second", env={"ROOST_KEY": (first.user.home / "key").read_text()})
        first.stop()
        wait_for(lambda: leads(standby))
        assert [each["name"] for each in standby.get("/v1/secrets")["secrets"]] == ["WORD"]

        node.terminate()
        node.wait(30)
        standby.stop()
        second.roost(*forget)
        again = machines.serve("second")
        machines.join(again, "node")
        wait_until_ready(again, "node")
        assert result(again.call("app.echo", value=1)) == 1
