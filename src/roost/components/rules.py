"""What `@roost.component` notes on a class."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from roost.model.components import Node

RULES = "__roost_rules__"


class Rules(NamedTuple):
    # The `__new__` that it had.
    new: Callable[..., Any]
    anchor: str | Node | None = None
    # It was not written for Roost, so calls within one site share their arguments as they did.
    is_adopted: bool = False


def rules_of(cls: type) -> Rules | None:
    return getattr(cls, RULES, None)


def is_adopted(cls: type) -> bool:
    return (rules := rules_of(cls)) is not None and rules.is_adopted
