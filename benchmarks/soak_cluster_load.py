"""The load of a cluster's soak: most uses of one server's, and those that need several machines."""

import hashlib
import json
import os
import random
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import roost
from overload import WORK
from rig import APPS
from soak_load import Load, fail
from soak_machines import Cluster

VALUE_BYTES = 1_200_000
# Enough for a new leader's cache of unread results to be full within ten minutes.
JOB_INPUTS = 50
# A call that has no final record after this long counts as lost.
PATIENCE_S = 100
# What a client may see while a machine is down. Anything else is a fault even then.
NODE_IS_DOWN = ("node_lost", "was lost", "was restarted")
STREAM_WAS_CUT = "the stream was cut"
LEADER_IS_DOWN = (
    "ConnectionRefused", "ConnectionReset", "RemoteDisconnected", '"standby"', STREAM_WAS_CUT,
)  # fmt: skip


class ClusterLoad(Load):
    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster.front)
        self.veteran_since_s = time.monotonic()
        self._cluster = cluster
        self._signatures = cluster.folder / "signatures"
        # The latest outage of each kind: when it ended, by the errors that it explains.
        self._outages: dict[tuple[str, ...], float] = {}
        # The calls of `acknowledged_call`, with the name that each signs and how it ended.
        self.acknowledged: dict[str, str | None] = {}
        self._earlier_record: dict[str, Any] | None = None
        for app in ("soaked", "paced"):
            self._command("deploy", APPS / f"{app}.py")
        self._put_action("kept")
        deployed = json.loads(self._command("deploy", APPS / "spread.py", "--json"))
        self.web_url: str = deployed["urls"]["web"]
        self.uses = {
            self.paced_call: 0.1, self.web_request: 0.1, self.acknowledged_call: 0.5,
            self.veteran_call: 0.3, self.http_call: 0.3, self.openwhisk_call: 1, self.stream: 1,
            self.references: 5, self.sdk_map: 6, self.job: 6, self.nested: 6, self.failure: 3,
            self.retry: 2, self.cancel: 6, self.fork: 4, self.look: 10,
        }  # fmt: skip
        self.changes = {self.redeploy: 30, self.new_app: 90, self.run: 90, self.kill: 10}

    def veteran_call(self) -> None:
        """A new leader replaces idle workers, so this one is only as old as the last failover."""
        answer = self._call("veteran.serve", value="x" * 1000)
        assert answer["value"] == "x" * 1000
        if answer["pids"] != self.veterans:
            self.veterans, self.veteran_since_s = answer["pids"], time.monotonic()

    def paced_call(self) -> None:
        assert self._request("POST", WORK, {"value": (value := next(self._numbers))}) == value

    def web_request(self) -> None:
        body = {"value": next(self._numbers)}
        assert self._fetch("POST", self.web_url, body, {}) == body["value"]

    def acknowledged_call(self) -> None:
        """It must reach a final record, and the record of the one before must not have changed."""
        name = os.urandom(8).hex()
        arguments = {"file": str(self._signatures), "name": name}
        path = "/v1/functions/spread.sign/calls?wait=0"
        call_id = self._insist("POST", path, arguments, {"Idempotency-Key": name})["id"]
        self.acknowledged[name] = None
        record = self._insist("GET", f"/v1/calls/{call_id}?wait={PATIENCE_S}")
        assert record["finished_at"], record
        self.acknowledged[name] = record["status"]
        earlier, self._earlier_record = self._earlier_record, record
        if earlier is not None:
            again = self._insist("GET", f"/v1/calls/{earlier['id']}")
            for key in ("status", "result", "error", "attempts", "finished_at"):
                assert again[key] == earlier[key], (earlier, again)
        if record["result"] != name:
            fail(record["error"])

    def stream(self) -> None:
        count = roost.Function.lookup("spread.count")
        try:
            assert list(count.stream(100)) == list(range(100))
        except roost.Unavailable as error:
            # Unlike the SDK's other calls, a stream does not outlast its controller.
            fail(f"{STREAM_WAS_CUT}: {error}")

    def references(self) -> None:
        """A value goes from one node to the other and back, where one from `put` joins it."""
        make, reverse, digest = (
            roost.Function.lookup(f"spread.{name}") for name in ("make", "reverse", "digest")
        )
        seed, own = next(self._numbers), os.urandom(VALUE_BYTES // 4)
        call = digest.spawn(reverse.spawn(make.spawn(seed, VALUE_BYTES).ref).ref, roost.put(own))
        expected = random.Random(seed).randbytes(VALUE_BYTES)[::-1] + own
        assert call.result(PATIENCE_S) == hashlib.sha256(expected).hexdigest()

    def job(self) -> None:
        echo = roost.Function.lookup("soaked.echo")
        second_stage = echo.spawn_map(echo.spawn_map(range(JOB_INPUTS)).refs())
        second_stage.wait(PATIENCE_S)
        assert list(second_stage.results()) == list(range(JOB_INPUTS))

    def redeploy(self) -> None:
        app = ("soaked", "spread")[self.done["redeploy"] % 2]
        self._command("deploy", self._edited(app, source=app))

    def kill_leader(self) -> None:
        with self._outage(LEADER_IS_DOWN):
            self._cluster.kill_leader()
            self._server = self._cluster.front

    def kill_standby(self) -> None:
        self._cluster.kill_standby()

    def kill_node(self) -> None:
        with self._outage(NODE_IS_DOWN):
            self._cluster.kill_node()

    def broken_promises(self) -> list[str]:
        """Once the load has stopped: calls that never ended, ran twice, or only seemed to run."""
        runs = Counter(self._signatures.read_text().split())
        faults = [f"ran {times} times: {name}" for name, times in runs.items() if times > 1]
        for name, status in self.acknowledged.items():
            if status is None or (status == "succeeded" and not runs[name]):
                faults.append(f"ran {runs[name]} times, and has the status {status}: {name}")
        deadline_s = time.monotonic() + PATIENCE_S
        while (unfinished := self._unfinished()) and time.monotonic() < deadline_s:
            time.sleep(1)
        return faults + [f"never ended: {record}" for record in unfinished]

    def _unfinished(self) -> list[dict[str, Any]]:
        pages = (self._request("GET", f"/v1/calls?status={each}") for each in ("queued", "running"))
        return [record for page in pages for record in page["calls"]]

    def _workers(self) -> list[int]:
        return self._cluster.workers()

    @contextmanager
    def _outage(self, symptoms: tuple[str, ...]) -> Iterator[None]:
        self._outages[symptoms] = float("inf")
        try:
            yield
        finally:
            self._outages[symptoms] = time.monotonic()

    def _is_explained(self, error: Exception, began_s: float) -> bool:
        outages = [symptoms for symptoms, end_s in list(self._outages.items()) if began_s < end_s]
        is_symptom = any(symptom in repr(error) for each in outages for symptom in each)
        return is_symptom or super()._is_explained(error, began_s)

    def _insist(self, *request: Any) -> Any:
        """Send a request again until a leader answers it."""
        while True:
            began_s = time.monotonic()
            try:
                return self._request(*request)
            except Exception as error:
                if not self._is_explained(error, began_s):
                    raise
            time.sleep(0.5)
