"""pip's index settings, as uv's variables. uv reads none of them by itself."""

import configparser
import os
import sys
from collections.abc import Mapping
from pathlib import Path

from roost.formats.text import read_text
from roost.model.errors import InvalidInput

_VARIABLES = {
    "index-url": "UV_DEFAULT_INDEX",
    "extra-index-url": "UV_EXTRA_INDEX_URL",
    "find-links": "UV_FIND_LINKS",
    "no-index": "UV_NO_INDEX",
    "trusted-host": "UV_INSECURE_HOST",
    "cert": "SSL_CERT_FILE",
}


def pip_settings(environ: Mapping[str, str]) -> dict[str, str]:
    """Read pip's files, and then its variables, which count more."""
    options, settings = _read_files(environ), {}
    for key, name in _VARIABLES.items():
        value = environ.get(f"PIP_{key.upper().replace('-', '_')}") or options.get(key, "")
        words = [] if value.lower() in ("0", "false", "no", "off") else value.split()
        if key == "find-links":
            # pip passes over a folder that is not there, and uv fails.
            words = [absolute(link) for link in words if "://" in link or os.path.exists(link)]
        if words:
            settings[name] = ("," if key == "find-links" else " ").join(words)
    if "UV_EXTRA_INDEX_URL" in settings:
        # What pip does with several indexes.
        settings["UV_INDEX_STRATEGY"] = "unsafe-best-match"
    return settings


def constraint_files(environ: Mapping[str, str]) -> list[Path]:
    """The files of constraints that pip's settings, or uv's variable, apply to every install."""
    given = environ.get("UV_CONSTRAINT") or environ.get("PIP_CONSTRAINT")
    names = (given or _read_files(environ).get("constraint", "")).split()
    return [Path(name) for name in names if os.path.isfile(name)]


def absolute(link: str) -> str:
    """A folder of wheels as it is found from any other folder. A URL stays as it is."""
    return link if "://" in link else os.path.abspath(link)


def _read_files(environ: Mapping[str, str]) -> dict[str, str]:
    home = Path(environ.get("HOME") or "/nonexistent")
    chosen = environ.get("PIP_CONFIG_FILE")
    files = [
        Path("/etc/xdg/pip/pip.conf"),
        Path("/etc/pip.conf"),
        home / ".pip" / "pip.conf",
        Path(environ.get("XDG_CONFIG_HOME") or home / ".config") / "pip" / "pip.conf",
        Path(sys.prefix) / "pip.conf",
        *([Path(chosen)] if chosen else []),
    ]
    parser = configparser.RawConfigParser(strict=False)
    for file in files if chosen != os.devnull else ():
        if os.path.isfile(file) and os.access(file, os.R_OK):
            try:
                parser.read_string(read_text(file), str(file))
            except configparser.Error as error:
                raise InvalidInput(f"{file} cannot be read: {error}") from None
    return {
        key.replace("_", "-"): value
        for section in ("global", "install")
        if parser.has_section(section)
        for key, value in parser.items(section)
    }
