"""The manual's pages, taken apart into fenced blocks, links and headings."""

import functools
import re
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLES_PAGES = sorted((ROOT / "examples").glob("*/README.md"))


class Block(NamedTuple):
    place: str
    language: str
    marks: list[str]
    text: str

    @property
    def runs(self):
        return not {"run", "fails", "cell"}.isdisjoint(self.marks)

    @property
    def is_output(self):
        return "output" in self.marks

    @property
    def file(self):
        return next((m.removeprefix("file=") for m in self.marks if m.startswith("file=")), None)


def name(page):
    return str(page.relative_to(ROOT))


@functools.cache
def _tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def blocks(page):
    found = []
    for token in _tokens(page):
        if token.type == "fence":
            language, *marks = token.info.split() or [""]
            place = f"{name(page)}:{token.map[0] + 1}"
            found.append(Block(place, language, marks, token.content))
    return found


def _inlines(page):
    return [child for token in _tokens(page) for child in token.children or ()]


def code_spans(page):
    return [child.content for child in _inlines(page) if child.type == "code_inline"]


def links(page):
    """The targets of links and images, other than those to other sites."""
    targets = (child.attrGet("href") or child.attrGet("src") for child in _inlines(page))
    return [target for target in targets if target and not re.match(r"[a-z]+:", target)]


def anchors(page):
    """As GitHub makes them from headings."""
    tokens = _tokens(page)
    found = set()
    for at, token in enumerate(tokens):
        if token.type == "heading_open":
            title = "".join(child.content for child in tokens[at + 1].children)
            anchor = plain = re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")
            repeats = 0
            while anchor in found:
                repeats += 1
                anchor = f"{plain}-{repeats}"
            found.add(anchor)
    return found
