"""Waiting, as a program ends, for the calls that it has left running."""

import sys
from contextlib import suppress
from itertools import islice

from roost.model.errors import RoostError
from roost.model.limits import MAX_CALLS_PER_REQUEST
from roost.model.text import counted, one_line
from roost.sdk.calls.client import POLL_WAIT_S, poll
from roost.sdk.context import context
from roost.sdk.transport import get

MAX_REPORTED_FAILURES = 5


def await_calls(versions: list[str]) -> None:
    """Let calls that were spawned and never awaited finish, and mention those that fail."""
    for is_idle in list(context.busy_executors):
        is_idle.wait()
    for version in versions:
        _await_run(version)
    _report_failures()


def _await_run(version: str) -> None:
    path = f"/v1/sdk/runs/{version}"
    run = get(path, patient=True, wait=1)
    if unfinished := run["unfinished"]:
        said = f"waiting for {counted(unfinished, 'call')}; Ctrl-C cancels all but spawn_map's"
        print(f"roost: {said}", file=sys.stderr)
    while run["unfinished"]:
        run = get(path, patient=True, wait=POLL_WAIT_S)
    if context.await_output is not None:
        context.await_output(version, run["log_cursor"], None)


def _report_failures() -> None:
    unseen, failed = context.unseen or set(), []
    with suppress(RoostError):
        while outcomes := unseen and poll(list(islice(unseen, MAX_CALLS_PER_REQUEST)), 0):
            unseen -= {outcome.id for outcome in outcomes}
            failed += [(outcome.id, outcome.error) for outcome in outcomes if outcome.error]
    for call_id, error in failed[:MAX_REPORTED_FAILURES]:
        cause = one_line(f"{error['type'] or error['kind']}: {error['message']}", 200)
        print(f"roost: the spawned call {call_id} failed: {cause}", file=sys.stderr)
    if len(failed) > MAX_REPORTED_FAILURES:
        print(f"roost: {len(failed):,} spawned calls failed in all", file=sys.stderr)
