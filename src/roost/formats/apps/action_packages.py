"""The packages that a Python action takes for granted, because OpenWhisk's images have them."""

import re
from collections.abc import Iterable
from importlib.util import find_spec

# By import name, from core/requirements_common.txt of apache/openwhisk-runtime-python.
_PACKAGES = {
    "bs4": "beautifulsoup4",
    "dateutil": "python-dateutil",
    "httplib2": "httplib2",
    "kafka": "kafka-python",
    "lxml": "lxml",
    "netifaces": "netifaces",
    "requests": "requests",
    "scrapy": "scrapy",
    "simplejson": "simplejson",
    "twisted": "twisted",
    # These come with requests.
    "certifi": "certifi",
    "urllib3": "urllib3",
}
# The text is searched and not parsed: it need not be valid, and a tree of it could be huge.
_IMPORT = re.compile(
    rb"^(?P<optional>[ \t]*try:[ \t\r]*\n)?[ \t]*(?:from +(\w+)|import +([\w., ]+))", re.MULTILINE
)


def assumed_packages(
    sources: Iterable[bytes], own_files: Iterable[str], *, is_isolated: bool
) -> tuple[str, ...]:
    """List the packages to install. If `is_isolated`, the server's own will be out of reach."""
    wanted = {name for source in sources for name in _imports(source) if name in _PACKAGES}
    if wanted:
        wanted -= {_top_module(file) for file in own_files}
    if not is_isolated and all(map(find_spec, wanted)):
        return ()
    return tuple(sorted(_PACKAGES[name] for name in wanted))


def _imports(source: bytes) -> Iterable[str]:
    for optional, package, listed in (found.groups() for found in _IMPORT.finditer(source)):
        if not optional:
            for each in (package or listed).decode().split(","):
                yield each.strip().replace(".", " ").partition(" ")[0]


def _top_module(file: str) -> str:
    return file.rpartition("/site-packages/")[2].partition("/")[0].removesuffix(".py")
