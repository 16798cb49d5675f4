"""`roost calls`"""

from typing import Annotated, Any

from typer import Argument, Option

from roost.cli.connection import any_server, get
from roost.cli.printing import JsonFlag, age, print_listing, seconds
from roost.model.text import one_line

MAX_ERROR_CHARS = 60


def calls(
    function: Annotated[
        str | None, Argument(help="Only this app's or function's.", metavar="APP[.FUNCTION]")
    ] = None,
    status: Annotated[
        str | None, Option(help="queued, running, succeeded, failed or cancelled.")
    ] = None,
    job: Annotated[str | None, Option(help="Only the calls of this map.")] = None,
    parent: Annotated[str | None, Option(help="Only the calls that this call made.")] = None,
    before: Annotated[str | None, Option(help="Only calls older than this one.")] = None,
    limit: Annotated[int, Option(help="At most 10,000.")] = 50,
    as_json: JsonFlag = False,
) -> None:
    """List calls, newest first.

    \b
    Example:
      roost calls app.count --status failed
    """
    with any_server():
        listing = get(
            "/v1/calls",
            function=function,
            status=status and status.lower(),
            job=job,
            parent=parent,
            before=before,
            limit=limit,
        )
    columns = ["ID", "FUNCTION", "STATUS", ">CREATED", "NODE", "START", ">RUN", ">CPU", "ERROR"]
    rows = map(_row, listing["calls"])
    print_listing(listing, columns, rows, as_json=as_json, if_empty="No calls.")


def _row(record: dict[str, Any]) -> list[object]:
    error = record["error"]
    cause = f"{error['type'] or error['kind']}: {error['message']}" if error else ""
    return [
        record["id"],
        record["function"],
        record["status"],
        age(record["created_at"]),
        record["node"],
        record["start"],
        seconds(record["timing"]["run_s"]),
        seconds(record["usage"]["cpu_s"]),
        one_line(cause, MAX_ERROR_CHARS),
    ]
