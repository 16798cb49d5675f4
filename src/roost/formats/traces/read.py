"""Reads a trace from files, folders or archives. This is the way in to the package."""

from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from itertools import accumulate
from pathlib import Path, PurePath

from roost.formats.documents import Document
from roost.formats.sources import Source, Unrecognised, blaming, contents, find_files
from roost.formats.tables import Text
from roost.formats.traces.calls import add_calls, add_series
from roost.formats.traces.days import Days, day_of
from roost.formats.traces.events import CallLog
from roost.formats.traces.layouts import Kind, find_table
from roost.formats.traces.limits import check_window
from roost.formats.traces.trace import Trace, Window
from roost.model.errors import InvalidInput
from roost.model.text import counted, some

_SUFFIXES = {"", ".csv", ".tsv", ".txt", ".gz", ".xz", ".bz2", ".tar", ".tgz", ".txz", ".zip"}


def read_trace(
    paths: Sequence[Path],
    *,
    window: Window | None = None,
    columns: dict[str, str] | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Trace:
    """Read the paths as one trace, or raise InvalidInput with the file, the line and the cause.

    `columns` gives the titles of the function, app, time or duration. `progress` gets the bytes
    that have been read and the bytes in all.
    """
    check_window(window)
    files = [f for f in find_files(paths) if f in paths or f.suffix.lower() in _SUFFIXES]
    siblings = [file for file in _siblings(paths) if file not in files]
    with closing(CallLog()) as log:
        reader = _Reader(paths, columns or {}, Days(window), log)
        reader.read(files + siblings, progress)
        if not reader.days.files:
            return log.trace(reader.title, window, reader.notes)
        if not reader.days.has_kept_the_window():
            if not all(file.is_file() for file in files):
                raise InvalidInput("days out of order cannot be read from a pipe; give the file")
            reader = _Reader(paths, columns or {}, Days(window, reader.days.window_by_file()), log)
            reader.read(files + siblings, progress)
    if siblings:
        names = some([file.name for file in siblings], 3)
        reader.notes.insert(0, f"Also read {names}, found beside the invocations.")
    return reader.days.trace(reader.notes)


def _siblings(paths: Sequence[Path]) -> list[Path]:
    """Find Azure's durations and memory files of the days whose invocations were named."""
    found: list[Path] = []
    for path in paths:
        if (day := day_of(path.name)) and path.name.startswith("invocations_per_function"):
            for table in ("function_durations_percentiles", "app_memory_percentiles"):
                found += sorted(path.parent.glob(f"{table}*.d{day:02}.csv*"))[:1]
    return list(dict.fromkeys(found))


class _Reader:
    """Makes one pass over the files, and hands each table to `days` or `log`."""

    def __init__(
        self, named: Sequence[Path], columns: dict[str, str], days: Days, log: CallLog
    ) -> None:
        self._named, self._columns, self.days, self._log = named, columns, days, log
        # The first file of each kind.
        self._kinds: dict[Kind, str] = {}
        self.title = "CSV of calls"
        self.notes: list[str] = []

    def read(self, files: Sequence[Path], progress: Callable[[int, int], None]) -> None:
        ends = [0, *accumulate(file.stat().st_size if file.exists() else 0 for file in files)]
        skipped: dict[str, InvalidInput] = {}

        def report(before_bytes: int, read_bytes: int) -> None:
            progress(before_bytes + read_bytes, ends[-1])

        for file, before_bytes in zip(files, ends, strict=False):
            for name, source in contents(file, partial(report, before_bytes)):
                is_named = Path(name) in self._named
                try:
                    if is_named or PurePath(name).suffix.lower() in _SUFFIXES:
                        with blaming(name):
                            self._read_table(name, source)
                except Unrecognised as error:
                    if is_named or day_of(name):
                        raise
                    skipped[name] = error
        if not self._kinds:
            nothing = InvalidInput(f"{some(list(map(str, self._named)))}: there are no CSV files")
            raise next(iter(skipped.values()), nothing)
        if not (self.days.functions or self._log.functions):
            kind, name = next(iter(self._kinds.items()))
            cause = (
                f"only {kind.value}; give the invocations too"
                if kind in self.days.percentiles
                else "no rows"
            )
            raise InvalidInput(f"{name}: the table has {cause}")
        if skipped:
            self.notes.append(
                f"Skipped {counted(len(skipped), 'file')} with no trace: {some(list(skipped), 3)}."
            )
        self.notes = list(dict.fromkeys(self.notes))

    def _read_table(self, name: str, source: Source) -> None:
        document = Document(source)
        table, layout = find_table(Text(document.lines()), self._columns)
        self._check_is_one_trace(name, layout.kind)
        optional = ("duration", "end", "trigger") if "time" in layout.columns else ("duration",)
        required = [at for role, at in layout.columns.items() if role not in optional]
        table.min_cells = 1 + max(*required, *layout.minutes.values(), 0)
        if layout.kind is Kind.COUNTS:
            self.days.add_counts(name, table, layout)
        elif layout.kind in self.days.percentiles:
            self.days.percentiles[layout.kind].add(table, layout.columns, day_of(name))
        elif layout.kind is Kind.SERIES:
            self.title, self._log.has_counts = "Counts by function", True
            table.min_cells = len(table.header)
            for batch in table.batches():
                add_series(self._log, name, batch, layout)
        else:
            if {"app", "func", "end_timestamp", "duration"} <= set(map(str.lower, table.header)):
                self.title = "Azure Functions 2021"
            for batch in table.batches():
                add_calls(self._log, name, batch, layout)
        self.notes += document.notes + table.notes
        used = {*layout.columns.values(), *layout.minutes.values()}
        unused = [title for at, title in enumerate(table.header) if title and at not in used]
        if unused and layout.kind in (Kind.COUNTS, Kind.CALLS):
            self.notes.append(f"Did not use {counted(len(unused), 'column')}: {some(unused, 3)}.")

    def _check_is_one_trace(self, name: str, kind: Kind) -> None:
        first = self._kinds.setdefault(kind, name)
        # Huawei has a folder for each metric, and their tables look alike.
        if kind is Kind.SERIES and PurePath(first).parent != PurePath(name).parent:
            raise InvalidInput(f"{first} may hold another metric; give only the folder of requests")
        for other in self._kinds.keys() - {kind}:
            if {kind, other} & {Kind.CALLS, Kind.SERIES}:
                raise InvalidInput(
                    f"it has {kind.value}, but {self._kinds[other]} has {other.value}; "
                    "give one kind of trace at a time"
                )
