"""`roost functions`"""

import sys
from collections import defaultdict
from datetime import UTC, datetime
from typing import Annotated, Any

from typer import Argument

from roost.cli.connection import any_server, get
from roost.cli.printing import JsonFlag, cores, print_json, print_table, seconds, size
from roost.cli.shares import print_slos
from roost.model.errors import NotFound

PARTIAL_NOTE = "+ at least: part of it could not be counted, as with a child process's traffic"


def functions(
    name: Annotated[
        str | None, Argument(help="Only this app or function.", metavar="APP[.FUNCTION]")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """List functions with what has been learned of each.

    CORES is the CPU that a call wants. The other figures are moving averages, and MEMORY is the
    recent peak. COLD is the share of calls that waited for an import, IDLE the memory that it
    holds without running, and NEXT CALL is its schedule's or the forecast's. A function without a
    version has only been run by `roost run`. A second table has each SLO, with the latency that
    was attained at its percentile and what the latest job was given.

    \b
    Example:
      roost functions shop
    """
    with any_server():
        found = get("/v1/functions")["functions"]
    if name is not None:
        found = [each for each in found if name in (each["name"], each["name"].partition(".")[0])]
        if not found:
            raise NotFound(f"no app or function {name!r:.200}")
    if as_json:
        print_json({"functions": found})
    elif found:
        print_functions(found, live=True)
    else:
        print("No functions yet; try `roost deploy FILE` or `roost run FILE`.", file=sys.stderr)


def print_functions(found: list[dict[str, Any]], *, live: bool) -> None:
    columns = ["FUNCTION", ">CALLS", ">RUN", ">CORES", ">DISK", ">NETWORK", ">MEMORY"]
    rows = [_learned(function) for function in found]
    if live:
        columns += [">QUEUED", ">RUNNING", ">WARM", ">COLD", ">IDLE", "NEXT CALL", "VERSION"]
        for row, function in zip(rows, found, strict=True):
            row += [function[key] for key in ("queued", "running", "warm_workers")]
            cold_percent, next_at = function["cold_percent"], function["next_call_at"]
            row.append(None if cold_percent is None else f"{cold_percent:.1f}%")
            row += [size(function["idle_memory_bytes"]), next_at and _wait(next_at)]
            row.append(function["version"])
    print_table(columns, rows)
    if any(str(cell).endswith("+") for row in rows for cell in row):
        print(PARTIAL_NOTE)
    print_slos(found)


def _learned(function: dict[str, Any]) -> list[object]:
    profile: dict[str, Any] = defaultdict(lambda: None, function["profile"] or {})
    marks = defaultdict(str, dict.fromkeys(profile["partial"] or (), "+"))
    return [
        function["name"],
        f"{profile['calls'] or 0:,}",
        seconds(profile["run_s"]),
        cores(profile["cpu_cores"]) + marks["cpu_s"],
        size(profile["io_bytes_per_s"], "/s") + marks["io_bytes"],
        size(profile["net_bytes_per_s"], "/s") + marks["net_bytes"],
        size(profile["peak_memory_bytes"]) + marks["peak_memory_bytes"],
    ]


def _wait(instant: str) -> str:
    wait_min = (datetime.fromisoformat(instant) - datetime.now(UTC)).total_seconds() / 60
    if wait_min < 1:
        return "within a minute"
    if wait_min < 100:
        return f"in {wait_min:.0f} min"
    return f"in {wait_min / 60:.1f} h" if wait_min < 48 * 60 else f"in {wait_min / 1440:.0f} d"
