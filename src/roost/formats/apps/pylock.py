"""A lock in the standard pylock.toml format, on its way into an app's archive."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit
from urllib.request import url2pathname

import tomli_w
from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from roost.formats.apps.projects import Table, parse_toml
from roost.model.errors import InvalidInput, TooLarge
from roost.model.limits import MB

MAX_LOCK_BYTES = 32 * MB


class LocalPackage(NamedTuple):
    path: Path
    # It is imported from its source, and not installed.
    editable: bool


class Pylock:
    def __init__(self, text: str, folder: Path, where: str) -> None:
        """Parse a lock whose relative paths start from `folder`."""
        if len(text) > MAX_LOCK_BYTES:
            raise TooLarge(f"{where} is over the limit of {MAX_LOCK_BYTES // MB} MB")
        self._document = {"packages": [], **parse_toml(text, where)}
        self._folder = folder
        try:
            # Roost's worker is put into every environment, so nothing is installed in its place.
            self._packages = [p for p in self._document["packages"] if p["name"] != "roost"]
            self._local = [
                (package, place, path)
                for package in self._packages
                for place in _places(package)
                if (path := self._path_of(place)) is not None
            ]
        except (AttributeError, KeyError, TypeError, ValueError):
            raise InvalidInput(f"{where} is not a lock in the pylock.toml format") from None

    @property
    def python(self) -> str | None:
        found = self._document.get("requires-python")
        return found if isinstance(found, str) else None

    def local_packages(self) -> list[LocalPackage]:
        """List the packages that go into the app's archive. Other paths must exist on nodes."""
        return [
            LocalPackage(path, bool(place.get("editable")) or path == self._folder)
            for package, place, path in self._local
            if self._travels(package, place, path)
        ]

    def first_unmet(self, requirements: list[str], constraints: list[str]) -> str | None:
        """Find a requirement that applies on this machine, but that the lock does not meet."""
        names = {canonicalize_name(package["name"]) for package in self._packages}
        binding = [each for each in _parsed(constraints) if canonicalize_name(each.name) in names]
        for wanted in (*_parsed(requirements), *binding):
            if not any(_satisfies(package, wanted) for package in self._packages):
                return str(wanted)
        return None

    def with_extras(self, requirements: list[str]) -> tuple[str, ...]:
        """List the requirements that name extras, since a lock does not say what those need."""
        local = {canonicalize_name(p["name"]) for p in self._packages if "directory" in p}
        return tuple(
            str(each)
            for each in _parsed(requirements)
            if each.extras and not each.url and canonicalize_name(each.name) not in local
        )

    def for_archive(self, folder: Path) -> bytes:
        """The lock as it is installed from `folder`, without the editable packages."""
        editable = {each.path for each in self.local_packages() if each.editable}
        left_out = [package for package, _, path in self._local if path in editable]
        for package, place, path in self._local:
            travels = self._travels(package, place, path)
            place.pop("url", None)
            place["path"] = os.path.relpath(path, folder) if travels else str(path)
        packages = [
            # The graph is only informative, and would name what has been left out.
            {key: value for key, value in package.items() if key != "dependencies"}
            for package in self._packages
            if package not in left_out
        ]
        return tomli_w.dumps({**self._document, "packages": packages}).encode()

    def _path_of(self, place: Table) -> Path | None:
        path = place.get("path")
        if path is None and (url := urlsplit(place.get("url", ""))).scheme == "file":
            path = url2pathname(url.path)
        if path is None:
            return None
        return Path(os.path.normpath(self._folder / path))

    def _travels(self, package: Table, place: Table, path: Path) -> bool:
        is_relative = not os.path.isabs(place.get("path", "/"))
        return (
            place is package.get("directory")
            or (place is package.get("archive") and is_relative)
            or path.is_relative_to(self._folder)
        )


def _parsed(lines: list[str]) -> Iterator[Requirement]:
    """The requirements that apply on this machine, without options and paths."""
    for line in lines:
        with suppress(ValueError):
            wanted = Requirement(line.partition(" --")[0])
            if wanted.marker is None or wanted.marker.evaluate():
                yield wanted


def _places(package: Table) -> Iterator[Table]:
    yield from (package[key] for key in ("directory", "archive", "sdist") if key in package)
    yield from package.get("wheels", ())


def _satisfies(package: Table, wanted: Requirement) -> bool:
    if canonicalize_name(package["name"]) != canonicalize_name(wanted.name):
        return False
    # A lock's markers may also name extras and groups, which only an installer can settle.
    with suppress(ValueError, KeyError):
        if "marker" in package and not Marker(package["marker"]).evaluate():
            return False
    return "version" not in package or wanted.specifier.contains(package["version"], True)
