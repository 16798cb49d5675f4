"""Which jobs' callers are alive. A caller shows it by keeping a connection open."""

import time

from roost.model.latest import Latest
from roost.records.entities import Job

MAX_REMEMBERED = 10_000
# A caller has this long to connect after it has sent inputs, or has lost its connection.
CONNECT_S = 1.0
# And this long after a restart or failover, which it may take seven seconds to notice.
RETURN_S = 10.0


class Presence:
    def __init__(self) -> None:
        # By tenant and job, each connection as an object of its own.
        self._connected: dict[str, dict[str, set[object]]] = {}
        self._expected_until_s: Latest[tuple[str, str], float] = Latest(MAX_REMEMBERED)
        self._returning_until_s = 0.0

    def connected_jobs(self, namespace: str) -> list[str]:
        return list(self._connected.get(namespace, ()))

    def is_connected(self, job: Job) -> bool:
        return job.id in self._connected.get(job.namespace, ())

    def has_caller(self, job: Job) -> bool:
        """Whether the job's caller is connected, or may be about to connect."""
        if self.is_connected(job):
            return True
        until_s = self._expected_until_s.get((job.namespace, job.id))
        if until_s is None:
            # A retry never had a caller.
            until_s = 0.0 if job.caller_left or job.retry_of else self._returning_until_s
        return time.monotonic() < until_s

    def expect_returns(self) -> None:
        """Give the callers of an earlier server's jobs time to connect to this one."""
        self._returning_until_s = time.monotonic() + RETURN_S

    def expect(self, job: Job, within_s: float = CONNECT_S) -> None:
        self._expected_until_s.keep((job.namespace, job.id), time.monotonic() + within_s)

    def connect(self, job: Job) -> object:
        connection = object()
        self._connected.setdefault(job.namespace, {}).setdefault(job.id, set()).add(connection)
        return connection

    def disconnect(self, job: Job, connection: object) -> None:
        connections = self._connected.get(job.namespace, {}).get(job.id, set())
        if connection in connections:
            connections.remove(connection)
            if not connections:
                self.forget(job)
            self.expect(job)

    def forget(self, job: Job) -> None:
        """Treat the job's caller as gone, whatever connections it still has."""
        self.expect(job, 0.0)
        jobs = self._connected.get(job.namespace, {})
        jobs.pop(job.id, None)
        if not jobs:
            self._connected.pop(job.namespace, None)
