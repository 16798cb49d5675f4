"""Numbered pages of a list that the server has in memory."""

import math
from typing import TypeVar

from roost.api.views.records import Json

T = TypeVar("T")


def page_of(items: list[T], number: int, size: int) -> tuple[list[T], Json]:
    """That page, counted from 1, and its place. If the list has shrunk, it is the last page."""
    pages = max(1, math.ceil(len(items) / size))
    number = min(number, pages)
    place = {"number": number, "pages": pages, "items": len(items)}
    return items[(number - 1) * size : number * size], place
