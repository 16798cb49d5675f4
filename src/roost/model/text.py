"""Users' text on a terminal."""

from collections.abc import Iterable, Sequence


def one_line(text: str, max_chars: int = 2000) -> str:
    """Shorten and escape text, so that it cannot move the cursor or break a table's row."""
    shown = text[:max_chars].replace("\n", " ")
    shown = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in shown)
    return shown + "..." if len(text) > max_chars else shown


def some(names: Sequence[str], most: int = 8) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def name_some(names: Iterable[str], most: int = 8) -> str:
    """List the first few names in alphabetical order, and count the rest."""
    return some(sorted(names), most)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


UNKNOWN = "-"


def seconds(value_s: float | None) -> str:
    if value_s is None:
        return UNKNOWN
    if value_s >= 0.9995:
        return f"{value_s:.2f} s" if value_s < 100 else f"{value_s:,.0f} s"
    return f"{value_s * 1000:.1f} ms" if value_s < 0.1 else f"{value_s * 1000:.0f} ms"


def size(value_bytes: float | None, per: str = "") -> str:
    if value_bytes is None:
        return UNKNOWN
    for unit, unit_bytes in (("GB", 2**30), ("MB", 2**20), ("KB", 2**10)):
        if value_bytes >= unit_bytes:
            return f"{value_bytes / unit_bytes:.1f} {unit}{per}"
    return f"{value_bytes:.0f} B{per}"
