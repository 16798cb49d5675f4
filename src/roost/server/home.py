"""A server's hold on its home folder: the lock, the token, and the announcement of its address."""

import json
import os
import secrets
import socket
from pathlib import Path

from roost.host.files import write_private
from roost.host.locks import try_lock
from roost.model.errors import InvalidInput
from roost.sdk.connection.home import SERVER_FILE, SERVER_FILE_FORMAT, local_address
from roost.server.settings import check_token

SERVER_LOCK = "server.lock"
# The commands that use an embedded server share this lock, and the server ends when it can get it.
CLIENTS_LOCK = "clients.lock"
# How an embedded server says that another was quicker.
HOME_IN_USE_STATUS = 3


class HomeInUse(InvalidInput):
    """Another server holds the home."""


def make_home(home: Path) -> None:
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise _unusable(home, error) from None


def open_lock(home: Path, name: str) -> int:
    make_home(home)
    try:
        return os.open(home / name, os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise _unusable(home, error) from None


def _unusable(home: Path, error: OSError) -> InvalidInput:
    cause = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
    return InvalidInput(f"cannot use {home} as ROOST_HOME: {cause}")


class Home:
    """A server's lock on its home folder. The kernel releases it however the process ends."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = open_lock(path, SERVER_LOCK)
        if not try_lock(self._lock):
            pid = os.pread(self._lock, 32, 0).decode(errors="replace").strip()
            address = local_address(str(path))
            where = f" at {address.url}" if address else ""
            raise HomeInUse(
                f"a server (pid {pid or 'unknown'}{where}) is already running on {path}; "
                "stop it, or set another ROOST_HOME"
            )
        os.ftruncate(self._lock, 0)
        os.write(self._lock, f"{os.getpid()}\n".encode())
        self.withdraw()

    def token(self) -> str:
        """Read the server's token, or make it. It is kept so that clients outlast a restart."""
        file = self.path / "token"
        token = file.read_text("utf-8-sig", errors="replace").strip() if file.exists() else ""
        if not token:
            token = secrets.token_urlsafe(32)
            self.share_token(token)
        return check_token(token)

    def share_token(self, token: str) -> str:
        """Save and return a token, such as the one that all of a cluster's controllers share."""
        write_private(self.path / "token", f"{token}\n".encode())
        return token

    def id(self) -> str:
        """An id that stays the same when this server restarts, and differs from any other's."""
        folder = self.path.stat()
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot}-{socket.gethostname()}-{folder.st_dev}-{folder.st_ino}"

    def announce(self, url: str, token: str, *, ca: str | None, embedded: bool) -> None:
        announcement = {
            "format": SERVER_FILE_FORMAT,
            "url": url,
            "token": token,
            "ca": ca,
            "pid": os.getpid(),
            "embedded": embedded,
        }
        write_private(self.path / SERVER_FILE, json.dumps(announcement).encode() + b"\n")

    def withdraw(self) -> None:
        (self.path / SERVER_FILE).unlink(missing_ok=True)
