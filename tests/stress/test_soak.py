"""A short turn of benchmarks/soak.py."""

import sys
from pathlib import Path

import pytest

SOAK = Path(__file__).parents[2] / "benchmarks" / "soak.py"


@pytest.mark.slow
def test_kills_and_redeploys_leave_nothing_behind(user):
    done = user.roost("--minutes", 0.2, "--warm-up-rounds", 1, command=[sys.executable, SOAK])
    assert done.stdout.endswith("No leak.\n")
    assert "Traceback" not in done.stderr
