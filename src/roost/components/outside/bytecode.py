"""The names that a function's bytecode uses, each with the attributes that it takes of them."""

from __future__ import annotations

import dis
from collections.abc import Iterator
from functools import cache
from types import CodeType
from typing import NamedTuple

GLOBAL, FREE, IMPORT = "global", "free", "import"

_ATTRIBUTE_OPS = ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR", "DELETE_ATTR")
_STORES = ("STORE_ATTR", "DELETE_ATTR", "STORE_SUBSCR", "DELETE_SUBSCR", "STORE_SLICE")
_MUTATORS = frozenset({
    "add", "append", "appendleft", "clear", "discard", "extend", "insert", "move_to_end", "pop",
    "popitem", "popleft", "remove", "reverse", "setdefault", "sort", "subtract", "update",
})  # fmt: skip


class Use(NamedTuple):
    scope: str
    # For a relative import, with its leading dots.
    name: str
    attributes: tuple[str, ...] = ()
    # The name is assigned to.
    is_bound: bool = False
    # An expression that starts with the name is assigned to, or calls a method such as `append`.
    is_mutated: bool = False


@cache
def uses_in(code: CodeType, free: tuple[str, ...]) -> tuple[Use, ...]:
    """The variables that the code and its inner functions use. Only the listed free ones count."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    mutated = {
        _start(step)
        for step in steps
        if step.opname in _STORES or (step.opname in _ATTRIBUTE_OPS and step.argval in _MUTATORS)
    }
    uses = []
    for index, step in enumerate(steps):
        verb, _, noun = step.opname.partition("_")
        if step.opname == "IMPORT_NAME":
            level = steps[index - 2].argval
            uses.append(Use(IMPORT, "." * (level if isinstance(level, int) else 0) + step.argval))
        elif noun in ("GLOBAL", "NAME") or (noun == "DEREF" and step.argval in free):
            scope, attributes = FREE if noun == "DEREF" else GLOBAL, _attributes(steps, index + 1)
            is_bound = verb != "LOAD" and noun != "NAME"
            uses.append(Use(scope, step.argval, attributes, is_bound, _start(step) in mutated))
    for inner in _inner(code):
        uses += uses_in(inner, tuple(name for name in free if name in inner.co_freevars))
    return tuple(uses)


@cache
def names_of(code: CodeType) -> frozenset[str]:
    """Every global, attribute and imported name in it, and in the functions within it."""
    return frozenset(code.co_names).union(*map(names_of, _inner(code)))


def _inner(code: CodeType) -> Iterator[CodeType]:
    return (each for each in code.co_consts if isinstance(each, CodeType))


def _attributes(steps: list[dis.Instruction], index: int) -> tuple[str, ...]:
    names = []
    # `name.attribute += 1` copies the object first.
    while index < len(steps) and steps[index].opname in (*_ATTRIBUTE_OPS, "COPY"):
        if steps[index].opname != "COPY":
            names.append(steps[index].argval)
        index += 1
    return tuple(names)


def _start(step: dis.Instruction) -> object:
    """Where its expression begins in the source, which `a[b].c` shares with `a`."""
    return step.positions and (step.positions.lineno, step.positions.col_offset)
