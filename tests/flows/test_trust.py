"""A node speaks only to its own cluster's controllers, and only under TLS."""

import asyncio
import json
import socket
from contextlib import asynccontextmanager

import pytest
import uvloop
from starlette.responses import JSONResponse

from roost.controller.members.members import Members
from roost.invoker.context import Controllers
from roost.invoker.values.dataport import DataPort
from roost.model.errors import Unauthorized, Unavailable
from roost.records.entities import Member
from roost.server.certificate import ClusterCertificate
from roost.server.http import dual_port
from roost.server.http.listener import Listener
from roost.server.http.serving import HttpServer
from roost.server.settings import Settings
from roost.wire.cluster.vouching import blinded, is_signed, secret_digest

OWN, OTHER = ClusterCertificate(b"own"), ClusterCertificate(b"other")
CREDENTIAL = "node.a.hidden"


@asynccontextmanager
async def port(folder, certificate, reply=None):
    """Gives its URL, and the Authorization headers that have reached it."""
    heard = []

    async def app(scope, receive, send):
        heard.append(dict(scope["headers"]).get(b"authorization", b"").decode())
        await JSONResponse(reply)(scope, receive, send)

    listener = Listener(Settings(home=str(folder), host="127.0.0.1", port=0))
    server = HttpServer(app, listener, cluster_tls=certificate and certificate.server_tls)
    task = asyncio.create_task(server.serve())
    try:
        yield listener.url, heard
    finally:
        await server.close(task)


def test_the_certificate_follows_from_the_clusters_secret():
    assert ClusterCertificate(b"own").pem == OWN.pem != OTHER.pem


@pytest.mark.parametrize(
    ("shown", "known", "complaint"),
    [
        (OTHER, OWN.pem, "another cluster"),
        (None, OWN.pem, "does not speak TLS.*--advertise"),
        (OWN, None, "lacks the cluster's certificate"),
    ],
    ids=["other", "plain", "unknown"],
)
def test_a_credential_goes_to_nobody_else(tmp_path, shown, known, complaint):
    async def body():
        async with port(tmp_path, shown) as (url, heard):
            with pytest.raises(Unavailable, match=complaint):
                await DataPort(Controllers(url, None, known), CREDENTIAL).join({}, 0)
            assert heard == []

    uvloop.run(body())


@pytest.mark.parametrize(
    "reply", [{"certificate": OTHER.pem, "signature": "é"}, []], ids=["false", "none"]
)
def test_a_certificate_without_proof_is_not_believed(tmp_path, reply):
    async def body():
        async with port(tmp_path, OTHER, reply) as (url, heard):
            with pytest.raises(Unavailable, match="cannot prove"):
                await DataPort(Controllers(url), CREDENTIAL).learn_certificate(0)
            assert len(heard) == 1 and "hidden" not in heard[0]

    uvloop.run(body())


def test_a_controller_vouches_only_to_its_members():
    members = Members(None, b"own")
    members.by_name["a"] = member = Member("a", "nonce", 0.0, None)
    credential = members.credential(member)
    signature = members.vouch(blinded(credential), OWN.pem)
    assert is_signed(secret_digest(credential), OWN.pem, signature)
    assert not is_signed(secret_digest(credential), OTHER.pem, signature)
    for asked in ("", "é", credential, blinded(CREDENTIAL), blinded("node.b.x"), blinded("t.x")):
        with pytest.raises(Unauthorized):
            members.vouch(asked, OWN.pem)
    assert members.member_of(blinded(credential)) is None


def test_silent_connections_hold_up_nobody_and_are_served_when_they_speak(tmp_path, monkeypatch):
    monkeypatch.setattr(dual_port, "MAX_WAITING", 4)

    async def body():
        async with port(tmp_path, OWN, "fine") as (url, _):
            address = ("127.0.0.1", int(url.rpartition(":")[2]))
            socket.create_connection(address).close()
            silent = [await asyncio.open_connection(*address) for _ in range(10)]
            assert await DataPort(Controllers(url, None, OWN.pem), CREDENTIAL).join({}, 0) == "fine"
            for reader, writer in silent:
                writer.write(b"GET / HTTP/1.0\r\n\r\n")
                assert json.loads((await reader.read()).rpartition(b"\n")[2]) == "fine"
                writer.close()

    uvloop.run(body())
