"""Ships orders that are made of dataclasses, enums and the standard library's value types."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from pathlib import PurePosixPath
from typing import NamedTuple
from zoneinfo import ZoneInfo


class State(enum.Enum):
    OPEN = enum.auto()
    SHIPPED = enum.auto()


class Care(enum.Flag):
    FRAGILE = enum.auto()
    COLD = enum.auto()


class Item(NamedTuple):
    price: Decimal
    share: Fraction


@dataclass(frozen=True, slots=True)
class Order:
    state: State
    due: datetime
    care: Care = Care.FRAGILE
    items: list[Item] = field(default_factory=list)
    label: PurePosixPath | None = None


DUE = datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin"))
INPUTS = [
    Order(State.OPEN, DUE, items=[Item(Decimal("1.10"), Fraction(1, 3))]),
    Order(State.SHIPPED, DUE),
    Order(State.OPEN, DUE + timedelta(days=1), Care.FRAGILE | Care.COLD),
]


def run(order):
    match order:
        case Order(state=State.OPEN):
            label = PurePosixPath("labels", order.due.isoformat())
            return replace(order, state=State.SHIPPED, label=label)
    raise ValueError("it has been shipped", order)
