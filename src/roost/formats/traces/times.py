"""Parses timestamps into Unix seconds. A time without a zone is in UTC."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from math import nan

import numpy as np
from dateutil import parser
from numpy.typing import NDArray

from roost.formats.amounts import MISSING, NO_UNITS, is_amount
from roost.formats.tables import Batch

# The year 2200. A later number is something else, such as 20240131120000.
LATEST_S = 7_258_118_400

_DAY_S = 86400
# Spreadsheets count days from 1899-12-30.
_SPREADSHEET_EPOCH_DAYS = 25569
_UNREADABLE = "is not a time; write it as 2024-01-31T12:00:00Z or as Unix seconds"
# dateutil makes a date of nearly anything, so it gets only what has a clock or a whole date.
_LIKE_A_DATE = re.compile(r"\d:\d\d|\d[-/. ]\w+[-/.]\d|\d{8}T\d\d")
_DAY_OR_MONTH_FIRST = re.compile(r"(\d\d?)[-/](\d\d?)[-/]")
# A spreadsheet saves a Unix time in milliseconds as it shows it: 1.70407E+12.
_ROUNDED = re.compile(r"\s*\d([.,]\d{1,6})?e\+?(09|1\d)\s*", re.IGNORECASE)


def is_time(cell: str) -> bool:
    with suppress(ValueError):
        return is_amount(cell, NO_UNITS) or not np.isnan(parse_date(cell)).all()
    return False


def read_times(batch: Batch, column: int, unit_s: float | None) -> NDArray[np.float64]:
    """Give each row two times: if 01/02/2024 has its day first, and if it has its month first.

    One is NaN where only the other is a date, and both are where the cell has no value.
    """
    cells = batch.cells(column)
    if any(_LIKE_A_DATE.search(cell) and not is_amount(cell) for cell in cells[:100]):
        return np.array(batch.parsed(column, parse_date))
    numbers = batch.numbers(column, signed=True)
    if len(cells) > 1 and all(map(_ROUNDED.fullmatch, cells)):
        raise batch.error(0, column, "has lost its last digits; save the column as plain numbers")
    if unit_s is None:
        # No unit gives a date between 1973 and 5138 in the range of another.
        scale = np.select([numbers >= 1e17, numbers >= 1e14, numbers >= 1e11], [1e9, 1e6, 1e3], 1)
        seconds = numbers / scale
        if "date" in batch.table.header[column].lower():
            days = (numbers > _SPREADSHEET_EPOCH_DAYS) & (numbers < 100_000)
            seconds[days] = np.round((numbers[days] - _SPREADSHEET_EPOCH_DAYS) * _DAY_S, 3)
    else:
        seconds = numbers * unit_s
    batch.refuse(np.abs(seconds) >= LATEST_S, column, _UNREADABLE)
    return np.column_stack([seconds, seconds])


def parse_date(text: str) -> tuple[float, float]:
    """Return the time with the day first, and with the month first. Raises ValueError."""
    if text.lower() in MISSING:
        return nan, nan
    try:
        if len(text) > 100 or not _LIKE_A_DATE.search(text):
            raise ValueError
        if re.fullmatch(r"\d{4}-\d\d-\d\d([T ][\d:.]+(Z|[-+][\d:]+)?)?", text):
            moment = datetime.fromisoformat(text)
        else:
            # Nobody writes the month first with dots.
            has_dots = bool(re.match(r"\d\d?\.", text))
            # Web servers' logs have a colon after the year.
            spaced = re.sub(r"(/\d{4}):", r"\1 ", text)
            moment = parser.parse(
                spaced, default=datetime(1970, 1, 1), dayfirst=has_dots, tzinfos=_zone
            )
        moment = moment.replace(tzinfo=moment.tzinfo or UTC)
        at_s = moment.timestamp()
    except (ValueError, OverflowError):
        raise ValueError(_UNREADABLE) from None
    if abs(at_s) >= LATEST_S:
        raise ValueError(_UNREADABLE)
    if not (found := _DAY_OR_MONTH_FIRST.match(text)):
        return at_s, at_s
    if max(int(found[1]), int(found[2])) > 12:
        return (at_s, nan) if int(found[1]) > 12 else (nan, at_s)
    return moment.replace(month=moment.day, day=moment.month).timestamp(), at_s


def _zone(name: str | None, offset_s: int | None) -> int | None:
    """Refuse a zone that has only a name, since one such as CST means several offsets."""
    if name and offset_s is None:
        raise ValueError
    return offset_s
