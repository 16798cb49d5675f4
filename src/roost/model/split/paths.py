"""Which site a path lives at, and what a file costs over a link. Plans and runs share this."""

from __future__ import annotations

from collections.abc import Mapping

from roost.model.components import CLIENT
from roost.model.limits import KB

# The folder that `--storage` names.
EVERYTHING = "/"
# In place of a path: the client's standard streams.
STREAMS = ""
# A file is read over a link in whole blocks, and ahead by up to this much.
BLOCK_BYTES = 8 * KB
MAX_AHEAD_BYTES = 1024 * KB


def is_inside(path: str, folder: str) -> bool:
    """Whether the path is that folder or lies within it. Both are absolute and normalized."""
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def site_of(path: str, sites: Mapping[str, str | None]) -> str | None:
    """The site of the innermost folder in `sites` that holds a path. None stands for any site."""
    if path == STREAMS:
        return CLIENT
    while path:
        if path in sites:
            return sites[path]
        path = path.rpartition("/")[0]
    return sites.get(EVERYTHING, CLIENT)
