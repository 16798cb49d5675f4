"""Findings that take a quarter of an hour or a crowded machine to bring about, from records."""

import time
from types import SimpleNamespace

import pytest

from roost.api.dashboard.findings import of_ended_calls
from roost.model.calls import Failure, Timing
from roost.model.nodes import Candidate, Placement
from roost.model.usage import Usage
from roost.store.windows import CallSummary

VERSION = SimpleNamespace(id="new", ephemeral=False)
CONTROLLER = SimpleNamespace(
    catalog=SimpleNamespace(current_function=lambda *_: (VERSION, None), versions={"new": VERSION})
)
RAISED = {"status": "failed", "failure": Failure("exception", "no", "KeyError")}
COLD = {"timing": Timing(0, 1.0, 1.3), "start": "cold"}


def held(limit):
    placement = Placement("happiness", [Candidate("a", limit=limit)], 1, 1)
    return {"timing": Timing(1, 0, 1), "held": placement}


def calls(count, age_s=0, apart_s=5, version="new", **fields):
    """Newest first."""
    fields = {"status": "succeeded", "attempts": 1, "timing": Timing(0, 0, 0.01)} | fields
    ends = [time.time() - age_s - n * apart_s for n in range(count)]
    starts = [end - sum(fields["timing"]) for end in ends]
    return [
        CallSummary(1, "app.f", version, start, started_at=start, finished_at=end, **fields)
        for start, end in zip(starts, ends, strict=True)
    ]


CASES = {
    "healthy": (lambda: calls(30), []),
    "broken since an hour ago": (lambda: calls(5, 3600, **RAISED), ["exception"]),
    "failed once, an hour ago": (lambda: calls(1, 3000) + calls(1, 3600, **RAISED), []),
    "twenty good calls": (lambda: calls(20) + calls(5, 200, **RAISED), []),
    "an old version": (lambda: calls(5, version="old", **RAISED), []),
    "always cold": (lambda: calls(5, **COLD), ["start"]),
    "cold once": (lambda: calls(1, **COLD), []),
    "one cold burst": (lambda: calls(8, apart_s=0.01, **COLD), []),
    "starved, but mostly asleep": (
        lambda: calls(5, timing=Timing(0, 0, 2), usage=Usage(0.1, 0.4, 0, 0, 0)),
        ["cpu_wait"],
    ),
    "held by its own limit": (lambda: calls(5, **held("max_workers")), ["max_workers"]),
    "held for memory": (lambda: calls(5, **held("memory")), ["memory"]),
    "a map's turns": (lambda: calls(5, job="j", **held("cpu")), []),
    "a map's calls that share a core": (
        lambda: calls(5, job="j", timing=Timing(0, 0, 2), usage=Usage(1, 1, 0, 0, 0)),
        [],
    ),
    "a map that others starve": (
        lambda: calls(5, job="j", timing=Timing(0, 0, 4), usage=Usage(1, 3, 0, 0, 0)),
        ["cpu_wait"],
    ),
    "queued across a restart": (
        lambda: calls(5, apart_s=0.001, recovered_at=time.time() - 1.01, **held("cpu")),
        [],
    ),
    "paused": (lambda: calls(5, timing=Timing(1, 0, 1), paused_s=1), ["memory_pause"]),
}


@pytest.mark.parametrize("case", CASES)
def test_a_functions_latest_calls_give_these_findings(case):
    latest, causes = CASES[case]
    assert [each.cause for each in of_ended_calls(CONTROLLER, "default", latest())] == causes
