"""The architecture page agrees with the code that it describes."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "architecture.md").read_text()


def test_every_file_that_it_names_exists():
    folders = ("src", "tests", "examples", "benchmarks")
    files = [str(each) for folder in folders for each in (ROOT / folder).rglob("*.py")]
    named = re.findall(r"`([\w/]+\.py)`", PAGE)
    assert [name for name in named if not any(f.endswith(f"/{name}") for f in files)] == []
