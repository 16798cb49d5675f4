"""Timestamps as programs and spreadsheets write them, as Unix seconds. No zone means UTC."""

import math
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from roost.formats.traces.numbers import parse_number, plain_numbers
from roost.formats.traces.text import BadLine, shown

_EPOCH = datetime(1970, 1, 1)
_DAY_S = 86400
# The year 2200. Later than that, a number is something else, such as 20240131120000.
LATEST_S = 7_258_118_400
# Spreadsheets count days from 1899-12-30.
_SERIAL_OF_EPOCH = 25569
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905
_ISO = re.compile(r"\d{4}-\d\d-\d\d|\d{8}T")
_CLOCK = re.compile(
    r"(?:(?P<date>.*?)(?:[\s,:]+(?:at )?|t))??"
    r"(?P<h>\d{1,2}):(?P<m>\d\d)(?::(?P<s>\d\d(?:[.,]\d+)?))?\s*(?:(?P<half>[ap])\.?m\.?)?"
    r"\s*(?:z|utc|gmt)?(?:(?P<sign>[-+])(?P<zh>\d\d?):?(?P<zm>\d\d)?)?(?: utc)?"
)
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\W+")
_UNREADABLE = "is not a time; write it as 2024-01-31T12:00:00Z or as Unix seconds"


def is_time(cell: str, delimiter: str) -> bool:
    try:
        parse_times([cell], [0], "", delimiter, None)
    except BadLine as error:
        return not error.cause.endswith(_UNREADABLE)
    return True


def parse_times(
    cells: Sequence[str], lines: Sequence[int], column: str, delimiter: str, unit_s: float | None
) -> NDArray[np.float64]:
    """Two columns: the times if 01/02/2024 has its day first, and if its month.

    One of the two is NaN where only the other is a date. Which holds is for the whole trace to say.
    """
    numbers = plain_numbers(cells)
    dates = np.full((len(cells), 2), np.nan)
    if numbers is None:
        numbers = np.full(len(cells), np.nan)
        found = []
        for row, cell in enumerate(cells):
            date = _parse_date(cell.strip().removeprefix("'"))
            found.append(date or (math.nan, math.nan))
            if not date:
                try:
                    numbers[row] = parse_number(cell, delimiter)
                except ValueError as error:
                    if "separator" in str(error):
                        raise BadLine(lines[row], f"{column} {shown(cell)} {error}") from None
        dates = np.array(found)
    _check_not_rounded(cells, numbers, lines, column)
    if unit_s is None:
        # No unit gives a date between 1973 and 5138 in the range of another.
        scale = np.select([numbers >= 1e17, numbers >= 1e14, numbers >= 1e11], [1e9, 1e6, 1e3], 1)
        seconds = numbers / scale
        if "date" in column.lower():
            serial = (numbers > _SERIAL_OF_EPOCH) & (numbers < 100_000)
            seconds[serial] = np.round((numbers[serial] - _SERIAL_OF_EPOCH) * _DAY_S, 3)
    else:
        seconds = numbers * unit_s
    times = np.where(np.isnan(seconds)[:, None], dates, seconds[:, None])
    bad = ~(np.abs(times) < LATEST_S).any(axis=1)
    if bad.any():
        row = int(bad.argmax())
        raise BadLine(lines[row], f"{column} {shown(cells[row])} {_UNREADABLE}")
    return times


def _check_not_rounded(
    cells: Sequence[str], numbers: NDArray[np.float64], lines: Sequence[int], column: str
) -> None:
    """A spreadsheet saves a Unix time in milliseconds as it shows it: 1.70407E+12."""
    short = re.compile(r"\s*\d([.,]\d{1,6})?e\+?\d+\s*", re.IGNORECASE)
    if len(cells) > 1 and (numbers >= 1e9).all() and all(map(short.fullmatch, cells)):
        cause = "has lost its last digits; save the column as plain numbers"
        raise BadLine(lines[0], f"{column} {shown(cells[0])} {cause}")


def _parse_date(text: str) -> tuple[float, float] | None:
    if _ISO.match(text):
        try:
            moment = datetime.fromisoformat(text)
        except ValueError:
            pass
        else:
            at_s = moment.timestamp() if moment.tzinfo else (moment - _EPOCH).total_seconds()
            return at_s, at_s
    found = _CLOCK.fullmatch(text.lower())
    if not found:
        # A spreadsheet leaves out the time at midnight.
        return _midnights(text.lower())
    hour, minute = int(found["h"]), int(found["m"])
    second = float((found["s"] or "0").replace(",", "."))
    if hour > (12 if found["half"] else 23) or minute > 59 or second >= 61:
        return None
    if found["half"]:
        hour = hour % 12 + 12 * (found["half"] == "p")
    at_s = hour * 3600 + minute * 60 + second
    if found["sign"]:
        at_s -= int(found["sign"] + "1") * (int(found["zh"]) * 3600 + int(found["zm"] or 0) * 60)
    days = _midnights(found["date"]) if found["date"] else (0.0, 0.0)
    return days and (days[0] + at_s, days[1] + at_s)


@lru_cache(maxsize=1024)
def _midnights(date: str) -> tuple[float, float] | None:
    text = re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", _WEEKDAY.sub("", date))
    found = re.fullmatch(r"(\w{1,9})([-/., ]+)(\w{1,9})[-/., ]+(\d{1,4})", text, re.ASCII)
    if not found:
        return None
    a, mark, b, c = found.groups()
    if len(a) == 4 and a.isdigit():
        readings = [(a, b, c)] * 2
    elif len(c) not in (2, 4):
        return None
    elif a.isalpha():
        readings = [(c, a, b)] * 2
    # Nobody writes the month first with dots.
    elif b.isalpha() or mark.startswith("."):
        readings = [(c, b, a)] * 2
    else:
        readings = [(c, b, a), (c, a, b)]
    day_first, month_first = (_midnight(*reading) for reading in readings)
    return None if math.isnan(day_first) and math.isnan(month_first) else (day_first, month_first)


def _midnight(year: str, month: str, day: str) -> float:
    try:
        number = _MONTHS.index(month[:3]) + 1 if month.isalpha() else int(month)
        century = 0 if len(year) == 4 else 2000 if int(year) < 69 else 1900
        return datetime(century + int(year), number, int(day), tzinfo=UTC).timestamp()
    except (ValueError, OverflowError):
        return math.nan
