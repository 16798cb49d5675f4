"""What the runtime's tests share beyond the harness."""

import os
import textwrap
from contextlib import suppress
from pathlib import Path

from harness import wait_for
from roost.formats.apps.archive import pack
from roost.formats.apps.files import read_app

MB = 2**20
WORK = Path(__file__).with_name("work.py")

# The start of every app that `write_app` writes: its side of a Gate.
_PRELUDE = """
import asyncio, os, sys, threading, time, roost

def visit(gate):
    with open(gate + ".visits", "a") as visits:
        print(os.getpid(), file=visits)

def wait_at(gate):
    visit(gate)
    while not os.path.exists(gate + ".open"):
        time.sleep(0.01)

async def await_at(gate):
    visit(gate)
    while not os.path.exists(gate + ".open"):
        await asyncio.sleep(0.01)
"""


class Gate(str):
    """A path at which calls note that they have come, and then wait until the test opens it."""

    @property
    def visits(self):
        file = Path(f"{self}.visits")
        return [int(line) for line in file.read_text().split()] if file.exists() else []

    def reached(self, count=1):
        wait_for(lambda: len(self.visits) >= count)
        return self.visits

    def open(self):
        Path(f"{self}.open").touch()


def gated_import(gate, *, fork):
    """An app whose every import but the deploy's waits at the gate."""
    return f"""
        import os, time, roost
        with open({gate + ".visits"!r}, "a+") as visits:
            print(os.getpid(), file=visits)
            visits.seek(0)
            is_deploy = len(visits.readlines()) == 1
        while not is_deploy and not os.path.exists({gate + ".open"!r}):
            time.sleep(0.02)

        @roost.function(fork={fork})
        def touch(path):
            open(path, "w").close()
    """


def write_app(user, name, source):
    return user.write(f"{name}.py", _PRELUDE + textwrap.dedent(source))


def try_deploy(server, path):
    """What `roost deploy` does, without the cost of a process."""
    source = read_app(path)
    archive = server.request("POST", "/v1/sdk/blobs", pack(source)).json["blob"]
    body = {"app": source.name, "archive": archive, "modules": source.modules}
    return server.request("POST", "/v1/sdk/deploys", body)


def deploy(server, path=WORK):
    reply = try_deploy(server, path)
    assert reply.status == 201, reply.body
    return reply.json


def deploy_app(server, name, source):
    """The new version's id."""
    return deploy(server, write_app(server.user, name, source))["version"]


def refusal(reply):
    assert 400 <= reply.status < 500, reply.body
    return reply.json["error"]["message"]


def refused_deploy(server, name, source):
    return refusal(try_deploy(server, write_app(server.user, name, source)))


def serve_work(user, *flags, **options):
    server = user.serve(*flags, **options)
    deploy(server)
    return server


def spawn_with(server, function, options, /, **arguments):
    headers = {f"Roost-{name.replace('_', '-')}": str(value) for name, value in options.items()}
    reply = server.request("POST", f"/v1/functions/{function}/calls?wait=0", arguments, headers)
    assert reply.status == 202, reply.body
    return reply.json["id"]


def call_with(server, function, options, /, **arguments):
    return server.final(spawn_with(server, function, options, **arguments))


def result(record):
    assert record["status"] == "succeeded", record["error"] or record
    return record["result"]


def failure(record):
    assert record["status"] == "failed", record
    return record["error"]


def status(server, call_id):
    return server.get(f"/v1/calls/{call_id}")["status"]


def cancel(server, call_id):
    reply = server.request("POST", f"/v1/calls/{call_id}/cancel")
    assert reply.status == 200, reply.body
    return server.final(call_id)


def explain(server, call_id):
    return server.get(f"/v1/calls/{call_id}/explain")


def limits_holding(server, call_id):
    held = explain(server, call_id)["held"]
    return {each["limit"] for each in held["candidates"]} if held else set()


def output(server, call_id, stream=None):
    chunks = server.get(f"/v1/calls/{call_id}/logs")["logs"]
    return "".join(chunk["text"] for chunk in chunks if stream in (None, chunk["stream"]))


def workers(server):
    return [worker for node in server.get("/v1/nodes")["nodes"] for worker in node["workers"]]


def worker_states(server, function):
    return [worker["state"] for worker in workers(server) if worker["function"] == function]


def files_holding(folder, text):
    found = []
    # Unlike `rglob`, this passes over a folder that is deleted meanwhile.
    for path in (Path(top, name) for top, _, names in os.walk(folder) for name in names):
        with suppress(FileNotFoundError):
            if path.is_file() and text.encode() in path.read_bytes():
                found.append(path)
    return found
