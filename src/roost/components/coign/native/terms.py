"""What a guarded process tells its guard about itself."""

from __future__ import annotations

import os
import sys
import tempfile
from typing import NamedTuple

import roost
from roost.components.coign.remote.requests import place
from roost.components.coign.remote.view import common_folders, view
from roost.model.split.paths import site_of

# Where libraries and programs find their own code, settings and caches.
_SYSTEM_FOLDERS = (
    "/bin", "/etc", "/lib", "/lib64", "/nix", "/run", "/sbin", "/snap", "/usr", "/var/cache",
    "/var/lib/sss", "/var/run", "~/.cache", "~/.nv",
)  # fmt: skip


class Terms(NamedTuple):
    site: str
    # By path: its site, or None for one that each site has for itself.
    sites: dict[str, str | None]
    # As `View` has them.
    copies: dict[str, str]
    # Folders of packages that differ from the client's. What this node has in them serves.
    package_folders: list[str]
    temporary_folder: str
    may_use_machine: bool
    python: str
    # In a profiled run: the file in which to note what native code does.
    journal: str | None
    # Whether all files are this site's, so that there is nothing to answer.
    is_profile_only: bool
    # If not, a child that the guard cannot read goes unchecked.
    checks_children: bool


def of_this_process(cwd: str, *, may_use_machine: bool, journal: str | None) -> Terms:
    packages = [each for each in sys.path if each.endswith("-packages")]
    library = os.path.dirname(os.path.dirname(roost.__file__))
    system = map(os.path.expanduser, _SYSTEM_FOLDERS)
    own = (*system, sys.prefix, sys.base_prefix, *packages, *common_folders(), library)
    # Unlike Python, a program that the script starts has descriptors of its own.
    descriptors = dict.fromkeys(("/dev/stdin", "/dev/fd", "/proc/self/fd"))
    sites = dict.fromkeys(own) | view.sites | descriptors
    # The program's own files may be in a system folder, as /usr/src/app is.
    for path in (os.path.normpath(os.path.join(cwd, each)) for each in (".", *sys.argv[1:])):
        if path.count("/") > 2 and site_of(path, sites) is None:
            sites[path] = site_of(path, view.sites)
    # Its data may be behind a symbolic link.
    sites |= {os.path.realpath(path): at for path, at in view.on_nodes.items() if at == place.name}
    return Terms(
        place.name,
        sites if view.sites or journal else dict.fromkeys(("/", *sites)),
        view.copies,
        [each for each in common_folders() if sites[each] is not None],
        tempfile.gettempdir(),
        may_use_machine,
        os.path.realpath(sys.executable),
        journal,
        bool(journal) and not view.sites,
        # A part's only children are Roost's, which repeat the output of an import's program.
        bool(view.sites) and (may_use_machine or not place.is_part),
    )
