"""`roost jobs` and `roost retry`"""

import sys
from typing import Annotated, Any

from typer import Argument, Exit, Option

from roost.cli.connection import any_server, get, need_running_server, segment, send
from roost.cli.printing import JsonFlag, age, print_json, print_table
from roost.model.text import one_line

SHOWN_FAILURES = 20
_COUNTS = ("queued", "running", "succeeded", "failed", "cancelled")

Json = dict[str, Any]


def jobs(
    job_id: Annotated[
        str | None, Argument(help="Show this job, with its failures.", metavar="[ID]")
    ] = None,
    limit: Annotated[int, Option(help="At most 1,000.")] = 20,
    as_json: JsonFlag = False,
) -> None:
    """List jobs, newest first. A job is the calls of one map.

    \b
    Example:
      roost jobs --limit 5
    """
    with any_server():
        if job_id is not None:
            _print_job(get(f"/v1/jobs/{segment(job_id.strip())}"), as_json=as_json)
            return
        listing = get("/v1/jobs", limit=limit)
    if as_json:
        print_json(listing)
    elif listing["jobs"]:
        _print_jobs(listing["jobs"])
    else:
        print("No jobs.", file=sys.stderr)


def retry(
    job_id: Annotated[str, Argument(help="A job's id.", metavar="JOB")],
    same_version: Annotated[
        bool, Option("--same-version", help="Run the code that the job ran, not the current.")
    ] = False,
    no_wait: Annotated[
        bool, Option("--no-wait", help="Print the new job's id and return.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Run a job's failed and cancelled calls again, as a new job.

    Doing so again runs only those that have still not succeeded.

    \b
    Example:
      roost retry 5c1e0b7a9d3f4a21
    """
    path = f"/v1/jobs/{segment(job_id.strip())}/retry?same_version={same_version}"
    if no_wait:
        need_running_server()
    with any_server():
        job = send("POST", path)
        if no_wait:
            print_json(job) if as_json else print(job["id"])
            return
        print(f"Running {job['total']:,} calls again as job {job['id']}.", file=sys.stderr)
        try:
            while job["status"] == "running":
                job = get(f"/v1/jobs/{job['id']}", patient=True, wait=20)
        except KeyboardInterrupt:
            send("POST", f"/v1/jobs/{job['id']}/cancel")
            raise
        _print_job(job, as_json=as_json)
    raise Exit(job["status"] != "succeeded")


def _print_job(job: Json, *, as_json: bool) -> None:
    if as_json:
        print_json(job)
        return
    _print_jobs([job])
    failed = get("/v1/calls", job=job["id"], status="failed", limit=SHOWN_FAILURES)["calls"]
    if failed:
        print()
        print_table(["FAILED CALL", ">INPUT", "ERROR"], map(_failure_row, reversed(failed)))
    if job["failed"] > len(failed):
        print(f"and more: `roost calls --job {job['id']} --status failed`")
    if job["retried_as"]:
        print(f"\nRetried as job {job['retried_as']}.")


def _print_jobs(found: list[Json]) -> None:
    rows = [
        [job["id"], job["function"], job["status"], age(job["created_at"])]
        + [None if job[name] is None else f"{job[name]:,}" for name in ("total", *_COUNTS)]
        for job in found
    ]
    counts = [f">{name.upper()}" for name in ("inputs", *_COUNTS)]
    print_table(["ID", "FUNCTION", "STATUS", ">CREATED", *counts], rows)


def _failure_row(record: Json) -> list[object]:
    error = record["error"]
    cause = one_line(f"{error['type'] or error['kind']}: {error['message']}", 120)
    return [record["id"], record["job_index"], cause]
