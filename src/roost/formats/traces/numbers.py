"""Numbers as programs and spreadsheets write them. Errors are the rest of a sentence."""

import math
import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from roost.formats.traces.limits import MAX_CALLS_A_MINUTE
from roost.formats.traces.text import BadLine, shown

MISSING = frozenset({"", "-", "na", "n/a", "#n/a", "nan", "null", "none", "\\n"})

_PLAIN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE | re.ASCII)
_GROUPED = re.compile(
    r"([-+]?[1-9]\d{0,2}([,. '’\xa0\u202f])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,](\d+))?"
)
_THOUSANDS_OR_DECIMALS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_DECIMAL = re.compile(r"[-+]?\d+([.,])\d+")
_AMBIGUOUS = "could have a decimal mark or a thousands separator; save numbers without the latter"


def parse_number(cell: str, delimiter: str) -> float:
    """NaN if the cell says that it has no value."""
    text = cell.strip().removeprefix("'").replace("−", "-")
    if text.lower() in MISSING:
        return math.nan
    if _THOUSANDS_OR_DECIMALS.fullmatch(text):
        if delimiter in text:
            raise ValueError(_AMBIGUOUS)
    elif grouped := _GROUPED.fullmatch(text):
        text = f"{grouped[1].replace(grouped[2], '')}.{grouped[3] or 0}"
    text = text.replace(",", ".")
    if not _PLAIN.fullmatch(text) or math.isinf(value := float(text)):
        raise ValueError("is not a number")
    return value


def parse_count(cell: str, delimiter: str) -> int:
    text = cell.strip()
    # A count is whole, which mostly tells a thousands separator from a decimal mark.
    if _THOUSANDS_OR_DECIMALS.fullmatch(text) and (delimiter != "," or "," in text):
        if delimiter != "," and text.endswith("000"):
            raise ValueError(_AMBIGUOUS)
        text = text[:-4] + text[-3:]
    value = parse_number(text, delimiter)
    if math.isnan(value):
        raise ValueError("is not a number; write 0 for a minute without calls")
    if value < 0:
        raise ValueError("is negative")
    if value > MAX_CALLS_A_MINUTE:
        raise ValueError(f"is over the limit of {MAX_CALLS_A_MINUTE:,}")
    if not value.is_integer():
        raise ValueError("is not a whole number")
    return int(value)


def settle_marks(columns: dict[str, Sequence[str]]) -> dict[str, Sequence[str]]:
    """Rewrites cells such as 1,234 and 1.234, if the others show which mark is the decimal one."""
    if not any("," in "".join(cells) for cells in columns.values()):
        return columns
    marks = {
        found[1]
        for cells in columns.values()
        for cell in set(map(str.strip, cells))
        if (found := _DECIMAL.fullmatch(cell)) and not _THOUSANDS_OR_DECIMALS.fullmatch(cell)
    }
    if len(marks) != 1:
        return columns
    plain = str.maketrans(",", ".", ".") if marks == {","} else str.maketrans("", "", ",")
    return {
        role: [
            cell.translate(plain) if _THOUSANDS_OR_DECIMALS.fullmatch(cell.strip()) else cell
            for cell in cells
        ]
        for role, cells in columns.items()
    }


def plain_numbers(cells: Sequence[str]) -> NDArray[np.float64] | None:
    """The quick way, for a column with nothing unusual in it."""
    try:
        values = np.fromiter(map(float, cells), np.float64, len(cells))
    except ValueError:
        return None
    return values if np.isfinite(values).all() else None


def parse_numbers(
    cells: Sequence[str], lines: Sequence[int], column: str, delimiter: str
) -> NDArray[np.float64]:
    if (values := plain_numbers(cells)) is not None:
        return values
    known: dict[str, float] = {}
    for line, cell in zip(lines, cells, strict=True):
        if cell not in known:
            try:
                known[cell] = parse_number(cell, delimiter)
            except ValueError as error:
                raise BadLine(line, f"{column} {shown(cell)} {error}") from None
    return np.array([known[cell] for cell in cells], np.float64)
