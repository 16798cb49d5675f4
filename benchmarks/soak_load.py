"""The soak's load: a thread for each kind of use, each at its own slow pace."""

import json
import math
import os
import random
import signal
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from base64 import b64encode
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import count
from typing import Any

import roost
from rig import APPS, TOKEN, Roost
from roost.worker.linux.proctree import descendants

ACTIONS = "/api/v1/namespaces/_/actions"
REPLY_TIMEOUT_S = 120
# How each of `act`'s ways ends, unless a kill comes first.
ENDINGS = {
    "print": None, "raise": "exception", "exit": "crash", "grow": "memory", "daemon": "crash",
    "sleep": "timeout",
}  # fmt: skip

Use = Callable[[], None]


class Load:
    def __init__(self, server: Roost) -> None:
        self.done: Counter[str] = Counter()
        self.killed: Counter[str] = Counter()
        self.errors: list[str] = []
        self._server = server
        self._numbers = count()
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        os.environ.update(ROOST_URL=server.env.get("ROOST_URL", server.url), ROOST_TOKEN=TOKEN)
        self._command("deploy", APPS / "veteran.py")
        self.veterans = self._call("veteran.serve")["pids"]
        # With the seconds that each rests between turns.
        self.uses: dict[Use, float] = {
            self.http_call: 0.04, self.veteran_call: 0.05, self.fork: 1, self.failure: 0.7,
            self.retry: 0.5, self.cancel: 2, self.sdk_map: 2, self.large_value: 2, self.nested: 2,
            self.openwhisk_call: 0.3, self.openwhisk_update: 3, self.openwhisk_new: 6,
            self.redeploy: 8, self.new_app: 8, self.run: 8, self.look: 2, self.kill: 2.5,
        }  # fmt: skip

    @contextmanager
    def deployed(self) -> Iterator[None]:
        """Afterwards only the veteran is deployed."""
        self._command("deploy", APPS / "soaked.py")
        self._put_action("kept")
        yield
        self._request("DELETE", "/v1/apps/soaked")
        self._request("DELETE", f"{ACTIONS}/kept")

    def rush(self, paced_s: float) -> None:
        """Do the turns that all uses would take in that time, side by side and with no rest."""

        def repeat(use: Use) -> None:
            for _ in range(math.ceil(paced_s / self.uses[use])):
                self.use_once(use)

        with ThreadPoolExecutor(len(self.uses)) as threads:
            list(threads.map(repeat, self.uses))

    @contextmanager
    def running(self, uses: dict[Use, float], seconds: float = float("inf")) -> Iterator[None]:
        """Repeat each use in a thread of its own, until the block or the seconds end."""
        over, deadline_s = threading.Event(), time.monotonic() + seconds

        def repeat(use: Use) -> None:
            while not over.is_set() and time.monotonic() < deadline_s:
                self.use_once(use)
                over.wait(uses[use] * random.uniform(0.5, 1.5))

        threads = [threading.Thread(target=repeat, args=(use,), daemon=True) for use in uses]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            over.set()
        for use, thread in zip(uses, threads, strict=True):
            thread.join(2 * REPLY_TIMEOUT_S)
            if thread.is_alive():
                self.errors.append(f"{use.__name__}: it never ended")

    def use_once(self, use: Use) -> None:
        began_s = time.monotonic()
        try:
            try:
                use()
            except roost.RemoteError as error:
                fail({"kind": error.kind, "message": str(error)})
            self.done[use.__name__] += 1
        except Exception as error:
            if self._is_explained(error, began_s):
                self.killed[use.__name__] += 1
            else:
                self.errors.append(f"{use.__name__}: {error!r:.600}")
                print(time.strftime("%X"), self.errors[-1], file=sys.stderr)

    def print_counts(self) -> None:
        print(f"\n{'Use':20}{'Done':>10}{'Killed':>10}")
        for name in sorted(self.done + self.killed):
            print(f"{name:20}{self.done[name]:10,}{self.killed[name]:10,}")

    def faults(self) -> list[str]:
        idle = {use.__name__ for use in self.uses} - set(self.done + self.killed)
        return [f"never ran: {name}" for name in idle] + self.errors[:40]

    def http_call(self) -> None:
        function = random.choice(["soaked.echo", "soaked.shared"])
        assert self._call(function, {"Idempotency-Key": os.urandom(8).hex()}, value=7) == 7

    def veteran_call(self) -> None:
        assert self._call("veteran.serve", value="x" * 1000)["pids"] == self.veterans

    def fork(self) -> None:
        self._call("veteran.fork")

    def failure(self) -> None:
        how = random.choice(list(ENDINGS))
        headers = {"Roost-Timeout-S": "0.1"} if how == "sleep" else {}
        record = self._request("POST", "/v1/functions/soaked.act/calls", {"how": how}, headers)
        if (record["error"] or {}).get("kind") != ENDINGS[how]:
            fail(record["error"])

    def retry(self) -> None:
        self._request("POST", "/v1/functions/soaked.flaky/calls", {})

    def cancel(self) -> None:
        roost.Function.lookup("soaked.act").spawn("sleep").cancel()

    def sdk_map(self) -> None:
        results = roost.Function.lookup("soaked.echo").map(range(100), progress=False)
        assert list(results) == list(range(100))

    def large_value(self) -> None:
        value = os.urandom(random.choice([50_000, 500_000, 1_500_000]))
        assert roost.Function.lookup("soaked.echo").remote(value) == value

    def nested(self) -> None:
        assert self._call(random.choice(["soaked.chatty", "soaked.fan"]), calls=60) == 60

    def openwhisk_call(self) -> None:
        self._invoke("kept")

    def openwhisk_update(self) -> None:
        self._put_action("kept")

    def openwhisk_new(self) -> None:
        self._put_action(name := f"action{next(self._numbers)}")
        try:
            self._invoke(name)
        finally:
            self._request("DELETE", f"{ACTIONS}/{name}")

    def redeploy(self) -> None:
        self._command("deploy", self._edited("soaked"))

    def new_app(self) -> None:
        self._command("deploy", self._edited(name := f"app{next(self._numbers)}"))
        try:
            self._call(f"{name}.fan", calls=3)
        finally:
            self._request("DELETE", f"/v1/apps/{name}")

    def run(self) -> None:
        self._command("run", self._edited(f"run{next(self._numbers)}"))

    def look(self) -> None:
        for path in ("/v1/functions", "/v1/calls", "/v1/jobs", "/v1/logs?limit=9", "/metrics"):
            self._request("GET", path)

    def kill(self) -> None:
        """A worker, a zygote or the spare interpreter."""
        if victims := [pid for pid in self._workers() if pid not in self.veterans]:
            with suppress(ProcessLookupError):
                os.kill(random.choice(victims), signal.SIGKILL)

    def _workers(self) -> list[int]:
        return descendants(self._server.pid)

    def _is_explained(self, error: Exception, began_s: float) -> bool:
        """Whether a kill of the soak's own explains why a use that began at that time failed."""
        return "SIGKILL" in repr(error)

    def _edited(self, app: str, source: str = "soaked") -> str:
        """New code each time, so that it has an archive of its own."""
        path = self._server.folder / f"{app}.py"
        path.write_text(f"{(APPS / f'{source}.py').read_text()}# {next(self._numbers)}\n")
        return str(path)

    def _command(self, *words: object) -> str:
        command = [sys.executable, "-m", "roost", *map(str, words)]
        done = subprocess.run(command, env=self._server.env, capture_output=True, text=True)
        if done.returncode:
            fail(done.stderr)
        return done.stdout

    def _call(self, function: str, headers: dict[str, str] | None = None, **arguments: Any) -> Any:
        record = self._request("POST", f"/v1/functions/{function}/calls", arguments, headers)
        if record["status"] != "succeeded":
            fail(record["error"])
        return record["result"]

    def _put_action(self, name: str) -> None:
        code = f"def main(args):\n    print({next(self._numbers)})\n    return args\n"
        body = {"exec": {"kind": "python:3", "code": code}}
        self._request("PUT", f"{ACTIONS}/{name}?overwrite=true", body)

    def _invoke(self, name: str) -> None:
        path = f"{ACTIONS}/{name}?blocking=true&result=true"
        assert self._request("POST", path, {"n": 1}) == {"n": 1}

    def _request(
        self, method: str, path: str, body: object = None, headers: dict[str, str] | None = None
    ) -> Any:
        basic = {"Authorization": f"Basic {b64encode(f'soak:{TOKEN}'.encode()).decode()}"}
        headers = (basic if path.startswith(ACTIONS) else self._server.headers) | (headers or {})
        return self._fetch(method, self._server.url + path, body, headers)

    def _fetch(self, method: str, url: str, body: object, headers: dict[str, str]) -> Any:
        headers = headers | {"Content-Type": "application/json"}
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(url, data, headers, method=method)
        try:
            with self._opener.open(request, timeout=REPLY_TIMEOUT_S) as reply:
                is_json = reply.headers.get_content_type() == "application/json"
                return json.load(reply) if is_json else reply.read()
        except urllib.error.HTTPError as refusal:
            with refusal:
                why = f"{refusal.code} {refusal.read().decode()}"
            # A web app's client is not told the cause.
            if call_id := refusal.headers["Roost-Call-Id"]:
                why += f" {self._request('GET', f'/v1/calls/{call_id}')['error']}"
            fail(why)


def fail(why: object) -> None:
    raise AssertionError(why)
