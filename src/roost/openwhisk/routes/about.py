"""What the server says of itself, to anyone."""

from roost import __version__
from roost.api.views.records import Json
from roost.model.actions.kinds import NAMED_KINDS, language, resolve_kind

_DESCRIPTION = "Roost, speaking OpenWhisk's API"

API = {
    "description": _DESCRIPTION,
    "api_version": "1.0.0",
    "api_version_path": "v1",
    "build": __version__,
    "buildno": __version__,
}


def host_view(prefix: str) -> Json:
    """Describe the host. wskdeploy refuses a zip whose kind is not listed here."""
    runtimes: dict[str, list[Json]] = {}
    for kind in NAMED_KINDS:
        is_default = kind == resolve_kind(language(kind))
        entry = {"kind": kind, "default": is_default, "deprecated": False}
        runtimes.setdefault(language(kind), []).append(entry)
    return {"description": _DESCRIPTION, "api_paths": [f"{prefix}/api/v1"], "runtimes": runtimes}
