"""MkDocs's hooks, by which the pages that read well in the repository also make a site."""

import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).resolve().parents[1]
DOCS = ROOT / "docs"
RELATIVE_LINK = re.compile(r"(?<=\]\()(?![a-z]+:)[^)#\s]+")
# tests/docs reads the words after a block's language.
MARKED_FENCE = re.compile(r"^(```\w+) +(.*)$", re.MULTILINE)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add the files outside docs/ that pages link to, such as the changelog and examples."""
    pages = list(DOCS.rglob("*.md"))
    for page in pages:
        for link in RELATIVE_LINK.findall(page.read_text()):
            target = _target(page, link)
            if target.is_file() and _site_path(target) not in files.src_uris:
                files.append(File.generated(config, _site_path(target), abs_src_path=str(target)))
                if target.suffix == ".md":
                    pages.append(target)
    return files


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    source = Path(page.file.abs_src_path or "")

    def link_in_site(link: re.Match[str]) -> str:
        return os.path.relpath(_site_path(_target(source, link[0])), Path(page.file.src_uri).parent)

    def fence_with_title(fence: re.Match[str]) -> str:
        file = re.search(r"file=(\S+)", fence[2])
        return f'{fence[1]} title="{file[1]}"' if file else fence[1]

    return MARKED_FENCE.sub(fence_with_title, RELATIVE_LINK.sub(link_in_site, markdown))


def _target(page: Path, link: str) -> Path:
    target = (page.parent / link).resolve()
    return target / "README.md" if target.is_dir() else target


def _site_path(file: Path) -> str:
    if file == ROOT / "README.md":
        return "index.md"
    return str(file.relative_to(DOCS if file.is_relative_to(DOCS) else ROOT))
