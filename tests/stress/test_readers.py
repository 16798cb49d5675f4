"""Clients that read slowly or not at all, and listings of large errors."""

import http.client
import json
import socket
import time
from contextlib import ExitStack, closing
from urllib.parse import urlsplit

import pytest
from wsk import Wsk

from harness import User, wait_for
from monitoring.reading import scrape
from runtime.support import MB, deploy_app
from stress.limited import forget_peak_memory, memory_bytes, serve_with

pytestmark = pytest.mark.long

FAILURES = 300
LOWERING = """
    from roost.server.http import serving, slow_readers
    serving.LOOK_EVERY_S = 0.1
    slow_readers.STALLED_FOR_S, slow_readers.MAX_MEMORY_BYTES = 1.5, 2**20
"""
APP = """
    @roost.function
    def text(size):
        print("y" * 900_000)
        return "".join(f"{n:09} " for n in range(size // 10))

    @roost.function(keep_payloads=False)
    def private():
        return "x" * 900_000

    @roost.function
    def fail(number):
        raise ValueError(f"{number} " + "x" * 60_000 + " the end")
"""
FAILING = f"""
    import roost
    errors = roost.Function.lookup("app.fail").map(range({FAILURES}), return_exceptions=True)
    print(sum(str(error).endswith("the end") for error in errors))
"""


@pytest.fixture(scope="module")
def impatient(tmp_path_factory):
    user = User(tmp_path_factory.mktemp("readers"))
    server = serve_with(user, LOWERING)
    deploy_app(server, "app", APP)
    assert user.python(FAILING).stdout == f"{FAILURES}\n"
    yield server
    user.close()


def ask(server, path, namespace="default"):
    """A connection with small buffers, as over a real network, on which a reply is coming."""
    url = urlsplit(server.url)
    connection = http.client.HTTPConnection(url.netloc)
    connection.sock = sock = socket.socket()
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16_384)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1400)
    sock.settimeout(60)
    sock.connect((url.hostname, url.port))
    headers = {"Authorization": f"Bearer {server.token}", "Roost-Namespace": namespace}
    connection.request("GET", path, None, headers)
    return closing(connection)


def health(server):
    return server.get("/healthz")


def test_clients_that_read_nothing_cost_little_and_are_seen_and_dropped(impatient):
    small, large = (impatient.call("app.text", size=size)["id"] for size in (900_000, 5_000_000))
    paths = [f"/v1/calls/{small}{part}" for part in ("", "/result", "/logs")]
    paths += [f"/v1/calls/{large}/result", "/v1/calls?limit=1000"]
    expected = impatient.request("GET", paths[1]).body
    dropped = scrape(impatient)("slow_readers_dropped_total")
    before_bytes = forget_peak_memory(impatient)
    with ExitStack() as stack:
        stalled = [stack.enter_context(ask(impatient, path)) for path in paths * 40]
        wait_for(lambda: health(impatient).get("slow_readers"))
        assert impatient.request("GET", paths[1]).body == expected
        wait_for(lambda: scrape(impatient)("slow_readers_dropped_total") == dropped + len(stalled))
        assert memory_bytes(impatient, "VmHWM") - before_bytes < 80 * MB
        for connection in stalled:
            with pytest.raises(ConnectionResetError):
                connection.getresponse().read()
    wait_for(lambda: health(impatient) == {"status": "ok"})
    assert scrape(impatient)("unsent_reply_bytes") == 0
    log = impatient.log.read_text()
    assert "readers_stalled" in log and "readers_dropped namespace=default" in log


def test_slow_but_steady_readers_get_everything_also_from_the_disk(impatient):
    path = f"/v1/calls/{impatient.call('app.text', size=900_000)['id']}/result"
    expected = impatient.request("GET", path).body
    with ExitStack() as stack:
        connections = [stack.enter_context(ask(impatient, path)) for _ in range(4)]
        replies = {connection.getresponse(): b"" for connection in connections}
        assert scrape(impatient)("unsent_reply_bytes") > MB
        # Twice as long as a stalled one is given.
        for _ in range(30):
            time.sleep(0.1)
            for reply in replies:
                replies[reply] += reply.read(20_000)
        assert {begun + reply.read() for reply, begun in replies.items()} == {expected}
        connections[0].request("GET", "/healthz")
        assert connections[0].getresponse().status == 200


def test_with_no_room_on_the_disk_a_tenant_loses_only_its_own_readers(user):
    lowering = (
        "from roost.server.http import slow_readers as r\n"
        "r.MAX_MEMORY_BYTES = r.MAX_SPOOLED_BYTES = 2**21"
    )
    server = serve_with(user, lowering)
    deploy_app(server, "app", APP)
    wsk = Wsk(server, "other")
    wsk.action("text", "def main(args): return {'text': 'x' * 900_000}")
    wsk.result("text", {})
    (others,) = wsk.native("GET", "/v1/calls").json["calls"]
    path = f"/v1/calls/{server.call('app.text', size=900_000)['id']}/result"
    with ExitStack() as stack:
        first = stack.enter_context(ask(server, f"/v1/calls/{others['id']}/result", "other"))
        reply = first.getresponse()
        for _ in range(20):
            stack.enter_context(ask(server, path))
        wait_for(lambda: scrape(server)("slow_readers_dropped_total") >= 10)
        assert scrape(server)("unsent_reply_bytes") < 8 * MB
        assert json.load(reply) == {"text": "x" * 900_000}


def test_a_reply_of_outcomes_is_cut_short_also_where_results_are_not_stored(impatient):
    ids = [impatient.call("app.private")["id"] for _ in range(20)]
    reply = impatient.request("POST", "/v1/sdk/outcomes", {"ids": ids})
    assert reply.status == 200 and 8 * MB < len(reply.body) < 10 * MB


def test_activations_with_large_errors_take_little_memory(impatient):
    wsk = Wsk(impatient, "failing")
    wsk.action("fail", "def main(args): return {'error': 'x' * 900_000}")
    for _ in range(30):
        wsk.request("POST", "actions/fail?blocking=true", {})
    before_bytes = forget_peak_memory(impatient)
    listed = wsk.get("activations?limit=200&docs=true")
    assert [len(each["response"]["result"]["error"]) for each in listed] == [900_000] * 30
    assert memory_bytes(impatient, "VmHWM") - before_bytes < 20 * MB


def test_listings_of_large_errors_are_whole_and_take_little_memory(impatient):
    (job,) = impatient.get("/v1/jobs")["jobs"]
    impatient.get("/v1/dashboard/functions")
    before_bytes = forget_peak_memory(impatient)
    calls = impatient.user.json("calls", "app.fail", "--limit", 3000)["calls"]
    assert [call["job_index"] for call in calls] == list(reversed(range(FAILURES)))
    assert all(call["error"]["message"].endswith("the end") for call in calls)
    assert impatient.get(f"/v1/dashboard/job?id={job['id']}")["slowest"]["error"]
    assert len(impatient.get("/v1/dashboard/calls?error=THE+END")["calls"]) == 50
    assert impatient.get("/v1/dashboard/calls?error=absent")["calls"] == []
    impatient.get("/v1/dashboard/function?name=app.fail")
    impatient.get(f"/v1/calls/{calls[0]['id']}/explain")
    assert memory_bytes(impatient, "VmHWM") - before_bytes < 20 * MB
