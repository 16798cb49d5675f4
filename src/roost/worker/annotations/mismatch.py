"""A value that does not fit its annotation, described without the value, which may be secret."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

# A field's name, an index, or a mapping's key in a tuple of one.
Step = str | int | tuple[object]

_JSON_TYPES: dict[type, str] = {
    type(None): "null",
    bool: "a boolean",
    int: "a number",
    float: "a number",
    str: "a string",
    list: "an array",
    tuple: "an array",
    dict: "an object",
    bytes: "raw bytes",
}
_MAX_LISTED = 12
_MAX_REASON_CHARS = 300
# A shorter value would be found in most sentences by chance.
_MIN_QUOTED_CHARS = 4
# A message may quote only the beginning of a long value.
_QUOTED_PREFIX_CHARS = 12


class Mismatch(Exception):
    """A value does not fit its shape. The path is gathered only as this unwinds, to save time."""

    def __init__(
        self, expected: tuple[str, ...], found: str, path: tuple[Step, ...] = (), tag: bool = False
    ) -> None:
        self.expected = expected
        self.found = found
        self.path = path
        # It is of a field that tells the members of a union apart.
        self.is_of_tag = tag

    def within(self, step: Step, *, tag: bool = False) -> Mismatch:
        return Mismatch(self.expected, self.found, (step, *self.path), tag and not self.path)

    def __str__(self) -> str:
        from roost.wire.jsonview import attribute_step, field_path, key_step

        steps = [
            key_step(step[0]) if isinstance(step, tuple) else attribute_step(step)
            for step in self.path
        ]
        path = field_path("", steps).removeprefix(".") or "the arguments"
        expected = f"expected {listed(self.expected)}, " if self.expected else ""
        return f"{path}: {expected}{self.found}"


def json_type(value: object) -> str:
    return _JSON_TYPES.get(type(value), "a value")


def listed(words: Iterable[str]) -> str:
    *others, last = dict.fromkeys(words)
    if len(others) >= _MAX_LISTED:
        others, last = others[: _MAX_LISTED - 1], f"{len(others) - _MAX_LISTED + 2} others"
    return f"{', '.join(others)} or {last}" if others else last


def unquoted(reason: str, value: object) -> str:
    """A validator's own message, cut off where it begins to quote any part of `value`."""
    end = min(len(reason), _MAX_REASON_CHARS)
    searched = reason[: end + _QUOTED_PREFIX_CHARS].lower()
    for text in _texts(value):
        start = text.strip()[:_QUOTED_PREFIX_CHARS].lower()
        for form in (start, repr(start)[1:-1]) if len(start) >= _MIN_QUOTED_CHARS else ():
            if 0 <= (found := searched.find(form)) < end:
                end = found
    return reason if end == len(reason) else f"{reason[:end]}…"


def _texts(value: object) -> Iterator[str]:
    left = [value]
    while left:
        part = left.pop()
        if isinstance(part, dict):
            left += part.values()
        elif isinstance(part, list | tuple):
            left += part
        elif type(part) in (str, int, float):
            yield str(part)
