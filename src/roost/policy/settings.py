"""Reads the settings of a node policy or a warmth policy, as in `hybrid:range_min=120`."""

import math
from dataclasses import field, fields, is_dataclass
from typing import Any, TypeVar

from roost.model.errors import InvalidInput

T = TypeVar("T")


def setting(default: float, least: float, most: float) -> Any:
    """Declare a dataclass's field as a setting with a range."""
    return field(default=default, metadata={"range": (least, most)})


def parse_settings(name: str, policy: type[T], text: str) -> T:
    """Make the policy that `KEY=NUMBER,…` describes."""
    known = {each.name: each for each in fields(policy)} if is_dataclass(policy) else {}
    values = {}
    for pair in filter(None, text.split(",")):
        key, _, number = (part.strip() for part in pair.partition("="))
        if key not in known:
            raise InvalidInput(f"{name} takes {', '.join(known) or 'no settings'}, not {key!r:.60}")
        whole = known[key].type is int
        value = parse_number(key, number, *known[key].metadata["range"], whole=whole)
        values[key] = int(value) if whole else value
    return policy(**values)


def parse_number(what: str, text: str, least: float, most: float, *, whole: bool = False) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not least <= value <= most or (whole and not value.is_integer()):
        kind = "a whole number" if whole else "a number"
        raise InvalidInput(f"{what} must be {kind} from {least:,} to {most:,}, not {text!r:.60}")
    return value
