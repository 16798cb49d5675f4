"""The generated reference follows the code, and the manual builds as a site."""

import json
import re
import runpy
import subprocess
import sys

import pytest

from docs.manual import ROOT


def test_the_generated_reference_is_up_to_date():
    pages = runpy.run_path(str(ROOT / "tools" / "reference.py"))["pages"]()
    stale = [page.name for page, text in pages.items() if page.read_text() != text]
    assert stale == [], "run `make reference`"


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
