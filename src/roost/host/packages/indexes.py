"""Where packages come from.

uv reads its own settings, and none of pip's. So that pip's users need not repeat theirs, these
fill in where uv's name no index. They never add an index beside one of uv's: a private package's
name would then be looked up in public too.
"""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import tomli_w

from roost.formats.apps.pip_settings import absolute, pip_settings
from roost.formats.apps.projects import Table, parse_toml, read_toml, table_at
from roost.host.packages.uv import python_request, run_uv
from roost.model.apps import Requirements
from roost.model.errors import InvalidInput

_MAIN_INDEX = frozenset({"UV_DEFAULT_INDEX", "UV_INDEX_URL"})
_MORE_INDEXES = frozenset({"UV_EXTRA_INDEX_URL", "UV_FIND_LINKS", "UV_INDEX", "UV_NO_INDEX"})
_STRATEGY = "UV_INDEX_STRATEGY"
_OTHERS = frozenset(
    {
        "SSL_CERT_FILE", "UV_EXCLUDE_NEWER", "UV_INSECURE_HOST", "UV_OFFLINE", "UV_PRERELEASE",
        "UV_RESOLUTION",
    }
)  # fmt: skip
# Those of uv's settings that say what to install. The rest are about one machine.
_PORTABLE = re.compile(
    r".*(index|find-links|insecure-host|resolution|prerelease|exclude-newer|config-settings).*"
    r"|(no|only)-(binary|build).*|extra-build-.*|build-constraint-dependencies|pip"
)


def is_index_variable(name: str) -> bool:
    """Whether a command may send this variable of uv's to the nodes."""
    return name in _MAIN_INDEX | _MORE_INDEXES | _OTHERS or name.startswith("UV_INDEX_")


def index_settings(environ: Mapping[str, str], folder: Path) -> dict[str, str]:
    """uv's variables for work in `folder`: the user's own, and pip's where they fill in."""
    own = {name: value for name, value in environ.items() if is_index_variable(name) and value}
    if links := own.get("UV_FIND_LINKS"):
        own["UV_FIND_LINKS"] = ",".join(map(absolute, links.split(",")))
    filling = pip_settings(environ)
    has_main, has_more = bool(own.keys() & _MAIN_INDEX), bool(own.keys() & _MORE_INDEXES)
    if filling.keys() & (_MAIN_INDEX | _MORE_INDEXES) and (
        _user_file(environ) or project_settings(folder) is not None
    ):
        plain = {name: value for name, value in environ.items() if not is_index_variable(name)}
        named = _indexes_in_effect({**plain, **own}, folder)
        has_main |= named[0] != _indexes_in_effect(plain, folder, "--no-config")[0]
        has_more |= len(named) > 1
    return _beneath(filling, has_main=has_main, has_more=has_more) | own


def with_main_index(settings: Mapping[str, str], url: str) -> dict[str, str]:
    """The settings of an app whose requirements.txt names its own index."""
    # To uv that line counts less than any setting.
    return _beneath(settings, has_main=True, has_more=True) | {"UV_DEFAULT_INDEX": url}


def build_settings(
    node: Mapping[str, str], node_file: Table, requirements: Requirements
) -> dict[str, str]:
    """uv's variables for a build: the app's, and the node's where those fill in."""
    given, in_file = requirements.index, _names_an_index(requirements)
    has_main = in_file or bool(given.keys() & _MAIN_INDEX)
    has_more = requirements.locked or bool(given.keys() & _MORE_INDEXES)
    settings = _beneath(node, has_main=has_main, has_more=has_more) | given
    # What the node's uv asks before the main index is probably private, so it stays before it.
    ahead = [
        f"{index['name']}={index['url']}" if "name" in index else index["url"]
        for index in node_file.get("index", ())
        if not (index.get("default") or index.get("explicit"))
    ]
    if not in_file and (ahead := [*node.get("UV_INDEX", "").split(), *ahead]):
        settings["UV_INDEX"] = " ".join(dict.fromkeys([*given.get("UV_INDEX", "").split(), *ahead]))
        if given.get(_STRATEGY) == "unsafe-best-match":
            settings[_STRATEGY] = "unsafe-first-match"
    return settings


def own_indexes(environ: Mapping[str, str]) -> list[str]:
    """All that this process's settings say of indexes, in order to tell them from others'."""
    own = pip_settings(environ) | {k: v for k, v in environ.items() if is_index_variable(k)}
    return [*map("=".join, sorted(own.items())), portable_config(user_settings(environ)) or ""]


def user_settings(environ: Mapping[str, str]) -> Table:
    """The user's own uv.toml."""
    file = _user_file(environ)
    return _checked(read_toml(file), file) if file else {}


def portable_config(*layers: Table) -> str | None:
    """One uv.toml of these settings, for another machine. A later layer counts more."""
    merged: Table = {}
    indexes: dict[object, Table] = {}
    for layer in map(_portable, reversed(layers)):
        merged = layer | merged
        for index in layer.get("index", ()):
            # uv takes a name, and the default, only once.
            indexes.setdefault(index.get("default") or index.get("name") or index["url"], index)
    return tomli_w.dumps(merged | ({"index": [*indexes.values()]} if indexes else {})) or None


def build_config(node_file: Table, requirements: Requirements) -> str | None:
    """The uv.toml for a build: the app's over the node's, with the indexes of only one."""
    if requirements.uv_config is None:
        return None
    if _names_an_index(requirements):
        node_file = {k: v for k, v in node_file.items() if not _PORTABLE.fullmatch(k)}
    return tomli_w.dumps(node_file | parse_toml(requirements.uv_config, "uv.toml"))


def _names_an_index(requirements: Requirements) -> bool:
    return "index" in (requirements.uv_config or "")


def project_settings(folder: Path) -> Table | None:
    """The uv.toml or [tool.uv] nearest to `folder`, if there is one."""
    for each in (folder, *folder.parents):
        if os.path.isfile(each / "uv.toml"):
            return _checked(read_toml(each / "uv.toml"), each / "uv.toml")
        # uv too passes over a pyproject.toml that it cannot read.
        table = {}
        with suppress(InvalidInput, OSError):
            table = table_at(read_toml(each / "pyproject.toml"), "tool", "uv")
        if table:
            return _checked(table, each / "pyproject.toml")
    return None


def _checked(settings: Table, file: Path) -> Table:
    indexes = settings.get("index", [])
    if not (isinstance(indexes, list) and all(isinstance(i, dict) and "url" in i for i in indexes)):
        raise InvalidInput(f"{file}: each index in uv's settings must be a table with a url")
    return settings


def _portable(settings: Table) -> Table:
    """uv's settings without those that hold only on this machine."""
    kept = {key: value for key, value in settings.items() if _PORTABLE.fullmatch(key)}
    return kept | ({"pip": _portable(table_at(kept, "pip"))} if "pip" in kept else {})


def _beneath(settings: Mapping[str, str], *, has_main: bool, has_more: bool) -> dict[str, str]:
    """What is left of `settings` beneath others that name a main index, or further ones."""
    hidden = {*_MORE_INDEXES, _STRATEGY} if has_main or has_more else set()
    hidden |= _MAIN_INDEX if has_main else set()
    return {name: value for name, value in settings.items() if name not in hidden}


def _user_file(environ: Mapping[str, str]) -> Path | None:
    home = Path(environ.get("HOME") or "/nonexistent")
    files = (
        environ.get("UV_CONFIG_FILE", ""),
        Path(environ.get("XDG_CONFIG_HOME") or home / ".config") / "uv" / "uv.toml",
        "/etc/uv/uv.toml",
    )
    return next((Path(file) for file in files if os.path.isfile(file)), None)


def _indexes_in_effect(environ: Mapping[str, str], folder: Path, *more: str) -> list[str]:
    """The indexes in which uv would look for any package, the main one first."""
    words = ["pip", "compile", "-", "--emit-index-url", "--emit-find-links", "--no-header", *more]
    words.append(python_request(None))
    return run_uv(words, environ, folder, "uv cannot read its settings").strip().split("\n")
