"""A program that was not written for Roost runs as Python runs it, also while it is profiled."""

import sys
from pathlib import Path

import pytest

from roost.formats.splits import read_profile
from roost.model.split.orders import short_name

MANNERS = Path(__file__).with_name("manners.py")


def check(user, command, *words, status=0):
    """Roost's own words come after the program's."""
    plain = user.roost(*words, command=[sys.executable], stdin="typed", status=status)
    ran = user.roost(*command, *words, stdin="typed", status=status)
    assert ran.stdout == plain.stdout and ran.stderr.startswith(plain.stderr)


@pytest.mark.parametrize(
    ("words", "status"),
    [
        (["./tool/__main__.py", "fails"], 3),
        (["-m", "tool", "text"], 1),
        (["bin/tool", "raises"], 1),
    ],
)
def test_watching_changes_nothing_and_a_failing_run_leaves_its_profile(user, words, status):
    user.write("tool/__init__.py", "")
    user.write("tool/__main__.py", MANNERS.read_text())
    user.write("bin/tool", f"#!{sys.executable}\n{MANNERS.read_text()}")
    check(user, ("split", "profile"), *words, status=status)
    (run,) = read_profile(user.folder / "split-profile.json").runs
    assert {short_name(each.kind) for each in run.instances} == {"Automaton", "Child", "Slotted"}
    assert not user.home.exists()


@pytest.mark.long
def test_roost_run_takes_a_script_too(user):
    check(user, ("run",), MANNERS, "--json")
    assert "no module 'nothing.here'" in user.roost("run", "-m", "nothing.here", status=2).stderr


@pytest.mark.parametrize("ending", ["os._exit(4)", "os.execvp('sh', ['sh', '-c', 'exit 4'])"])
def test_a_run_that_skips_its_exit_handlers_leaves_its_profile(user, ending):
    user.write("hasty.py", f"import os\nif __name__ == '__main__':\n    open(__file__); {ending}")
    # `python` would not look at it either.
    user.write("requirements.txt", "no-such-package==0")
    check(user, ("split", "profile"), "hasty.py", status=4)
    (run,) = read_profile(user.folder / "split-profile.json").runs
    assert str(user.folder / "hasty.py") in [each.path for each in run.files]
