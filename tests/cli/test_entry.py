"""How the words after `roost run APP` become main's arguments."""

from enum import Enum
from pathlib import Path
from typing import Optional

import pytest

from roost.model.errors import InvalidInput
from roost.sdk.run.entry import bind_arguments


def typed(path: Path, limit: int = 10, *, dry_run=False, ratio: "float | None" = None):
    return path, limit, dry_run, ratio


def many(scale: Optional[float], *numbers: int, verbose=True):  # noqa: UP045
    return scale, numbers, verbose


def by_position(count: int, /):
    return count


class Unit(Enum):
    KB = "kb"


def as_text(unit: "Unit", table: "Unknown | None" = None) -> "Unknown":  # noqa: F821
    return unit, table


def call(main, words):
    bound = bind_arguments(main, words.split())
    return main(*bound.args, **bound.kwargs)


@pytest.mark.parametrize(
    ("main", "words", "expected"),
    [
        (typed, "a.txt", (Path("a.txt"), 10, False, None)),
        (typed, "a -3 --dry-run --ratio=.5", (Path("a"), -3, True, 0.5)),
        (typed, "--limit 2 --dry_run=No --path a=b", (Path("a=b"), 2, False, None)),
        (typed, "-- --limit", (Path("--limit"), 10, False, None)),
        (many, "2 3 4 --no-verbose", (2.0, (3, 4), False)),
        (as_text, "kb", (Unit.KB, None)),
        (by_position, "3", 3),
        (lambda: "none", "--anything at all", "none"),
        (lambda argv: argv, "--x 1", ["--x", "1"]),
        (lambda *words: words, "--x 1", ("--x", "1")),
        (lambda name: name, "007", "007"),
    ],
)
def test_words_are_bound_and_converted(main, words, expected):
    assert repr(call(main, words)) == repr(expected)


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("", "missing a required argument: 'path'"),
        ("a 1 2", "too many"),
        ("a ten", "limit must be of type int, not 'ten'"),
        ("a --dry-run=perhaps", "dry_run must be of type bool"),
        ("a --limit", "--limit needs a value"),
        ("a --json", "Roost's own options go before APP"),
        ("a 1 --limit 2", "multiple values"),
    ],
)
def test_wrong_words_are_refused_with_the_signature(words, complaint):
    with pytest.raises(InvalidInput, match=rf"^main\(path.*{complaint}"):
        call(typed, words)
