"""How commands get a trace: from files, or from the server's own records."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from roost.cli.connection import any_server, get
from roost.model.errors import InvalidInput
from roost.model.text import one_line

if TYPE_CHECKING:
    from roost.formats.traces.trace import Trace, Window

SERVER = "server"
# Records come with their results, so the largest page that the API allows could be gigabytes.
PAGE_CALLS = 1000
REDRAW_EVERY_S = 0.1


FunctionColumn = Annotated[
    str | None,
    Option(help="The trace's column of functions, or '*' if each function has a column of counts."),
]
TimeColumn = Annotated[str | None, Option(help="The trace's column of arrival times.")]
DurationColumn = Annotated[str | None, Option(help="The trace's column of durations.")]


def named_columns(function: str | None, time: str | None, duration: str | None) -> dict[str, str]:
    titles = {"function": function, "time": time, "duration": duration}
    return {role: title for role, title in titles.items() if title}


def load_trace(
    sources: list[str], columns: dict[str, str], window: "Window | None" = None
) -> "Trace":
    """Read the trace, and print its notes to standard error."""
    # Imported late, so that --help loads no NumPy.
    from roost.formats.traces.events import trace_of_calls
    from roost.formats.traces.read import read_trace

    if sources == [SERVER] and not os.path.isfile(SERVER):
        with any_server(), progress_bar("Reading the server's records") as progress:
            trace = trace_of_calls("this server's history", _history(progress), window=window)
    else:
        with progress_bar("Reading") as progress:
            paths = [Path(each) for each in sources]
            trace = read_trace(paths, window=window, columns=columns, progress=progress)
    for note in trace.notes:
        print(one_line(note), file=sys.stderr)
    return trace


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int], None]]:
    """Gives a function of (done, total), where a total of 0 is unknown. Only terminals see it."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

    # Redrawn by the caller's thread, since a process with other threads cannot safely fork.
    with Progress(
        "{task.description}",
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        auto_refresh=False,
        redirect_stdout=False,
        redirect_stderr=False,
    ) as bar:
        task, drawn_s = bar.add_task(title, total=None), 0.0

        def update(done: int, total: int) -> None:
            nonlocal drawn_s
            if time.monotonic() - drawn_s >= REDRAW_EVERY_S:
                bar.update(task, completed=done, total=total or None, refresh=True)
                drawn_s = time.monotonic()

        yield update


def _history(
    progress: Callable[[int, int], None],
) -> Iterator[tuple[str, str, float, float | None, str]]:
    before, count = None, 0
    while records := get("/v1/calls", before=before, limit=PAGE_CALLS)["calls"]:
        for record in records:
            app, _, function = record["function"].partition(".")
            at_s = datetime.fromisoformat(record["created_at"]).timestamp()
            trigger = "timer" if record["scheduled_at"] else "http"
            yield app, function, at_s, record["timing"]["run_s"], trigger
        before, count = records[-1]["id"], count + len(records)
        progress(count, 0)
    if not count:
        raise InvalidInput("the server has no records of calls; name a trace file instead")
