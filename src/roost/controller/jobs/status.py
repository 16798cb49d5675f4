"""Derives a job's status from the counts of its calls."""

from collections import Counter
from typing import Literal, NamedTuple

from roost.records.entities import Job

JobStatus = Literal["running", "incomplete", "failed", "cancelled", "succeeded"]


class JobSummary(NamedTuple):
    job: Job
    status: JobStatus
    # The number of the job's inputs, by their calls' statuses.
    counts: Counter[str]
    # How many inputs it lacks: never sent, or lost to the retention. None if that is not known.
    missing: int | None
    # Why it starts no calls for now, although it is running.
    paused: str | None = None


def summarise(job: Job, calls: Counter[str], *, is_being_sent: bool) -> JobSummary:
    """Summarise a job. `calls` may have been counted a moment after `job` was read."""
    counts = calls.copy()
    waiting = job.waiting if job.total is None else min(job.waiting, job.total - calls.total())
    counts["cancelled" if job.cancelled else "queued"] += max(waiting, 0)
    # Only a job from before `open` existed has neither that nor a total.
    total = 1 if job.total is None and not job.open else job.total
    missing: int | None = max(0, (total or 0) - counts.total())
    if job.open and not missing:
        missing = None
    status: JobStatus
    if counts["queued"] or counts["running"] or job.is_feeding or is_being_sent:
        status = "running"
    elif job.cancelled and (missing != 0 or counts["cancelled"]):
        status = "cancelled"
    elif missing != 0:
        status = "incomplete"
    elif counts["failed"]:
        status = "failed"
    else:
        status = "cancelled" if counts["cancelled"] else "succeeded"
    return JobSummary(job, status, counts, missing)
