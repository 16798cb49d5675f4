"""The generated reference follows the code, and the manual builds as a site."""

import json
import re
import runpy
import subprocess
import sys
from types import SimpleNamespace

import pytest

from docs.manual import ROOT


@pytest.fixture(scope="module")
def reference():
    return SimpleNamespace(**runpy.run_path(str(ROOT / "tools" / "reference.py")))


def test_the_generated_reference_is_up_to_date(reference):
    pages = reference.pages()
    stale = [page.name for page, text in pages.items() if page.read_text() != text]
    assert stale == [], "run `make reference`"


def test_a_constant_is_written_in_its_unit(reference):
    text = reference.Constants().format("{MAX_VALUE_BYTES}, {MAX_REFS}, {RETIRE_GRACE_S}")
    assert text == "16 GB, 10,000, 10 s"


@pytest.mark.parametrize("name", ["MAX_NOTHING", "MAX_NAME_CHARS"], ids=["gone", "ambiguous"])
def test_a_constant_that_cannot_be_told_is_named(reference, name):
    with pytest.raises(LookupError, match=name):
        reference.find(name)


@pytest.mark.long
def test_the_site_builds_with_its_search_and_loads_nothing_from_elsewhere(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--site-dir", tmp_path]
    built = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr

    index = json.loads((tmp_path / "search" / "search_index.json").read_text())
    assert "reference/sdk.html#functionspawn_map" in {each["location"] for each in index["docs"]}
    for page in tmp_path.rglob("*.html"):
        html = page.read_text()
        assert not re.search(r'<(script|link|img)\b[^>]*="(https?:)?//', html), page
        assert "```" not in html, page
