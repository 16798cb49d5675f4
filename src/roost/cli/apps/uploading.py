"""An app on its way to the server."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from roost.cli.apps.variables import inherited_variables
from roost.formats.apps.archive import pack
from roost.formats.apps.files import AppSource
from roost.host.environments import FAILURE, Environments
from roost.host.packages.bundle import Bundle, read_bundle
from roost.host.packages.cache import Cache
from roost.model.errors import LoadFailed
from roost.model.settings.variables import Variables, encoded
from roost.model.text import one_line, some
from roost.sdk.connection.home import home_path

SHOWN_IGNORED = 5


class PackedApp:
    def __init__(
        self,
        app: Path | AppSource,
        name: str | None = None,
        variables: dict[str, str] | None = None,
    ) -> None:
        """`variables` are those of `--env` and `--env-file`."""
        self.variables = variables or {}
        self._cache = Cache(Path(home_path(), "projects"))
        bundle = read_bundle(app, name, self._cache) if isinstance(app, Path) else Bundle(app, None)
        self.source, self.requirements, self.naming = bundle
        self.archive = pack(self.source)
        self._announced = False

    @property
    def names(self) -> tuple[str, ...]:
        """The app's name, and those that it had before it was named after its project."""
        return (self.source.name, *(self.naming.former_names if self.naming else ()))

    @contextmanager
    def building(self) -> Iterator[None]:
        """Forget a cached lock that fails to install, so that the next command resolves afresh."""
        try:
            yield
        except LoadFailed as error:
            if FAILURE in str(error):
                self._cache.forget_used()
            raise

    def announce_build(self) -> None:
        self._announced = True
        environments = Environments(Path(home_path(), "envs"))
        if self.requirements is not None and not environments.is_built(self.requirements):
            print(f"Preparing the environment of {self.source.name}...", file=sys.stderr)

    def send(self, route: str, *, local: bool = False, **more: object) -> dict[str, Any]:
        """Upload the app and return its version. A `local` one gets this folder and environment."""
        from roost.sdk.calls.uploads import upload
        from roost.sdk.transport import request_json

        if not self._announced:
            self.announce_build()
        if self.source.ignored and not local:
            listed = some(self.source.ignored, SHOWN_IGNORED)
            print(f"Left out by ignore files: {one_line(listed)}", file=sys.stderr)
        inherited = inherited_variables() if local else {}
        body = {
            "app": self.source.name,
            "archive": upload(self.archive),
            "modules": self.source.modules,
            "folder": self.source.folder,
            "import_paths": self.source.import_paths,
            "requirements": self.requirements,
            "naming": self.naming,
            "variables": Variables(encoded(self.variables), encoded(inherited)),
            **more,
        }
        if local:
            body |= {"cwd": _as_text(os.getcwd()), "origin": _as_text(str(self.source.root))}
        with self.building():
            version: dict[str, Any] = request_json("POST", route, msgspec.to_builtins(body))
        if local and self.source.modules and not version["inherits_environment"]:
            print(
                "roost: on this server, functions get only the environment variables that "
                "--env, --env-file and env= name",
                file=sys.stderr,
            )
        return version


def _as_text(path: str) -> str | None:
    """The path, or None if it is not UTF-8 and so cannot travel as JSON."""
    return path if path == path.encode(errors="replace").decode() else None
