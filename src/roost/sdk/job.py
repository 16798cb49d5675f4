"""A handle on a job, which any process can wait for, read, cancel, retry and delete."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar, overload

from roost.model.errors import Cancelled, InvalidInput
from roost.sdk.inline import InlineCalls
from roost.sdk.ref import Ref

if TYPE_CHECKING:
    from roost.sdk.outcome import Outcome

R_co = TypeVar("R_co", covariant=True)

# Finished calls that are fetched ahead of the one that is wanted. Each may bring 1 MB.
POLLED_CALLS = 128
# After this long without a result, it asks whether the job is paused.
RESULT_WAIT_S = 3.0


class Job(Generic[R_co]):
    """The calls of one map, together with their retries, as `Function.spawn_map` returns them.

    It can be pickled, or found again by its `id`. A job with large results pauses while the store
    is full, and `wait` and `results` then say why on standard error.
    """

    def __init__(self, job_id: str) -> None:
        self.id = job_id
        self._has_said_paused = False
        # Under `roost.inline()`, where it has run already.
        self._outcomes = InlineCalls.current.jobs.get(job_id) if InlineCalls.current else None

    @staticmethod
    def from_id(job_id: str) -> Job[Any]:
        """Find the job of any map, from any process. Raises `roost.NotFound` if there is none."""
        job: Job[Any] = Job(str(job_id).strip())
        if not (job.id.isascii() and job.id.isalnum()):
            raise InvalidInput(f"a job's id is hexadecimal digits, not {job_id!r:.60}")
        job.status()
        return job

    def status(self) -> str:
        """Return `running`, `succeeded`, `failed`, `cancelled` or `incomplete`.

        A job is `incomplete` if its caller went without sending all inputs.
        """
        return str(self._latest(0)["status"])

    def wait(self, timeout_s: float | None = None) -> str:
        """Wait until it is not running, and return its status.

        After `timeout_s` seconds it raises `TimeoutError`, and the job goes on.
        """
        from roost.sdk.calls.client import POLL_WAIT_S

        began_s = time.monotonic()
        deadline_s = float("inf") if timeout_s is None else began_s + timeout_s
        while True:
            # Briefly at first, to hear soon of a pause.
            now_s = time.monotonic()
            job = self._latest(min(POLL_WAIT_S, 1 + now_s - began_s, max(0.0, deadline_s - now_s)))
            if job["status"] != "running":
                return str(job["status"])
            self._say_if_paused(job)
            if time.monotonic() >= deadline_s:
                raise TimeoutError(f"job {self.id} has not finished after {timeout_s:g} s")

    def cancel(self) -> bool:
        """Stop the job's calls, and run no more inputs. Return False if it had ended otherwise."""
        from roost.sdk.transport import request_json

        if self._outcomes is not None:
            return False
        ended = request_json("POST", f"/v1/jobs/{self.id}/cancel", patient=True)
        return ended["status"] in ("cancelled", "running")

    def retry(self) -> None:
        """Run again the inputs that failed or were cancelled, as `roost retry` does."""
        from roost.sdk.transport import request_json

        if self._outcomes is not None:
            raise InvalidInput("a job cannot be retried under roost.inline(); map again with a key")
        request_json("POST", f"/v1/jobs/{self.id}/retry")

    def delete(self) -> None:
        """Delete the job with its retries, inputs and results. It must not be running."""
        from roost.sdk.transport import request_json

        if self._outcomes is None:
            request_json("DELETE", f"/v1/jobs/{self.id}")
        elif InlineCalls.current is not None:
            InlineCalls.current.jobs.pop(self.id, None)

    @overload
    def results(self, *, return_exceptions: Literal[False] = False) -> Iterator[R_co]: ...
    @overload
    def results(self, *, return_exceptions: bool) -> Iterator[R_co | Exception]: ...
    def results(self, *, return_exceptions: bool = False) -> Iterator[Any]:
        """Yield each input's result in order, waiting for it if need be.

        The first error is raised, with `roost_index` and `roost_job`, unless `return_exceptions`
        yields it in its place. Neither that nor leaving the loop cancels anything.
        """
        from roost.sdk.calls.inputs import annotate
        from roost.sdk.connection.link import ConnectionLost

        outcomes = self._fetched() if self._outcomes is None else self._outcomes
        for index, outcome in enumerate(outcomes):
            try:
                if outcome is None:
                    raise Cancelled(f"job {self.id} was cancelled")
                value = outcome.result()
            except ConnectionLost:
                raise
            except Exception as error:
                note = f"from job {self.id}, input {index}"
                annotate(error, note, roost_index=index, roost_job=self.id)
                if not return_exceptions:
                    raise
                value = error
            yield value

    def refs(self) -> Iterator[Ref[R_co]]:
        """Yield a `Ref` to each result, in the order of the inputs, for another stage to take.

        It waits only while the job has 1,024 unfinished calls.
        """
        if self._outcomes is not None:
            yield from (Ref(outcome.id) for outcome in self._outcomes)
            return
        for _, ids in self._pages():
            for call_id in ids:
                if call_id is None:
                    raise Cancelled(f"job {self.id} was cancelled")
                yield Ref(call_id)

    def _pages(self) -> Iterator[tuple[int, list[str | None]]]:
        """The ids of the inputs' calls, each page with the number of inputs before it."""
        from roost.sdk.calls.inputs import say_from_older_code

        count = 0
        while (page := self._page(count))["ids"] is not None:
            if not page["ids"]:
                self._say_if_paused(page)
            yield count, page["ids"]
            count += len(page["ids"])
        say_from_older_code(page["from_older_code"])

    def _page(self, start: int) -> Any:
        from roost.sdk.transport import get

        return get(f"/v1/sdk/jobs/{self.id}/calls", patient=True, **{"from": start + 1})

    def _fetched(self) -> Iterator[Outcome | None]:
        """Yield each input's outcome, or None if it was cancelled before it had a call."""
        from roost.sdk.calls import client

        for count, ids in self._pages():
            arrived: dict[str, Outcome] = {}
            for place, call_id in enumerate(ids):
                while call_id is not None and call_id not in arrived:
                    ahead = ids[place : place + POLLED_CALLS]
                    wanted = [each for each in ahead if each and each not in arrived]
                    outcomes = client.poll(wanted, RESULT_WAIT_S)
                    arrived.update((each.id, each) for each in outcomes)
                    if not (outcomes or self._has_said_paused):
                        self._say_if_paused(self._page(count))
                yield None if call_id is None else arrived.pop(call_id)

    def _say_if_paused(self, reply: dict[str, Any]) -> None:
        if reply.get("paused") and not self._has_said_paused:
            self._has_said_paused = True
            print(f"roost: job {self.id} is paused, since {reply['paused']}", file=sys.stderr)

    def _latest(self, wait_s: float) -> dict[str, Any]:
        """The record of the job's latest retry, or else of the job itself."""
        from roost.sdk.transport import get

        if self._outcomes is not None:
            failed = any(outcome.status != "succeeded" for outcome in self._outcomes)
            return {"status": "failed" if failed else "succeeded"}
        job: dict[str, Any] = {"retried_as": self.id}
        while job["retried_as"]:
            job = get(f"/v1/jobs/{job['retried_as']}", patient=wait_s > 0, wait=wait_s)
        return job

    def __reduce__(self) -> tuple[type[Job[Any]], tuple[str]]:
        return Job, (self.id,)

    def _repr_html_(self) -> str | None:
        from roost.sdk.display import html_of

        return html_of("jobs", self.id)

    def __repr__(self) -> str:
        return f"<roost.Job {self.id}>"
