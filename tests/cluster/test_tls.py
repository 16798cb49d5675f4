import psycopg
import pytest

from cluster.machines import APP, Machines
from daemons import Nats, Postgres
from runtime.support import Gate, write_app

pytestmark = pytest.mark.long

COMPONENTS = """
    @roost.component(anchor="node")
    class Mirror:
        def flip(self, data):
            return data[::-1]

    @roost.function
    def reflect():
        data = os.urandom(3_000_000)
        return Mirror().flip(data) == data[::-1]

    def main():
        return [reflect(), reflect.remote()]
"""


def test_every_link_can_use_tls_and_a_node_needs_only_its_ticket(network, pem, tmp_path):
    cert, key = pem
    secured = ["--tls", "--tlscert", cert, "--tlskey", key, "--user", "roost", "--pass", "p@w"]
    with Nats(tmp_path / "nats", *secured) as nats:
        bus = f"tls://roost:p%40w@127.0.0.1:{nats.port}"
        machines = Machines(tmp_path, "--bus", bus, "--tls-cert", cert, "--tls-key", key)
        try:
            wrong = ("serve", "--port", 0, "--bus", bus.replace("p%40w", "no"), "--tls-ca", cert)
            assert "password" in machines.user("wrong").roost(*wrong, status=2).stderr
            head = machines.serve("head")
            assert head.url.startswith("https://")
            given = head.user.roost("nodes", "ticket").stdout
            machines.joined("node", machines.start_node("node", env={"ROOST_TICKET": given}))
            head.user.roost("deploy", write_app(head.user, "app", APP))
            (gate := Gate(tmp_path / "gate")).open()
            client = machines.user("client")
            call = ("call", "app.parent", f'{{"gate": "{gate}"}}')
            where = {"ROOST_URL": head.url, "ROOST_TOKEN": head.token}
            assert "not trusted" in client.roost(*call, env=where, status=2).stderr
            trusting = where | {"ROOST_CA_FILE": str(cert)}
            assert client.roost(*call, env=trusting).stdout == '"done"\n'
            program_file = write_app(client, "parts", COMPONENTS)
            assert client.roost("run", program_file, env=trusting).stdout == "[True, True]\n"
        finally:
            machines.close()


@pytest.mark.parametrize("secured", ["port", "bus", "store"])
def test_one_link_alone_can_use_tls(network, pem, tmp_path, secured):
    """NATS and PostgreSQL take either kind of client here, and say which they got."""
    cert, key = pem
    config = f'allow_non_tls: true, tls {{ cert_file: "{cert}", key_file: "{key}" }}'
    with Nats(tmp_path / "nats", config=config) as nats, Postgres(tls=pem) as postgres:
        bus = nats.url.replace("nats:", "tls:") if secured == "bus" else nats.url
        mode = f"verify-full&sslrootcert={cert}" if secured == "store" else "disable"
        port = ["--tls-cert", cert, "--tls-key", key] if secured == "port" else ["--tls-ca", cert]
        machines = Machines(tmp_path, "--bus", bus, "--store", f"{postgres.url}?sslmode={mode}")
        try:
            head = machines.serve("head", *port)
            given = head.user.roost("nodes", "ticket").stdout
            machines.joined("node", machines.start_node("node", env={"ROOST_TICKET": given}))
            head.user.roost("deploy", write_app(head.user, "app", APP))
            assert head.user.roost("call", "app.echo", '{"value": 7}').stdout == "7\n"

            assert head.url.startswith("https:") == (secured == "port")
            clients = nats.monitor("connz")["connections"]
            assert ["tls_version" in each for each in clients] == [secured == "bus"] * 2
            with psycopg.connect(postgres.url) as database:
                sessions = database.execute(
                    "SELECT DISTINCT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) "
                    "WHERE application_name = 'roost'"
                )
                assert sessions.fetchall() == [(secured == "store",)]
        finally:
            machines.close()


def test_a_store_that_offers_no_tls_is_refused_if_its_url_asks_for_it(postgres, user):
    said = user.roost("serve", "--store", f"{postgres.url}?sslmode=require", status=2).stderr
    assert "does not support SSL" in said
