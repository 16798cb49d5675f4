"""Streams a table in batches of rows, from CSV or from JSON records."""

import csv
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, islice, zip_longest
from typing import Any
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from roost.formats import amounts
from roost.formats.amounts import MAX_AMOUNT, MISSING, NO_UNITS
from roost.formats.documents import TOP_LINES, Line, split_top
from roost.model.errors import InvalidInput, TooLarge
from roost.model.text import name_some

BATCH_CELLS = 200_000
HEADER_RECORDS = 10_000
MAX_JSON_KEYS = 200
MAX_NAME_CHARS = 1000

_COMMENT = re.compile(r'\s*([#%](\s|#|%|$)|"?sep=|```)')
_TOTAL = re.compile(r"((?i:(grand )?totals?)|Sum|Mean|Average):?")
_UNCLEAR_MARK = "may have a decimal mark or a thousands separator; leave that out"

# A row's line, or its place among JSON records, and its cells.
Row = tuple[int, list[str]]


def shown(cell: str) -> str:
    return repr(cell if len(cell) <= 40 else cell[:40] + "...")


def words(title: str) -> list[str]:
    """Split a column's title, such as `callCount` or `CPU %`, into lower-case words."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])|(?<=CPU)(?=[A-Z][a-z])", " ", title)
    return re.findall(r"[^\W_]+|%", spaced.casefold().replace("i/o", "io").replace("μ", "u"))


def plain(title: str) -> str:
    """Return a column's title without case, spaces or punctuation."""
    return "".join(words(title))


def check_names(names: Collection[str]) -> list[str]:
    """Refuse a name that occurs in two encodings. Return a note on names that look alike."""

    def look(name: str) -> str:
        return normalize("NFKC", name).casefold().rstrip(".")

    by_look: dict[str, list[str]] = {}
    for name in names:
        by_look.setdefault(look(name), []).append(name)
    for name in (name for name in names if not name.isascii()):
        if look(garbled := name.encode(errors="replace").decode("cp1252", "replace")) in by_look:
            raise InvalidInput(
                f"{shown(name)} is also written {shown(garbled)}, so the text mixes two "
                "encodings; save all of it as UTF-8"
            )
    alike = [" and ".join(each[:2]) for each in by_look.values() if len(each) > 1]
    return [f"These names look alike, but are kept apart: {name_some(alike)}."] if alike else []


class Text:
    """The lines of a table whose header has yet to be found."""

    def __init__(self, lines: Iterator[str]) -> None:
        self.first_lines, self._rest = list(islice(lines, TOP_LINES)), lines
        self._top = split_top(self.first_lines)
        # Those that are not comments.
        self.top = [line for line in self._top if not is_comment(self.first_lines[line.number - 1])]

    def lines(self, after: int) -> Iterator[str]:
        return chain(self.first_lines[after:], self._rest)

    def under_header(self, is_header: Callable[[list[str]], object]) -> "Table | None":
        """Return the table under the first line whose cells `is_header` accepts."""
        for number, cells, separator in self._top:
            below = next((line.cells for line in self.top if line.number > number), cells)
            # A sentence may have the right words, but the next line does not fit it.
            if is_header(cells) and (separator != " " or len(below) == len(cells)):
                return Table(cells, separator, self.lines(number), number)
        return None

    def from_row(self, first: Line, header: list[str]) -> "Table":
        """Return the table that begins with the row `first`, under a header of the caller's."""
        return Table(header, first.separator, self.lines(first.number - 1), first.number - 1)


def is_comment(line: str) -> bool:
    return bool(_COMMENT.match(line))


@dataclass
class Table:
    header: list[str]
    separator: str = ","
    # The lines that have not been read yet, and how many came before them.
    lines: Iterator[str] = field(default_factory=lambda: iter(()))
    lines_above: int = 0
    # Some programs leave out the empty cells that end a row, so a row may be this short.
    min_cells: int = 1
    # Elsewhere a row named `Total` or `Sum` is data, unless it ends the table.
    may_have_subtotals: bool = False
    row_noun: str = "line"
    notes: list[str] = field(default_factory=list)

    def batches(self, rows: Iterator[Row] | None = None, size: int = 0) -> Iterator["Batch"]:
        """Give the table's rows, or `rows` in their place, without the totals at the end."""
        rows = rows or self._rows()
        size = size or rows_per_batch(len(self.header))
        batch = list(islice(rows, size))
        while batch:
            following = list(islice(rows, size))
            while batch and not following and is_total(batch[-1][1]):
                self.notes.append(f"The total on {self.row_noun} {batch.pop()[0]:,} is left out.")
            if batch:
                yield Batch(self, batch)
            batch = following

    def _rows(self) -> Iterator[Row]:
        """Leave out blank rows, comments, and repeats of the header in files that were joined."""
        reader = csv.reader(self.lines, delimiter=self.separator, skipinitialspace=True)
        width, line = len(self.header), self.lines_above + 1
        try:
            for cells in reader:
                start, line = line, self.lines_above + reader.line_num + 1
                first = cells[0].strip(" \ufeff") if cells else ""
                if not first[:1].isalnum() or first == self.header[0] or len(cells) != width:
                    filled = [cell.strip().strip("\ufeff") for cell in cells]
                    if not any(filled) or is_comment(first) or filled[:width] == self.header:
                        continue
                if self.may_have_subtotals and _TOTAL.fullmatch(first) and is_total(cells):
                    self.notes.append("Rows of totals are left out.")
                    continue
                if line > start + 1 and cells[-1].count(self.separator) >= max(1, width - 1):
                    raise InvalidInput(f"line {start:,}: a quote is never closed")
                if len(cells) < self.min_cells or any(map(str.strip, cells[width:])):
                    raise InvalidInput(
                        f"line {start:,}: the row has {len(cells):,} columns, not {width:,}"
                    )
                yield start, cells
        except csv.Error:
            raise InvalidInput(
                f"line {line:,}: a quote is never closed, or a cell is too long"
            ) from None


def rows_per_batch(width: int) -> int:
    # With more rows than this, the garbage collector takes most of the time.
    return min(1 + BATCH_CELLS // width, 5000)


def is_total(cells: list[str]) -> bool:
    """Whether a row has a label such as `Total`, and otherwise only numbers."""
    label, *rest = [cell.strip() for cell in cells if cell.strip()] or [""]
    return bool(_TOTAL.fullmatch(label)) and all(map(amounts.split_amount, rest))


def records_table(
    records: Iterator[Mapping[str, Any]], find_columns: Callable[[list[str]], object]
) -> tuple[Table, Iterator["Batch"]]:
    """Make a table of JSON objects, with a column for each key of the first ones.

    A later key is refused if it would change what the caller's `find_columns` makes of the header.
    """
    first = list(islice(records, HEADER_RECORDS))
    keys: dict[str, None] = {}

    def add_keys(record: Mapping[str, Any]) -> None:
        keys.update(dict.fromkeys(record))
        if len(keys) > MAX_JSON_KEYS:
            raise TooLarge(f"the records are over the limit of {MAX_JSON_KEYS} different keys")

    def rows() -> Iterator[Row]:
        for number, record in enumerate(chain(first, records), 1):
            if late := record.keys() - keys.keys():
                add_keys(record)
                if find_columns(list(keys)) != find_columns(table.header):
                    raise InvalidInput(
                        f"record {number:,} is the first to have {name_some(sorted(late))}; "
                        f"move it among the first {HEADER_RECORDS:,}, which give the columns"
                    )
            values = map(record.get, table.header)
            yield number, ["" if value is None else str(value) for value in values]

    for record in first:
        add_keys(record)
    table = Table(list(keys) or [""], row_noun="record")
    return table, table.batches(rows())


class Batch:
    """Consecutive rows of a table, to be read by column."""

    def __init__(self, table: Table, rows: Iterable[Row]) -> None:
        self.table = table
        self.lines, cells = zip(*rows, strict=True)
        self._columns = list(zip_longest(*cells, fillvalue=""))

    def __len__(self) -> int:
        return len(self.lines)

    def without_first_row(self) -> "Batch":
        rows = zip(self.lines, map(list, zip(*self._columns, strict=True)), strict=True)
        return Batch(self.table, islice(rows, 1, None))

    def join_columns(self, first: int, second: int) -> None:
        """Put each cell of `first` before that of `second`, as a date before its time of day."""
        pairs = zip(self.cells(first), self.cells(second), strict=True)
        self._columns[second] = tuple(f"{a.strip()} {b.strip()}" for a, b in pairs)

    def cells(self, column: int | None) -> Sequence[str]:
        is_there = column is not None and column < len(self._columns)
        return self._columns[column or 0] if is_there else [""] * len(self)

    def error(self, row: int, column: int, cause: object) -> InvalidInput:
        title, cell = self.table.header[column][:40], shown(self.cells(column)[row])
        title = f"column {title}:" if title.isdigit() else title
        return InvalidInput(f"{self.table.row_noun} {self.lines[row]:,}: {title} {cell} {cause}")

    def refuse(self, is_bad: NDArray[np.bool_], column: int, cause: str) -> None:
        """Raise an error for the first row that `is_bad` marks, if there is one."""
        if is_bad.any():
            raise self.error(int(is_bad.argmax()), column, cause)

    def parsed(self, column: int | None, parse: Callable[[str], Any]) -> list[Any]:
        """Parse each distinct cell once. The text of a ValueError ends the user's message."""
        cells, known = self.cells(column), {}
        for cell in dict.fromkeys(cells):
            try:
                known[cell] = parse(cell.strip())
            except ValueError as error:
                raise self.error(cells.index(cell), column or 0, error) from None
        return list(map(known.__getitem__, cells))

    def names(self, column: int | None) -> list[str]:
        names = list(map(str.strip, self.cells(column)))
        joined = "".join(names)
        if max(map(len, names)) > MAX_NAME_CHARS or "\0" in joined:
            is_bad = np.array([len(name) > MAX_NAME_CHARS or "\0" in name for name in names])
            self.refuse(is_bad, column or 0, f"has a NUL, or over {MAX_NAME_CHARS:,} characters")
        return names if joined.isascii() else [normalize("NFC", name) for name in names]

    def numbers(
        self,
        column: int | None,
        units: Mapping[str, float] = NO_UNITS,
        *,
        whole: bool = False,
        signed: bool = False,
    ) -> NDArray[np.float64]:
        """Read a column of amounts, with NaN for no value. `units[""]` scales a bare number.

        In a column of `whole` numbers, 1,234 is taken to be over a thousand.
        """
        values = None
        if self.table.separator == ",":
            # Here a point is a decimal one, so plain numbers need no closer look.
            with suppress(ValueError):
                values = np.fromiter(map(float, self.cells(column)), np.float64, len(self))
                values *= units[""]
        if values is None:
            values = np.array(self.parsed(column, lambda cell: self.number(cell, units, whole)))
            if not whole and any("," in cell for cell in self.cells(column)):
                self._refuse_unclear_commas(column or 0)
        self.refuse(np.abs(values) > MAX_AMOUNT, column or 0, f"is over {MAX_AMOUNT:.0e}")
        self.refuse((values < 0) & (not signed), column or 0, "is negative")
        return values

    def number(self, cell: str, units: Mapping[str, float], whole: bool = False) -> float:
        if cell.lower() in MISSING:
            return np.nan
        number, unit = amounts.split_amount(cell) or ("", "")
        if unit not in units:
            raise ValueError("has an unknown unit")
        has_thousands = self._has_thousands(number, whole and not unit)
        try:
            return amounts.parse_number(number, has_thousands=has_thousands) * float(units[unit])
        except ValueError:
            raise ValueError("is not a number") from None

    def _refuse_unclear_commas(self, column: int) -> None:
        """Refuse 1,234 beside 987, where the comma is more likely to separate thousands."""
        cells = self.cells(column)
        numbers = {cell: (amounts.split_amount(cell) or [""])[0] for cell in set(cells)}
        unclear = {cell for cell, number in numbers.items() if amounts.unclear_mark(number) == ","}
        has_integers = any(number.lstrip("0").isdigit() for number in numbers.values())
        if unclear and has_integers and not self._decimal_mark:
            self.refuse(np.array([cell in unclear for cell in cells]), column, _UNCLEAR_MARK)

    def _has_thousands(self, number: str, whole: bool) -> bool:
        """Decide whether a number such as 1,234 or 1.234 is over a thousand."""
        mark, separator = amounts.unclear_mark(number), self.table.separator
        if mark is None or (mark == "." and separator == ","):
            return False
        if self._decimal_mark:
            return mark != self._decimal_mark
        if whole and (mark == separator or not number.endswith("000")):
            return True
        if whole or mark == separator:
            raise ValueError(_UNCLEAR_MARK)
        note = f"Numbers such as 1{mark}234 are read with a decimal mark."
        if note not in self.table.notes:
            self.table.notes.append(note)
        return False

    @cached_property
    def _decimal_mark(self) -> str | None:
        return amounts.decimal_mark(set().union(*self._columns))
