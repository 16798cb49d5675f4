"""`roost jobs` and `roost retry`"""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from roost.cli.connection import any_server, get, need_running_server, segment, send
from roost.cli.printing import JsonFlag, age, print_json, print_reply, print_table
from roost.model.errors import InvalidInput
from roost.model.text import counted, one_line
from roost.sdk.connection.home import find_address

SHOWN_FAILURES = 20
_COUNTS = ("queued", "running", "succeeded", "failed", "cancelled")

Json = dict[str, Any]


def jobs(
    job_id: Annotated[
        str | None, Argument(help="Show this job, with its failures.", metavar="ID")
    ] = None,
    limit: Annotated[int, Option(help="At most 1,000.")] = 20,
    delete: Annotated[
        bool, Option("--delete", help="Delete the job, with its retries, calls and results.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """List jobs, newest first. A job is the calls of one map.

    \b
    Example:
      roost jobs --limit 5
    """
    if delete and job_id is None:
        raise InvalidInput("--delete needs a job's id; `roost jobs` lists them")
    with any_server():
        if job_id is not None and delete:
            reply = send("DELETE", f"/v1/jobs/{segment(job_id.strip())}")
            print_reply(reply, f"Deleted job {', '.join(reply['deleted'])}.", as_json=as_json)
            return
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
    app: Annotated[
        Path | None,
        Argument(help="Run them with this code, which is not deployed.", metavar="PATH"),
    ] = None,
    same_version: Annotated[
        bool, Option("--same-version", help="Run the code that the job ran, not the current.")
    ] = False,
    no_wait: Annotated[
        bool, Option("--no-wait", help="Print the new job's id and return.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Run a job's failed and cancelled calls again, as a new job.

    They run the app's current version; those of a `roost run` need PATH to get mended code.
    Doing so again runs only those that have still not succeeded.

    \b
    Example:
      roost retry 5c1e0b7a9d3f4a21
    """
    from roost.cli.apps.uploading import PackedApp

    if app is not None and same_version:
        raise InvalidInput("give PATH or --same-version, not both")
    path = f"/v1/jobs/{segment(job_id.strip())}"
    if no_wait:
        need_running_server()
    with any_server():
        old, query = get(path), f"same_version={same_version}"
        if find_address().embedded and (latest := _latest(old))["status"] == "running":
            # No server has run since its caller left, so the rest of it comes first.
            print(f"Finishing job {latest['id']} first.", file=sys.stderr)
            if (latest := _finished(latest))["status"] == "succeeded":
                _print_job(latest, as_json=as_json)
                return
        if app is not None:
            mended = PackedApp(app, old["function"].partition(".")[0])
            run = mended.send("/v1/sdk/runs", local=True, mends=old["version"])["version"]
            query = f"version={run}"
        job = send("POST", f"{path}/retry?{query}")
        if no_wait:
            print_reply(job, job["id"], as_json=as_json)
            return
        print(_what_runs(job, old), file=sys.stderr)
        try:
            job = _finished(job)
        except KeyboardInterrupt:
            send("POST", f"/v1/jobs/{job['id']}/cancel")
            raise
        if app is not None:
            send("DELETE", f"/v1/sdk/runs/{run}")
        _print_job(job, as_json=as_json)
    raise Exit(job["status"] != "succeeded")


def _what_runs(job: Json, old: Json) -> str:
    """Say how many calls the retry `job` makes, and how many its key spares it."""
    skipped, lines = job.get("already_succeeded", 0), []
    if skipped:
        lines.append(f"Skipping {counted(skipped, 'input')} that succeeded under the job's key.")
    if count := job["total"] - (job["missing"] or 0) - skipped:
        code = "the same code as before" if job["version"] == old["version"] else "other code"
        lines.append(
            f"Running {counted(count, 'call')} again as job {job['id']}, with {code} "
            f"(version {job['version']})."
        )
    else:
        lines.append(f"No call needs to run again; job {job['id']} takes those results.")
    return "\n".join(lines)


def _latest(job: Json) -> Json:
    """The job's latest retry, or else the job itself."""
    while job["retried_as"]:
        job = get(f"/v1/jobs/{job['retried_as']}")
    return job


def _finished(job: Json) -> Json:
    wait_s, has_said_paused = 1, False
    while job["status"] == "running":
        if job.get("paused") and not has_said_paused:
            has_said_paused = True
            print(f"Job {job['id']} is paused, since {job['paused']}.", file=sys.stderr)
        job = get(f"/v1/jobs/{job['id']}", patient=True, wait=wait_s)
        wait_s = min(20, 2 * wait_s)
    return job


def _print_job(job: Json, *, as_json: bool) -> None:
    if as_json:
        print_json(job)
        return
    _print_jobs([job])
    if job.get("paused"):
        print(f"\nIt is paused, since {job['paused']}.")
    failed = get("/v1/calls", job=job["id"], status="failed", limit=SHOWN_FAILURES)["calls"]
    if failed:
        print()
        print_table(["FAILED CALL", ">INPUT", "ERROR"], map(_failure_row, reversed(failed)))
    if job["failed"] > len(failed):
        print(f"and more: `roost calls --job {job['id']} --status failed`")
    if job["status"] != "running" and job["missing"] != 0:
        lacking = counted(job["missing"], "input") if job["missing"] else "some inputs"
        print(
            f"\nIts caller stopped before it had sent {lacking}, which no retry can run. Run the "
            "map again; with key=, it skips what has succeeded."
        )
    if job["retried_as"]:
        job = _latest(job)
        print(f"\nLast retried as job {job['id']}: {job['status']}.")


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
