"""Roost as a user meets it: the real command, a real server, and HTTP."""

import json
import os
import signal
import subprocess
import sys
import textwrap
import time
import urllib.error
import urllib.request
from typing import NamedTuple

import pytest

from roost.wire.sdk_protocol import OWN_PROTOCOL, PRIVATE_PATHS, PROTOCOL_HEADER

COMMAND = [sys.executable, "-m", "roost"]
# Whatever else runs on the machine can truly bring these causes about, in any test.
LACK_OF_CPU = {"crowded", "cpu_wait"}

needs_two_cores = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")


def wait_for(condition, timeout_s=30):
    """The condition's first true value."""
    deadline_s = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline_s, f"still false after {timeout_s} s: {condition}"
        time.sleep(0.01)
    return value


def is_alive(pid):
    try:
        with open(f"/proc/{pid}/stat") as stat:
            return stat.read().rpartition(")")[2].split()[0] not in "ZX"
    except (FileNotFoundError, ProcessLookupError):
        return False


class Reply(NamedTuple):
    status: int
    headers: object
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class User:
    """Someone with a folder of their own and a ROOST_HOME in it."""

    def __init__(self, folder):
        self.folder = folder
        self.home = folder / "home"
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("ROOST_")}
        self.env["ROOST_HOME"] = str(self.home)
        # Never the engine of whoever runs the tests.
        self.env["DOCKER_HOST"] = f"unix://{folder}/no-docker"
        # Compiling Roost anew for every command would take most of the suite's time.
        self.env.pop("PYTHONDONTWRITEBYTECODE", None)
        self._processes = []

    def write(self, name, source):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(source), encoding="utf-8")
        return path

    def start(self, *args, command=COMMAND, env=None, **options):
        """A command in the background. `close` ends it if the test has not."""
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
        process = subprocess.Popen(
            [*command, *map(str, args)],
            cwd=self.folder,
            env=self.env | (env or {}),
            **{"stdin": subprocess.DEVNULL, **streams, **options},
        )
        self._processes.append(process)
        return process

    def roost(self, *args, status=0, stdin=None, **options):
        """Run a command to its end, and check its exit status."""
        process = self.start(*args, stdin=subprocess.PIPE, **options)
        stdout, stderr = process.communicate(stdin, timeout=100)
        assert process.returncode == status, f"{args}: {process.returncode}\n{stdout}\n{stderr}"
        return subprocess.CompletedProcess(args, status, stdout, stderr)

    def json(self, command, *args, **options):
        return json.loads(self.roost(command, "--json", *args, **options).stdout)

    def python(self, source, **options):
        return self.roost("-c", textwrap.dedent(source), command=[sys.executable], **options)

    def serve(self, *flags, **options):
        return Server(self, flags, options)

    def close(self):
        for process in reversed(self._processes):
            if process.poll() is None:
                # A server drains on the first and stops at once on the second.
                process.send_signal(signal.SIGTERM)
                process.send_signal(signal.SIGINT)
                try:
                    process.wait(20)
                except subprocess.TimeoutExpired:
                    process.kill()
                    process.wait()
            for stream in (process.stdin, process.stdout, process.stderr):
                if stream is not None:
                    stream.close()
        # The server's log must never hold a traceback, whatever a test did to it.
        for log in [*self.folder.glob("server-*.log"), *self.home.glob("embedded.log")]:
            text = log.read_text()
            assert "Traceback" not in text, text


class Server:
    def __init__(self, user, flags, options):
        self.user = user
        self.log = user.folder / f"server-{time.monotonic_ns()}.log"
        with self.log.open("w") as log:
            self.process = user.start("serve", "--port", 0, "--json", *flags, stderr=log, **options)
        ready = self.process.stdout.readline()
        assert ready, self.log.read_text()
        self.url = json.loads(ready)["url"]
        self.token = json.loads((user.home / "server.json").read_text())["token"]

    def deploy(self, source, name="app"):
        return self.user.json("deploy", self.user.write(f"{name}.py", source))

    def request(self, method, path, body=None, headers=None):
        """A dict or list is sent as JSON."""
        headers = {"Authorization": f"Bearer {self.token}", **(headers or {})}
        if path.startswith(PRIVATE_PATHS):
            headers.setdefault(PROTOCOL_HEADER, OWN_PROTOCOL)
        if isinstance(body, dict | list):
            body = json.dumps(body).encode()
            headers.setdefault("Content-Type", "application/json")
        request = urllib.request.Request(self.url + path, body, headers, method=method)
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            response = direct.open(request, timeout=100)
        except urllib.error.HTTPError as refusal:
            response = refusal
        with response:
            return Reply(response.status, response.headers, response.read())

    def get(self, path):
        reply = self.request("GET", path)
        assert reply.status == 200, reply.body
        return reply.json

    def call(self, function, /, **arguments):
        """The final record."""
        reply = self.request("POST", f"/v1/functions/{function}/calls", arguments)
        assert reply.status == 200, reply.body
        return reply.json

    def spawn(self, function, /, **arguments):
        """The call's id."""
        reply = self.request("POST", f"/v1/functions/{function}/calls?wait=0", arguments)
        assert reply.status == 202, reply.body
        return reply.json["id"]

    def causes(self, headers=None):
        """Those of the findings, but for a lack of CPU."""
        reply = self.request("GET", "/v1/status", None, headers)
        return {each["cause"] for each in reply.json["findings"]} - LACK_OF_CPU

    def explained(self, call_id):
        """The causes that `roost explain` names, the gravest first."""
        verdict = self.get(f"/v1/calls/{call_id}/explain")["verdict"]
        return [each["cause"] for each in verdict["causes"]]

    def final(self, call_id):
        record = self.get(f"/v1/calls/{call_id}?wait=60")
        assert record["finished_at"], record
        return record

    def stop(self, signal_number=signal.SIGTERM):
        self.process.send_signal(signal_number)
        return self.process.wait(60)
