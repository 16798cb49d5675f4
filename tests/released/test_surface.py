"""The public surface loses nothing, and grows only on purpose. `surface.py` has the rules."""

import pytest

from released import surface


@pytest.fixture(scope="module")
def present():
    return surface.present()


def has_become_optional(line, present):
    """A parameter that has gained a default still takes all that programs gave it."""
    function, needs, _ = line.partition("() needs ")
    if needs:
        return f"{function}() needs nothing" in present
    return " takes " in line and any(each.startswith(f"{line} = ") for each in present)


def test_all_that_was_released_is_still_there(present):
    missing = surface.released() - present
    if gone := sorted(line for line in missing if not has_become_optional(line, present)):
        pytest.fail(
            "A program written against a release must work in every later one, but these lines of "
            "tests/released/surface.txt are no longer true. Keep the old beside the new.\n  "
            + "\n  ".join(gone),
            pytrace=False,
        )


def test_nothing_becomes_public_unnoticed(present):
    if new := sorted(present - surface.released()):
        pytest.fail(
            "These are public, and once released must be kept for ever. Make them private, or add "
            "them with `PYTHONPATH=tests .venv/bin/python -m released.surface`.\n  "
            + "\n  ".join(new),
            pytrace=False,
        )
