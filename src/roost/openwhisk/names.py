"""OpenWhisk's names, and the apps that stand for them in Roost."""

import re
from typing import NamedTuple

from roost.model.actions.code import APP_PREFIX
from roost.model.errors import Forbidden, InvalidInput

OWN_NAMESPACE = "_"
SYSTEM_NAMESPACE = "whisk.system"
MAX_NAME_CHARS = 256

_NAME = re.compile(r"\w[\w@ .&-]*", re.ASCII)
# An app's name has no dot, and stands in paths. No name of OpenWhisk's has a colon or a tilde.
_AS_APP = str.maketrans("/.", ":~")


class Name(NamedTuple):
    namespace: str
    # [PACKAGE/]NAME
    path: str

    def __str__(self) -> str:
        return f"/{self.namespace}/{self.path}"

    @property
    def package(self) -> str:
        """The package in the name, or empty text if there is none."""
        return self.path.rpartition("/")[0]

    @property
    def last(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def app(self) -> str:
        """Its app's name. A system action's is marked, as it runs in its caller's namespace."""
        shared = ":" if self.namespace == SYSTEM_NAMESPACE else ""
        return f"{APP_PREFIX}{shared}{self.path.translate(_AS_APP)}"


def check_name(name: str) -> str:
    if len(name) > MAX_NAME_CHARS or not _NAME.fullmatch(name) or name.endswith(" "):
        raise InvalidInput(
            f"{name!r:.80} is not a valid name: use up to {MAX_NAME_CHARS} letters, digits, spaces "
            "and _ @ . & -, with a letter, digit or _ first and no space last"
        )
    return name


def check_path(path: str) -> str:
    if len(parts := path.split("/")) > 2:
        raise InvalidInput(f"{path!r:.200} has too many parts: packages do not nest")
    return "/".join(map(check_name, parts))


def readable(namespace: str, own: str) -> str:
    """The namespace that is meant, if a key of `own` may read and invoke what is in it."""
    if namespace in (OWN_NAMESPACE, own):
        return own
    if namespace != SYSTEM_NAMESPACE:
        raise Forbidden(f"this key is for the namespace {own}, and not for {namespace!r:.80}")
    return namespace


def writable(namespace: str, own: str) -> str:
    if readable(namespace, own) != own:
        raise Forbidden(f"{SYSTEM_NAMESPACE} cannot be changed")
    return own


def parse_name(text: str, own: str) -> Name:
    """Parse /NAMESPACE/[PACKAGE/]NAME, where clients may leave out the slash or the namespace."""
    first, _, rest = text.removeprefix("/").partition("/")
    known = first in (OWN_NAMESPACE, SYSTEM_NAMESPACE, own)
    if rest and (text.startswith("/") or known or "/" in rest):
        return Name(readable(first, own), check_path(rest))
    return Name(own, check_path(text))
