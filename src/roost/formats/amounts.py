"""Parses an amount, a number with or without a unit, as programs and spreadsheets write it."""

import re
from collections.abc import Iterable, Mapping

# Far above any real total, and far enough below the largest float that sums stay finite.
MAX_AMOUNT = 1e24
MISSING = frozenset({"", "-", "--", "na", "n/a", "#n/a", "nan", "null", "none", "\\n"})

NO_UNITS: Mapping[str, float] = {"": 1}
BYTE_UNITS: Mapping[str, float] = {"": 1, "b": 1, "byte": 1, "bytes": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in (("", 1000), ("b", 1000), ("i", 1024), ("ib", 1024))
}

_AMOUNT = re.compile(r"([-+]?\.?\d(?:[\d.,'’\s]{0,60}\d)?\.?(?:e[-+]?\d+)?)\s*([a-z%]+(?:/s)?)?")
_GROUPED = re.compile(r"([-+]?[1-9]\d{0,2}([,.'’\s])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,](\d+))?")
# As in 1,234 and 1.234, whose mark may separate either thousands or decimals.
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")


def split_amount(cell: str) -> tuple[str, str] | None:
    """Return an amount's number and its unit in lower case, or None if the cell is no amount."""
    found = _AMOUNT.fullmatch(cell.strip().casefold().replace("μ", "u").replace("−", "-"))
    return (found[1], found[2] or "") if found else None


def is_amount(cell: str, units: Mapping[str, float] = BYTE_UNITS) -> bool:
    found = split_amount(cell)
    return found is not None and (not found[1] or found[1] in units)


def unclear_mark(number: str) -> str | None:
    """Return the number's point or comma, if that may separate either thousands or decimals."""
    return found[1] if (found := _EITHER.fullmatch(number)) else None


def decimal_mark(cells: Iterable[str]) -> str | None:
    """Return the decimal mark of those cells that show it clearly, if they agree."""
    amounts = (split_amount(cell) for cell in cells if "." in cell or "," in cell)
    numbers = [amount[0] for amount in amounts if amount and not unclear_mark(amount[0])]
    marks = {found[1] for number in numbers if (found := re.fullmatch(r"\d+([.,])\d+", number))}
    # A mark that occurs twice in a number separates thousands.
    marks |= {other for mark, other in (".,", ",.") if any(n.count(mark) > 1 for n in numbers)}
    return marks.pop() if len(marks) == 1 else None


def parse_number(number: str, *, has_thousands: bool = False) -> float:
    """Parse a number. `has_thousands` settles an unclear mark. Raises ValueError."""
    if (grouped := _GROUPED.fullmatch(number)) and (has_thousands or not unclear_mark(number)):
        number = f"{grouped[1].replace(grouped[2], '')}.{grouped[3] or 0}"
    return float(number.replace(",", "."))
