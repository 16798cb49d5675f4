"""Where Roost keeps its state, and how a client finds the server."""

import os
from typing import NamedTuple

from roost.model.errors import InvalidInput, Unavailable

SERVER_FILE = "server.json"
SERVER_FILE_FORMAT = 1
# Of the tokens that `roost token` and `roost namespace` make.
TOKEN_PREFIX = "roost_"
MAX_CA_BYTES = 32 * 1024


class Address(NamedTuple):
    # Those of a cluster's controllers are separated by commas.
    url: str
    token: str
    # The server lives only as long as the commands that started or joined it.
    embedded: bool = False
    # The certificates that vouch for the server, in PEM, if the system's own do not.
    ca: str | None = None
    # In a cluster's worker: the cluster's own certificate. With it, http:// URLs get TLS too.
    certificate: str | None = None


def home_path() -> str:
    chosen = os.environ.get("ROOST_HOME")
    if not chosen:
        chosen = os.path.join(os.environ.get("XDG_DATA_HOME") or "~/.local/share", "roost")
    return os.path.abspath(os.path.expanduser(chosen))


def check_format(path: str, document: object, known_format: int) -> None:
    found = document.get("format") if isinstance(document, dict) else None
    if isinstance(found, int) and found > known_format:
        raise InvalidInput(f"{path} is from a later release; upgrade Roost")


def local_address(home: str) -> Address | None:
    """The address that this home's server announced. A killed server leaves its announcement."""
    import json

    try:
        with open(path := os.path.join(home, SERVER_FILE), "rb") as file:
            announced = json.load(file)
    except (OSError, ValueError):
        return None
    check_format(path, announced, SERVER_FILE_FORMAT)
    try:
        url, token = str(announced["url"]), str(announced["token"])
        return Address(url, token, announced["embedded"], announced.get("ca"))
    except (KeyError, TypeError):
        return None


def read_certificates(path: str) -> str:
    """Read the certificates in a PEM file, without the private key that it may also hold."""
    import re

    if os.path.exists(path) and not os.path.isfile(path):
        raise InvalidInput(f"{path} must be a plain file of certificates")
    try:
        with open(path, "rb") as file:
            text = file.read(32 * MAX_CA_BYTES).replace(b"\0", b"").decode("ascii", "ignore")
    except OSError as error:
        raise InvalidInput(f"cannot read the certificates in {path}: {error.strerror}") from None
    found = re.findall(r"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----", text)
    if not found:
        raise InvalidInput(f"{path} holds no certificate in PEM")
    return "".join(f"{each}\n" for each in found).replace("\r\n", "\n").replace("\r", "\n")


def _given_ca() -> str | None:
    path = os.environ.get("ROOST_CA_FILE", "").strip()
    return read_certificates(path) if path else None


def find_address() -> Address:
    home = home_path()
    url = os.environ.get("ROOST_URL", "").strip().rstrip("/")
    token = os.environ.get("ROOST_TOKEN", "").strip()
    try:
        local = local_address(home)
    except InvalidInput:
        if not url:
            raise
        local = None
    if url:
        # The home's token is for the home's server alone.
        if local and local.url == url:
            return Address(url, token or local.token, ca=_given_ca() or local.ca)
        return Address(url, token, ca=_given_ca())
    if local is None:
        raise Unavailable(
            f"no server is running on {home}; start one with `roost serve`, "
            "or set ROOST_URL and ROOST_TOKEN"
        )
    # An embedded server knows the tokens in its store, but not one that `roost serve` was given.
    if token and (token.startswith(TOKEN_PREFIX) or not local.embedded):
        return local._replace(token=token)
    return local
