"""The link to NATS is encrypted exactly if its URL says so."""

import asyncio
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager

import pytest

from daemons import Nats, cluster_of
from roost.bus.nats.connection import Connection, parse_servers
from roost.model.errors import InvalidInput, Unavailable
from runtime.rig import in_event_loop, until

# With -DV a server logs all that it is sent, but for the password itself.
GUARDED = ("--user", "roost", "--pass", "sesame", "-DV")


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr("roost.bus.nats.connection.CONNECT_S", 1.0)


def tls_config(pem):
    return f'tls {{ cert_file: "{pem[0]}", key_file: "{pem[1]}" }}'


def url_of(nats, scheme):
    return f"{scheme}://roost:sesame@{nats.host}:{nats.port}"


def was_sent_credentials(nats):
    return '"user": "roost"' in (nats.folder / "log").read_text().replace('\\"', '"')


@asynccontextmanager
async def connected(url, ca):
    connection = Connection("test")
    try:
        await connection.open(parse_servers(url), ca)
        yield connection
    finally:
        await connection.close()


@pytest.mark.parametrize("scheme", ["nats", "tls", "TLS"])
@in_event_loop
async def test_the_scheme_decides_where_a_server_takes_both(nats_server, pem, tmp_path, scheme):
    config = f"allow_non_tls: true, {tls_config(pem)}"
    with Nats(tmp_path, *GUARDED, server=nats_server, config=config) as nats:
        async with connected(url_of(nats, scheme), pem[0].read_text()):
            # The connection that found the server listening may still be listed.
            (client,) = [each for each in nats.monitor("connz")["connections"] if "name" in each]
        assert ("tls_version" in client) == (scheme != "nats")
        assert was_sent_credentials(nats)


@in_event_loop
async def test_certificates_do_not_keep_a_plain_server_out(nats_server, pem, tmp_path):
    with Nats(tmp_path, *GUARDED, server=nats_server) as nats:
        async with connected(url_of(nats, "nats"), pem[0].read_text()) as connection:
            assert connection.client.is_connected


@pytest.mark.long
@pytest.mark.parametrize(
    ("scheme", "has_tls", "cause"),
    [
        ("tls", False, "offers no TLS"),
        ("tls", True, "certificate verify failed"),
        ("nats", True, "demands TLS; name it as tls://"),
    ],
)
@in_event_loop
async def test_a_server_that_does_not_fit_its_url_gets_no_password(
    nats_server, pem, tmp_path, scheme, has_tls, cause
):
    config = tls_config(pem) if has_tls else None
    with Nats(tmp_path, *GUARDED, server=nats_server, config=config) as nats:
        with pytest.raises(Unavailable, match=cause) as raised:
            async with connected(url_of(nats, scheme), None):
                pass
        assert "sesame" not in str(raised.value)
        assert not was_sent_credentials(nats)


@pytest.mark.long
@in_event_loop
async def test_a_server_that_returns_without_tls_is_not_used(nats_server, pem, tmp_path):
    with Nats(tmp_path, *GUARDED, server=nats_server, config=tls_config(pem)) as nats:
        async with connected(url_of(nats, "tls"), pem[0].read_text()) as connection:
            nats.stop()
            (nats.folder / "log").unlink()
            nats.config = None
            nats.start()
            await until(lambda: "offers no TLS" in connection.cause)
            assert not was_sent_credentials(nats)
            nats.stop()
            nats.config = tls_config(pem)
            nats.start()
            await until(lambda: connection.client.is_connected)


@pytest.mark.long
@in_event_loop
async def test_a_discovered_server_without_tls_is_not_used(nats_server, pem, tmp_path):
    secure, plain = cluster_of(
        [
            Nats(tmp_path / name, *GUARDED, server=nats_server, jetstream=False, config=config)
            for name, config in (("secure", tls_config(pem)), ("plain", None))
        ]
    )
    with ExitStack() as stack:
        stack.enter_context(secure)
        async with connected(url_of(secure, "tls"), pem[0].read_text()) as connection:
            stack.enter_context(plain)
            await until(lambda: connection.client.discovered_servers)
            before = plain.monitor("varz")["total_connections"]
            secure.stop()
            await until(lambda: plain.monitor("varz")["total_connections"] > before + 1)
            assert not connection.client.is_connected and not was_sent_credentials(plain)


def test_plain_and_secure_urls_cannot_be_mixed():
    with pytest.raises(InvalidInput, match="all be nats://, or all tls://"):
        parse_servers("tls://127.0.0.1:1,nats://127.0.0.1:2")


@pytest.mark.long
@in_event_loop
async def test_closing_ends_the_attempts_to_reconnect(nats_server, pem, tmp_path, monkeypatch):
    # With no pause between them, a close often meets an attempt just as that ends.
    monkeypatch.setattr("roost.bus.nats.connection.RETRY_S", 0.001)
    before = asyncio.all_tasks()
    with Nats(tmp_path, *GUARDED, server=nats_server, config=tls_config(pem)) as nats:
        async with AsyncExitStack() as stack:
            url, ca = url_of(nats, "tls"), pem[0].read_text()
            connections = [await stack.enter_async_context(connected(url, ca)) for _ in range(40)]
            nats.stop()
            nats.config = None
            nats.start()
            await until(lambda: all("offers no TLS" in each.cause for each in connections))
        await until(lambda: asyncio.all_tasks() == before)
