"""An app on its way to the server."""

import os
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

from roost.formats.apps import read_app
from roost.formats.archive import pack
from roost.formats.requirements import with_requirements
from roost.host.environments import Environments
from roost.sdk.home import home_path


class PackedApp:
    def __init__(self, path: Path, name: str | None = None) -> None:
        self.source, self.requirements = with_requirements(read_app(path, name))
        self.archive = pack(self.source)

    def announce_build(self) -> None:
        environments = Environments(Path(home_path(), "envs"))
        if self.requirements is not None and not environments.is_built(self.requirements):
            print(f"Preparing the environment of {self.source.name}...", file=sys.stderr)

    def send(self, route: str, *, local: bool = False, **more: object) -> dict[str, Any]:
        """Returns the new version. A `local` one keeps this command's folder and file names."""
        from roost.sdk.client import upload
        from roost.sdk.transport import request_json

        self.announce_build()
        body = {
            "app": self.source.name,
            "archive": upload(self.archive),
            "modules": self.source.modules,
            "requirements": self.requirements and asdict(self.requirements),
            **more,
        }
        if local:
            body |= {"cwd": _as_text(os.getcwd()), "origin": _as_text(str(self.source.root))}
        version: dict[str, Any] = request_json("POST", route, body)
        return version


def _as_text(path: str) -> str | None:
    """None for a path that is not UTF-8, and so cannot travel as JSON."""
    return path if path == path.encode(errors="replace").decode() else None
