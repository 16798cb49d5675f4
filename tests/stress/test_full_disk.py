"""A home on a small tmpfs, in a mount namespace of the test's own, which is then filled."""

import errno
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest
from wsk import Wsk

from cluster.machines import Machines, statuses, ticket, wait_until_ready
from daemons import Nats
from harness import COMMAND, wait_for
from runtime.support import MB, deploy_app, output, result, status, write_app
from stress.limited import command_with, serve_with

pytestmark = pytest.mark.long

APP = """
    @roost.function(max_workers=1)
    def work(gate=None, text="", times=1, say=""):
        if gate:
            wait_at(gate)
        print(say, end="")
        return text * times
"""
# A sweep that saw the last half megabyte would lower the cap to fit, and the disk would never fill.
WITHOUT_SWEEPS = command_with(
    "from roost.controller.records import retention; retention.FIRST_AFTER_S = 3600"
)
ACTION = "def main(args): return {{'n': {}}}"


class Disk:
    def __init__(self, user, size_mb=32):
        self.user = user
        self.inside = user.folder / "disk"
        self.inside.mkdir()
        script = f'mount -t tmpfs -o size={size_mb}m tmpfs "$0" && echo mounted && exec cat'
        holder = user.start(
            "-c", script, self.inside, command=["unshare", "--map-root-user", "--mount", "sh"],
            stdin=subprocess.PIPE,
        )  # fmt: skip
        if not holder.stdout.readline():
            pytest.skip(f"no tmpfs can be mounted here: {holder.stderr.read()}")
        self.enter = ["nsenter", f"-t{holder.pid}", "--user", "--mount", "--preserve-credentials"]
        self.path = Path(f"/proc/{holder.pid}/root{self.inside}")
        user.home = self.path / "home"
        user.env["ROOST_HOME"] = str(user.home)

    def within(self, *, log=None, command=COMMAND):
        """Options for a command that sees the tmpfs, and perhaps writes its log there."""
        shell = ["sh", "-c", 'exec "$@" 2>>"$0"', str(self.inside / log)] if log else []
        env = {"ROOST_HOME": str(self.inside / "home")}
        return {"command": [*self.enter, *shell, *command], "env": env}

    def serve(self, *flags, **options):
        return self.user.serve(*flags, **self.within(**options))

    def keep_nodes_elsewhere(self):
        """So that it is the store that runs out of room, and not the server's own node."""
        self.user.home.mkdir(mode=0o700)
        (self.user.folder / "nodes").mkdir()
        (self.user.home / "nodes").symlink_to(self.user.folder / "nodes")

    def fill(self, but_bytes=0):
        with (self.path / "filler").open("ab", buffering=0) as filler:
            with pytest.raises(OSError) as full:
                while True:
                    filler.write(bytes(MB))
            assert full.value.errno == errno.ENOSPC
            filler.truncate(filler.tell() - but_bytes)

    def free(self):
        (self.path / "filler").unlink()


@pytest.fixture
def disk(user):
    return Disk(user)


def names_the_cause(message):
    return "disk is full" in message or "No space left on device" in message


def call_until_refused(server):
    """The results that were acknowledged meanwhile, by id. SQLite first uses up its own files."""
    acknowledged = {}
    for number in range(1000):
        text = f"{number}," * 2000
        reply = server.request("POST", "/v1/functions/app.work/calls", {"text": text})
        if reply.status != 200:
            assert reply.status == 503
            assert names_the_cause(reply.json["error"]["message"])
            return acknowledged
        acknowledged[reply.json["id"]] = text
    raise AssertionError("the disk never filled")


def wait_until_healthy(server):
    wait_for(lambda: server.request("GET", "/healthz").status == 200)


def test_what_was_accepted_finishes_with_its_logs_when_room_returns(disk, gate):
    disk.keep_nodes_elsewhere()
    server = disk.serve(command=WITHOUT_SWEEPS)
    deploy_app(server, "app", APP)
    deploy_app(server, "held", APP)
    held = [
        server.spawn("held.work", gate=gate, text=f"{n}", say=f"{n}" * 99_999) for n in range(3)
    ]
    gate.reached()
    disk.fill(but_bytes=MB // 2)
    acknowledged = call_until_refused(server)
    assert acknowledged
    gate.open()
    assert server.request("GET", "/healthz").status == 503
    assert server.causes() == {"store"}
    refused = server.user.roost("call", "app.work", status=1).stderr
    assert names_the_cause(refused) and refused.count("\n") == 1
    for call, text in acknowledged.items():
        assert result(server.get(f"/v1/calls/{call}")) == text

    disk.free()
    wait_until_healthy(server)
    for number, call in enumerate(held):
        assert result(server.final(call)) == f"{number}"
        assert output(server, call) == f"{number}" * 99_999
    assert len(gate.visits) == 3
    assert result(server.call("app.work", text="again")) == "again"
    assert "store_failed" in server.log.read_text() and "store_recovered" in server.log.read_text()


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGTERM])
def test_a_server_that_ends_on_a_full_disk_loses_nothing(disk, gate, signal_number):
    disk.keep_nodes_elsewhere()
    server = disk.serve("--drain-s", 0, command=WITHOUT_SWEEPS)
    deploy_app(server, "app", APP)
    deploy_app(server, "held", APP)
    running, waiting = (server.spawn("held.work", gate=gate, text="x" * 50_000) for _ in range(2))
    gate.reached()
    disk.fill(but_bytes=MB // 2)
    acknowledged = call_until_refused(server)
    server.stop(signal_number)
    gate.open()

    # A killed server leaves files whose room is enough for the next to start.
    if signal_number == signal.SIGTERM:
        disk.fill()
        refused = disk.user.roost("serve", "--port", 0, status=1, **disk.within()).stderr
        assert names_the_cause(refused) and refused.count("\n") == 1

    disk.free()
    server = disk.serve()
    for call, text in acknowledged.items():
        assert result(server.get(f"/v1/calls/{call}")) == text
    assert server.final(running)["error"]["kind"] == "node_lost"
    assert result(server.final(waiting)) == "x" * 50_000
    assert len(gate.visits) == 2


def test_a_disk_that_is_smaller_than_the_cap_takes_its_place(user):
    disk = Disk(user, size_mb=64)
    server = disk.serve()
    deploy_app(server, "app", APP)

    def make(number):
        body = {"text": f"{number:04}", "times": MB // 2}
        return server.request("POST", "/v1/functions/app.work/calls", body)

    def read(record):
        assert record["status"] == "succeeded", record["error"]
        return server.get(record["result_url"])[:4]

    # Results that have been read make room, for more than the disk holds.
    for number in range(36):
        record = wait_for(lambda: (reply := make(number)).status == 200 and reply.json)  # noqa: B023
        assert read(record) == f"{number:04}"

    unread = []

    def is_refused():
        if (reply := make(len(unread))).status == 200:
            unread.append(reply.json)
        return reply.status == 507 and reply.json["error"]["message"]

    assert "make room on the server's disk" in wait_for(is_refused, 90)
    assert [read(each) for each in unread] == [f"{number:04}" for number in range(len(unread))]


def test_a_first_start_on_a_full_disk_says_so(disk):
    disk.fill()
    refused = disk.user.roost("serve", "--port", 0, status=1, **disk.within()).stderr
    assert names_the_cause(refused) and refused.count("\n") == 1


def test_a_value_that_does_not_fit_is_refused_and_takes_no_room(disk):
    server = disk.serve()
    deploy_app(server, "app", APP)
    disk.fill(but_bytes=4 * MB)
    reply = server.request("POST", "/v1/functions/app.work/calls", {"text": "x" * 8 * MB})
    assert reply.status == 503 and names_the_cause(reply.json["error"]["message"])
    source = f"import roost; roost.Function.lookup('app.work').remote(text='x' * {8 * MB})"
    refused = server.user.python(source, status=1).stderr.splitlines()[-1]
    assert "Unavailable" in refused and names_the_cause(refused)
    error = server.call("app.work", text="x", times=8 * MB)["error"]
    assert error["kind"] == "bad_result" and names_the_cause(error["message"])

    record = server.call("app.work", text="x", times=2 * MB)
    assert server.get(record["result_url"]) == "x" * 2 * MB


def test_a_deploy_that_does_not_fit_leaves_the_old_version(disk):
    server = disk.serve()
    old = deploy_app(server, "app", APP)
    new = write_app(server.user, "app", APP.replace("text * times", "'new'"))
    # Room for nothing, and then for the archive but not for the files in it.
    for pages in range(2):
        disk.fill(but_bytes=pages * 4096)
        assert names_the_cause(server.user.roost("deploy", new, status=1).stderr)
        disk.free()
    wait_until_healthy(server)
    assert server.call("app.work")["version"] == old
    server.stop(signal.SIGKILL)
    server = disk.serve()
    assert server.call("app.work")["version"] == old
    server.user.roost("deploy", new)
    assert result(server.call("app.work")) == "new"


def test_openwhisk_keeps_each_entity_as_it_was_last_acknowledged(disk):
    wsk = Wsk(disk.serve(), "team")
    wsk.action("act", ACTION.format(0))
    wsk.ok("PUT", "triggers/kept", {})
    number, refusals = 0, 0
    # An update is a blob and two commits, and the room runs out at each in turn.
    for pages in range(0, 14, 2):
        disk.fill(but_bytes=pages * 4096)
        body = {"exec": {"kind": "python:3", "code": ACTION.format(pages + 1)}}
        reply = wsk.request("PUT", "actions/act?overwrite=true", body)
        disk.free()
        if reply.status == 200:
            number = pages + 1
        else:
            assert reply.status == 503 and names_the_cause(reply.json["error"])
            refusals += 1
        wait_until_healthy(wsk.server)
        assert wsk.result("act") == {"n": number}
    assert refusals

    disk.fill()
    for count in range(1000):
        if (reply := wsk.request("PUT", f"packages/p{count}", {})).status != 200:
            break
    assert reply.status == 503 and names_the_cause(reply.json["error"])
    wsk.server.stop(signal.SIGKILL)
    disk.free()
    wsk.server = disk.serve()
    assert wsk.result("act") == {"n": number}
    assert wsk.get("triggers/kept")["name"] == "kept"
    assert wsk.get("packages?count=true") == {"packages": count}


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_the_servers_own_log_may_be_on_the_full_disk(disk, log_format):
    disk.keep_nodes_elsewhere()
    server = disk.serve("--log-format", log_format, log="server.log")
    deploy_app(server, "app", APP)
    log = disk.path / "server.log"
    with log.open("a") as padded:
        padded.write("\n" * (-log.stat().st_size % 4096))
    disk.fill()
    call_until_refused(server)
    disk.free()
    wait_until_healthy(server)
    assert result(server.call("app.work", text="again")) == "again"
    assert "store_recovered" in log.read_text()
    assert "Traceback" not in log.read_text()
    assert server.stop() == 0


def health(server):
    reply = server.request("GET", "/healthz")
    return "" if reply.status == 200 else reply.json["error"]["message"]


def test_a_single_server_refuses_calls_while_its_node_has_no_room(disk):
    server = disk.serve()
    deploy_app(server, "app", APP)
    disk.fill()
    wait_for(lambda: statuses(server) == {"node-1": "disk_full"})
    reply = server.request("POST", "/v1/functions/app.work/calls", {})
    assert reply.status == 503 and names_the_cause(reply.json["error"]["message"])
    disk.free()
    wait_until_healthy(server)
    assert result(server.call("app.work", text="again")) == "again"


def test_a_node_with_a_full_disk_takes_no_calls_and_says_why(machines):
    server = machines.serve("server")
    disk = Disk(machines.user("full"))
    node = machines.start_node("full", "--join", ticket(server), **disk.within())
    machines.joined("full", node)
    deploy_app(server, "app", APP)
    disk.fill()
    # It is sent before the node has noticed.
    waiting = server.spawn("app.work", text="x" * 2 * MB)
    wait_for(lambda: statuses(server) == {"full": "disk_full"})
    assert names_the_cause(health(server))
    assert "full: its disk is full" in server.user.roost("nodes").stdout
    wait_for(lambda: status(server, waiting) == "queued")
    assert names_the_cause(server.user.roost("explain", waiting).stdout)
    wait_for(lambda: server.causes() == {"no_disk", "disk_full"})
    assert server.explained(waiting) == ["disk_full"]

    disk.free()
    record = server.final(waiting)
    assert (record["status"], record["attempts"]) == ("succeeded", 1)
    wait_for(lambda: statuses(server) == {"full": "ready"} and not health(server))


def test_arguments_that_do_not_fit_a_node_wait_for_room_or_go_to_another(machines):
    server = machines.serve("server")
    disk = Disk(machines.user("tight"))
    node = machines.start_node("tight", "--join", ticket(server), **disk.within())
    machines.joined("tight", node)
    deploy_app(server, "app", APP)

    def spawn(letter, size_mb):
        return server.spawn("app.work", text=letter * size_mb * MB, times=0)

    def placements():
        text = server.request("GET", "/metrics").body.decode()
        return float(re.search(r"^roost_placements_total (.*)", text, re.M)[1])

    disk.fill(but_bytes=4 * MB)
    began_s, waiting = time.monotonic(), spawn("a", 8)
    wait_for(lambda: statuses(server) == {"tight": "disk_full"})
    cause = "too little for a call's 8.0 MB of arguments"
    assert cause in server.get("/healthz")["disk_full"]
    assert cause in server.user.roost("nodes").stdout
    wait_for(lambda: cause in server.user.roost("explain", waiting).stdout)
    assert result(server.call("app.work", text="small")) == "small"
    assert placements() <= 3 + 2 * (time.monotonic() - began_s)
    disk.free()
    record = server.final(waiting)
    assert (record["status"], record["attempts"]) == ("succeeded", 1)
    wait_for(lambda: server.get("/healthz") == {"status": "ok"})

    record = server.final(spawn("b", 33))
    assert (record["status"], record["attempts"]) == ("failed", 0)
    assert "on tight, its disk of 32 MB is too small" in record["error"]["message"]

    # The function's one worker is on the node that has no room.
    machines.join(server, "roomy")
    disk.fill(but_bytes=4 * MB)
    for call in (spawn("c", 8), spawn("d", 33)):
        record = server.final(call)
        assert (record["status"], record["node"], record["attempts"]) == ("succeeded", "roomy", 1)


def test_a_call_for_which_no_room_comes_fails_at_last_with_the_cause(machines):
    lowering = "from roost.scheduler.calls import progress; progress.PATIENCE_S = 1"
    server = serve_with(machines.user("server"), lowering, "--nodes", 0, *machines.flags)
    disk = Disk(machines.user("tight"))
    node = machines.start_node("tight", "--join", ticket(server), **disk.within())
    machines.joined("tight", node)
    deploy_app(server, "app", APP)
    disk.fill(but_bytes=4 * MB)
    error = server.call("app.work", text="x" * 8 * MB)["error"]
    assert "no node has room" in error["message"] and names_the_cause(error["message"])


def test_a_node_does_not_fill_its_own_small_disk_and_starts_on_a_full_one(machines):
    server = machines.serve("server")
    disk = Disk(machines.user("small"))
    node = machines.start_node("small", "--join", ticket(server), **disk.within())
    machines.joined("small", node)
    deploy_app(server, "app", APP)
    for letter in "abcdefg":
        assert server.call("app.work", text=letter * 3 * MB, times=2)["status"] == "succeeded"

    node.terminate()
    node.wait(60)
    disk.fill()
    machines.joined("small", machines.start_node("small", **disk.within()))
    wait_for(lambda: statuses(server) == {"small": "disk_full"})
    disk.free()
    assert result(server.call("app.work", text="again")) == "again"


def test_a_full_disk_under_nats_shows_in_healthz(nats_server, user, gate, tmp_path):
    disk = Disk(user, size_mb=128)
    nats = Nats(
        tmp_path / "nats",
        "-js",
        "-sd",
        disk.inside,
        jetstream=False,
        prefix=disk.enter,
        server=nats_server,
    )
    with nats:
        machines = Machines(tmp_path, "--bus", nats.url)
        try:
            server = machines.serve("server")
            machines.join(server, "node")
            deploy_app(server, "app", APP)
            running = server.spawn("app.work", gate=gate, text="kept")
            gate.reached()
            disk.fill()
            assert "disk is full" in wait_for(lambda: health(server))
            wait_for(lambda: server.causes() == {"bus"})
            waiting = server.spawn("app.work", text="later")
            gate.open()

            disk.free()
            nats.stop(signal.SIGKILL)
            nats.start()
            wait_until_healthy(server)
            wait_until_ready(server, "node")
            assert [result(server.final(call)) for call in (running, waiting)] == ["kept", "later"]
        finally:
            machines.close()
