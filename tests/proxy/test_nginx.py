"""Clients through nginx: with `proxy_pass` alone, under a prefix, and as the manual sets it up."""

import json
import re
import sys
from pathlib import Path
from urllib.parse import urljoin

import pytest
from wsk import Wsk

from cluster.machines import wait_until_ready
from daemons import free_port
from harness import User, needs_two_cores, wait_for
from proxy.nginx import BARE, DOCUMENTED, PREFIXED, Nginx, port_of
from roost.model.limits import MB
from roost.wire.padding import HEARTBEAT_S
from runtime.support import Gate, deploy_app, write_app

pytestmark = [pytest.mark.long, pytest.mark.usefixtures("network")]

PARTS = Path(__file__).parents[1] / "components/parts.py"
APP = """
    @roost.function
    def size(data):
        return len(data)

    @roost.function
    def text(size):
        return "x" * size

    @roost.function
    def hold(gate):
        print("before", flush=True)
        wait_at(gate)
        print("after")
        return "done"
"""
LOOKUP = """
import asyncio, roost
size, text, hold = (roost.Function.lookup(f"app.{name}") for name in ("size", "text", "hold"))
"""
COMPONENT = """
    import os, sys, time
    import roost

    @roost.component
    class Counter:
        def __init__(self):
            self.count = 0

        def add(self):
            self.count += 1
            return self.count, os.getpid()

    def main(idle_s: float = 0):
        counter = Counter()
        roost.move(counter, roost.nodes()[0].name)
        counter.add()
        time.sleep(idle_s)
        count, pid = counter.add()
        print(count, pid != os.getpid())
"""


@pytest.fixture(scope="module")
def server(network, tmp_path_factory):
    user = User(tmp_path_factory.mktemp("server"))
    server = user.serve()
    deploy_app(server, "app", APP)
    yield server
    user.close()


@pytest.fixture(scope="module", params=["bare", "prefixed", "documented"])
def far(request, server):
    block = {"bare": BARE, "prefixed": PREFIXED, "documented": DOCUMENTED}[request.param]
    with Nginx(server.user.folder, server.url, block) as nginx:
        far = nginx.before(server)
        far.is_documented = block is DOCUMENTED
        yield far


def follow(far, base, reference):
    """Get what a reference in the reply from the path `base` leads to, as any client would."""
    url = urljoin(far.url + base, reference)
    assert url.startswith(f"{far.url}/")
    return far.request("GET", url.removeprefix(far.url))


def test_location_keeps_the_prefix(far):
    path = "/v1/functions/app.text/calls?wait=0"
    reply = far.request("POST", path, {"size": 2 * MB})
    record = follow(far, path, f"{reply.headers['Location']}?wait=30").json
    assert (record["id"], record["status"]) == (reply.json["id"], "succeeded")
    if far.is_documented:
        assert follow(far, path, record["result_url"]).json == "x" * 2 * MB
    else:
        assert far.get(record["result_url"]) == "x" * 2 * MB


@pytest.mark.parametrize("prefix", ["//elsewhere.example", "http://elsewhere.example", "/a b", ""])
def test_a_prefix_that_is_no_plain_path_is_ignored(server, prefix):
    headers = {"X-Forwarded-Prefix": prefix}
    reply = server.request("POST", "/v1/functions/app.text/calls?wait=0", {"size": 1}, headers)
    assert reply.headers["Location"] == f"/v1/calls/{reply.json['id']}"


def test_the_openapi_document_leads_to_the_routes(far):
    base = urljoin(f"{far.url}/openapi.json", far.get("/openapi.json")["servers"][0]["url"])
    assert base.rstrip("/") == far.url


def test_the_dashboard(far):
    link = far.user.json("dashboard")["url"]
    assert link.startswith(f"{far.url}/#token=")
    page = far.request("GET", "/").body.decode()
    files = re.findall(r'(?:href|src)="([^"]+)"', page)
    assert len(files) > 3
    assert {follow(far, "/", each).status for each in files} == {200}
    assert follow(far, "/", "v1/dashboard/session").json["namespaces"]


def test_openwhisk(far):
    wsk = Wsk(far, f"space{port_of(far)}")
    code = "def main(args): return {'body': args.get('name', '') + args.get('__ow_path', '')}"
    wsk.action("hello", code, annotations={"web-export": True})
    invoked = wsk.ok("POST", "actions/hello?blocking=true&result=true", {"name": "Ann"})
    assert invoked == {"body": "Ann"}
    assert wsk.request("GET", f"/web/{wsk.namespace}/default/hello/a?name=Bo").body == b"Bo/a"


def test_the_sdk(far):
    said = far.user.python(f"""{LOOKUP}
async def main():
    print(await asyncio.gather(*(size.remote_async("x" * n) for n in range(3))))
    print([each async for each in size.map_async(["a", "bc"])])

print(size.remote("abc"), len(text.remote(3_000_000)), size.spawn("ab").result())
print(sum(size.map([bytes(200_000)] * 30)))
asyncio.run(main())
""")
    assert said.stdout.splitlines() == ["3 3000000 2", "6000000", "[0, 1, 2]", "[1, 2]"]


def test_a_large_body_passes_or_is_explained(far):
    for size_bytes in (MB - 100, 40 * MB):
        said = far.user.python(f"""{LOOKUP}
try:
    print(size.remote(bytes({size_bytes})))
except roost.InvalidInput as error:
    print(error)
""").stdout
        assert (str(size_bytes) if far.is_documented else "client_max_body_size") in said
    if not far.is_documented:
        data = far.user.write("data", "x" * 2 * MB)
        refused = far.user.roost("call", "app.size", "--data-file", data, status=2)
        assert "client_max_body_size" in refused.stderr


def test_the_commands(far, tmp_path):
    far.user.roost("deploy", write_app(far.user, "app", APP))
    assert len(far.user.roost("call", "app.text", '{"size": 2000000}').stdout) == 2_000_003
    gate = Gate(tmp_path / "gate")
    logs = far.user.start("logs", "-f", far.spawn("app.hold", gate=gate))
    assert logs.stdout.readline() == "before\n"
    gate.open()
    assert (logs.stdout.read(), logs.wait(30)) == ("after\n", 0)


def test_components(far):
    assert far.user.roost("run", far.user.write("counting.py", COMPONENT)).stdout == "2 True\n"


@needs_two_cores
def test_components_behave_alike_on_every_node(user):
    server = user.serve("--nodes", 2)
    with Nginx(user.folder, server.url) as nginx:
        said = nginx.before(server).user.roost("run", PARTS, "everywhere").stderr
    assert [line for line in said.splitlines() if "--env" not in line] == []


def test_a_proxy_that_carries_no_upgrade_is_named_and_the_documented_one_does(server):
    program = server.user.write("counting.py", COMPONENT)
    with Nginx(server.user.folder, server.url, BARE) as inner:
        with Nginx(server.user.folder, inner.url, PREFIXED) as outer:
            failed = outer.before(server).user.roost("run", program, status=1)
        assert f"components need the proxy at {outer.url} to pass on HTTP upgrades" in failed.stderr
        with Nginx(server.user.folder, inner.url, DOCUMENTED) as outer:
            assert outer.before(server).user.roost("run", program).stdout == "2 True\n"


def test_deploys_waits_and_idle_components_outlast_the_read_timeout(user, tmp_path):
    server, gate, timeout_s = user.serve(), Gate(tmp_path / "gate"), HEARTBEAT_S + 2
    deploy_app(server, "app", APP)
    slow = f"wait_at({gate!r})\n@roost.function\ndef f(): pass\n"
    impatient = f"proxy_read_timeout {timeout_s:g}s; {PREFIXED}"
    with Nginx(user.folder, server.url, impatient) as nginx:
        far = nginx.before(server).user
        idle = far.start("run", user.write("counting.py", COMPONENT), "--idle-s", timeout_s + 1)
        deploy = far.start("deploy", "--json", write_app(user, "slow", slow))
        broken = far.start("deploy", write_app(user, "broken", f"{slow}raise KeyError('late')"))
        sdk = far.start("-c", f"{LOOKUP}print(hold.remote({gate!r}))", command=[sys.executable])
        gate.reached(3)
        # It began last, so once nginx has cut it off, all the others have waited as long.
        call = far.start("call", "app.hold", json.dumps({"gate": gate}))
        wait_for(lambda: any(line.startswith("504 GET") for line in nginx.answered))
        gate.open()
        assert json.loads(deploy.communicate()[0])["functions"] == ["slow.f"]
        assert "KeyError: 'late'" in broken.communicate()[1] and broken.returncode == 1
        assert sdk.communicate() == ("done\n", "")
        assert call.communicate() == ('"done"\n', "before\nafter\n")
        assert idle.communicate()[0] == "2 True\n"


def test_a_restart_is_waited_out(user, tmp_path):
    server, gate = user.serve(), Gate(tmp_path / "gate")
    deploy_app(server, "app", APP)
    gate.open()
    with Nginx(user.folder, server.url) as nginx:
        far = nginx.before(server).user
        source = f"{LOOKUP}print(flush=True); input(); print(hold.remote({gate!r}))"
        sdk = far.start("-c", source, command=[sys.executable], stdin=-1)
        sdk.stdout.readline()
        server.stop()
        print(file=sdk.stdin, flush=True)
        call = far.start("call", "app.hold", json.dumps({"gate": gate}))
        deploy = far.start("deploy", write_app(user, "other", APP))
        tried = {f"502 POST /roost/v1/sdk/{each}" for each in ("submissions", "blobs")}
        tried.add("502 GET /roost/v1/sdk/functions/app.hold")
        wait_for(lambda: tried <= set(nginx.answered))
        # Nobody can tell whether this took effect, so it is not sent again.
        assert (
            "got no answer from the server (502)" in far.roost("rollback", "app", status=1).stderr
        )
        user.serve("--port", port_of(server))
        assert sdk.stdout.read() == "done\n"
        assert (call.communicate()[0], deploy.wait(30)) == ('"done"\n', 0)
    assert len(gate.visits) == 2


@pytest.mark.parametrize("status", [502, 503, 504])
def test_a_call_whose_reply_the_proxy_replaced_is_not_made_twice(server, tmp_path, status):
    gate = Gate(tmp_path / "gate")
    gate.open()
    # The server gets each first try as a mirrored request, and the client gets the error.
    lossy = f"""
        location / {{ proxy_pass {server.url}; }}
        location = /v1/sdk/submissions {{
            if ($http_roost_repeat) {{ proxy_pass {server.url}; break; }}
            mirror /first; proxy_pass {server.url}/nowhere;
            proxy_intercept_errors on; error_page 404 ={status} /lost;
        }}
        location = /first {{ proxy_pass {server.url}$request_uri; }}
        location = /lost {{ return 200 "lost"; }}
    """
    with Nginx(tmp_path, server.url, lossy) as nginx:
        said = nginx.before(server).user.python(f"{LOOKUP}print(hold.remote({gate!r}))")
        wait_for(lambda: any(line.startswith(str(status)) for line in nginx.answered))
    assert (said.stdout, len(gate.visits)) == ("done\n", 1)


@pytest.mark.parametrize("block", [PREFIXED, DOCUMENTED], ids=["prefixed", "documented"])
def test_a_node_joins_and_moves_large_values_through_it(machines, tmp_path, pem, block):
    port = free_port()
    with Nginx(tmp_path, f"http://127.0.0.1:{port}", block, pem) as nginx:
        head = machines.serve("head", "--port", port, "--advertise", nginx.url, "--tls-ca", pem[0])
        machines.join(head, "far")
        wait_until_ready(head, "far")
        deploy_app(head, "app", "@roost.function\ndef twice(data):\n    return data * 2")
        data = bytes(range(256)) * 12_000
        headers = {"Content-Type": "application/octet-stream"}
        assert (
            head.request("POST", "/v1/functions/app.twice/invoke", data, headers).body == data * 2
        )
        stored = "/roost/v1/data/blobs" if block is DOCUMENTED else "/roost/v1/data/uploads/"
        assert any(line.startswith(f"200 POST {stored}") for line in nginx.answered)
        assert any(line.startswith("206 GET /roost/v1/data/blobs/") for line in nginx.answered)


def test_a_proxy_without_tls_is_not_offered_to_nodes(user):
    serve = ("serve", "--port", 0, "--bus", "nats://127.0.0.1:1")
    said = user.roost(*serve, "--advertise", "http://127.0.0.1:2/roost", status=2).stderr
    assert "give --advertise its https:// URL" in said


def test_a_standby_sends_clients_on_to_a_leader_under_a_prefix(machines, tmp_path, pem):
    port = free_port()
    with Nginx(tmp_path, f"http://127.0.0.1:{port}", pem=pem) as nginx:
        head = machines.serve("head", "--port", port, "--advertise", nginx.url, "--tls-ca", pem[0])
        standby = machines.serve("standby", env={"ROOST_TOKEN": head.token})
        wait_for(lambda: len(head.get("/v1/nodes")["controllers"]) == 2)
        assert standby.request("GET", "/v1/nodes").json["error"]["code"] == "standby"
        env = {"ROOST_URL": f"{standby.url},{nginx.url}", "ROOST_TOKEN": head.token}
        env["ROOST_CA_FILE"] = str(pem[0])
        assert machines.user("client").json("apps", env=env) == {"apps": []}
