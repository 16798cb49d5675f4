"""Tables and units for people, JSON for programs."""

import json
import sys
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Annotated

import typer

from roost.model.text import UNKNOWN as UNKNOWN
from roost.model.text import one_line
from roost.model.text import seconds as seconds
from roost.model.text import size as size

JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON for programs.")]


def print_json(value: object, *, indent: int | None = 2) -> None:
    # Escapes keep it valid on a stream that is not UTF-8.
    plain = "utf" not in (sys.stdout.encoding or "").lower()
    print(json.dumps(value, indent=indent, ensure_ascii=plain), flush=True)


def print_reply(reply: object, text: str, *, as_json: bool) -> None:
    """Print a reply as JSON, or else the text that sums it up."""
    print_json(reply) if as_json else print(text)


def print_listing(
    listing: object,
    columns: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    as_json: bool,
    if_empty: str = "",
) -> None:
    """Print a listing as JSON or as a table. `if_empty` replaces a table without rows."""
    if as_json:
        print_json(listing)
    elif (rows := list(rows)) or not if_empty:
        print_table(columns, rows)
    else:
        print(if_empty, file=sys.stderr)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print cells whole and as plain text. A column whose name starts with ">" is right-aligned."""
    from rich.table import Table

    table = Table(box=None, pad_edge=False, header_style="bold", show_header=any(columns))
    for name in columns:
        table.add_column(name.removeprefix(">"), justify="right" if name[:1] == ">" else "left")
    for row in rows:
        table.add_row(*(UNKNOWN if cell is None else one_line(str(cell)) for cell in row))
    print_rich(table)


def print_rich(table_or_tree: object) -> None:
    """Print with Rich, taking every string as plain text."""
    from rich.console import Console

    # Wide enough that no id is ever cut; the terminal wraps what does not fit.
    console = Console(file=sys.stdout, width=10_000, markup=False, emoji=False, highlight=False)
    with console.capture() as captured:
        console.print(table_or_tree)
    for line in captured.get().splitlines():
        print(line.rstrip())


def cores(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:.2f}"


def age(instant: str) -> str:
    age_s = max(0.0, (datetime.now(UTC) - datetime.fromisoformat(instant)).total_seconds())
    for unit, unit_s in (("d", 86400), ("h", 3600), ("min", 60)):
        if age_s >= unit_s:
            return f"{age_s // unit_s:.0f} {unit} ago"
    return f"{age_s:.0f} s ago"
