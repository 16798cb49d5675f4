"""What a standby relays, and what a node keeps."""

import http.client
import uuid
from contextlib import ExitStack, closing
from urllib.parse import urlsplit

import pytest
from wsk import Wsk

from cluster.machines import leads, wait_until_ready
from harness import wait_for
from runtime.support import deploy_app, files_holding, result
from stress.limited import serve_with

pytestmark = pytest.mark.long

APP = """
    @roost.function(keep_payloads=False)
    def echo(text, gate=None):
        if gate:
            wait_at(gate)
        return text

    @roost.function
    def kept(text):
        return len(text)
"""


def test_one_client_cannot_take_all_of_a_standbys_connections(machines):
    assert leads(machines.serve("first"))
    lowering = "from roost.server import standby_proxy; standby_proxy.MAX_RELAYS = 8"
    standby = serve_with(machines.user("second"), lowering, "--nodes", 0, *machines.flags)

    def ask(stack, address):
        netloc = urlsplit(standby.url).netloc
        connection = http.client.HTTPConnection(netloc, source_address=(address, 0))
        stack.enter_context(closing(connection))
        connection.request("GET", "/v1/nodes", headers={"Authorization": f"Bearer {standby.token}"})
        reply = connection.getresponse()
        return reply.status, reply.read().decode()

    with ExitStack() as stack:
        replies = [ask(stack, "127.0.0.2") for _ in range(9)]
        assert [status for status, _ in replies] == [200] * 8 + [503]
        assert "127.0.0.2 has used its part of this standby's limit of 8" in replies[-1][1]
        assert ask(stack, "127.0.0.3")[0] == 200
    with ExitStack() as stack:
        wait_for(lambda: ask(stack, "127.0.0.2")[0] == 200)


def test_a_node_keeps_no_large_value_of_a_function_that_keeps_no_payloads(machines, gate):
    server = machines.serve("server")
    machines.join(server, "node")
    wait_until_ready(server, "node")
    deploy_app(server, "app", APP)
    home, private, public = machines.user("node").home, uuid.uuid4().hex, uuid.uuid4().hex
    assert result(server.call("app.kept", text=public * 50_000)) == 1_600_000

    # They share their arguments, and their results.
    calls = [server.spawn("app.echo", text=private * 50_000, gate=gate) for _ in range(4)]
    gate.reached()
    assert files_holding(home, private)
    gate.open()
    for call in calls:
        assert server.get(server.final(call)["result_url"]) == private * 50_000
    wait_for(lambda: not files_holding(home, private))
    assert files_holding(home, public)


def test_a_node_runs_an_activation_whose_large_arguments_no_machine_has_in_plain(
    machines, tmp_path
):
    server = machines.serve("server")
    machines.join(server, "node")
    code = "def main(args): return {'got': args['key'][::-1], 'size': len(args['pad'])}"
    (wsk := Wsk(server, "team")).action("act", code, params={"key": "hush", "pad": "x" * 100_000})
    assert wsk.result("act") == {"got": "hsuh", "size": 100_000}
    homes = list(tmp_path.glob("*/home"))
    assert len(homes) == 2 and not any(files_holding(home, '"hush"') for home in homes)
