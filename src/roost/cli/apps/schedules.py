"""`roost schedules`"""

import sys
from typing import Annotated

from typer import Option

from roost.cli.connection import AnyServer, get
from roost.cli.printing import JsonFlag, print_listing


def schedules(
    count: Annotated[int, Option("--next", help="How many firings to show of each.")] = 3,
    as_json: JsonFlag = False,
) -> None:
    """List the deployed schedules, with their next firings by their own clocks.

    SKIPPED counts the firings that came while the call before was unfinished.

    \b
    Example:
      roost schedules --next 5
    """
    with AnyServer() as server:
        server.wait_until_ready()
        listing = get("/v1/schedules", next=count)
        if server.is_own and listing["schedules"]:
            print("These fire only while `roost serve` is running.", file=sys.stderr)
    rows: list[list[object]] = []
    for each in listing["schedules"]:
        first, *later = [at.replace("T", " ") for at in each["next"]] or [None]
        last = (
            each["last_call"] and f"{each['last_call']['id']} {each['last_call']['status'] or ''}"
        )
        rows.append(
            [each["function"], each["schedule"], each["timezone"], first, last, each["skipped"]]
        )
        rows += [["", "", "", at, "", ""] for at in later]
    columns = ["FUNCTION", "SCHEDULE", "TIMEZONE", "NEXT", "LAST CALL", ">SKIPPED"]
    hint = 'No schedules; deploy a function with schedule="0 3 * * *".'
    print_listing(listing, columns, rows, as_json=as_json, if_empty=hint)
