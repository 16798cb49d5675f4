"""The listening socket, its certificate and its URLs."""

import errno
import os
import re
import socket
import ssl
from contextlib import suppress
from urllib.parse import urlsplit

from roost.model.errors import InvalidInput
from roost.sdk.connection.home import MAX_CA_BYTES, read_certificates
from roost.server.settings import DEFAULT_PORT, Settings
from roost.wire.sockets import url_host

BACKLOG = 4096

# The path is that under which a proxy serves it.
_URL = re.compile(r"https?://[^\s,/@]+(/[A-Za-z0-9._~%-]+)*")


class Listener:
    def __init__(self, settings: Settings) -> None:
        self.tls = _server_tls(settings)
        vouching = settings.tls_ca or settings.tls_cert
        # What nodes and this home's clients are told to trust.
        self.ca = read_certificates(vouching) if vouching else None
        if self.ca is not None and len(self.ca) > MAX_CA_BYTES:
            raise InvalidInput(f"{vouching} has over {MAX_CA_BYTES:,} bytes of certificates")
        self._advertise = settings.advertise and settings.advertise.strip().rstrip("/")
        if self._advertise and not _URL.fullmatch(self._advertise):
            raise InvalidInput(f"--advertise is like http://host:port, not {self._advertise!r:.80}")
        if settings.bus is not None and self._advertise:
            _check_encrypted(self._advertise, has_tls=self.tls is not None)
        self.socket = _bind(settings.host, settings.port)
        self._address, self._port = self.socket.getsockname()[:2]
        loopback = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self._address, self._address)
        # By which this machine reaches it. A certificate is for the name that others use.
        self.url = (self.tls and self._advertise) or self._url_at(loopback)

    def advertised_url(self, towards: str) -> str:
        """The URL by which machines in the direction of that URL's host reach this server."""
        if self._advertise or self._address not in ("0.0.0.0", "::"):
            return self._advertise or self.url
        return self._url_at(own_address(towards, self.socket.family) or socket.gethostname())

    def _url_at(self, host: str) -> str:
        return f"http{'s' if self.tls else ''}://{url_host(host)}:{self._port}"


def own_address(towards: str, family: socket.AddressFamily) -> str | None:
    """The address from which this machine would reach a URL's host."""
    with suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as probe:
        # This sends nothing. It only has the kernel choose a route.
        probe.connect((urlsplit(towards).hostname, 9))
        return str(probe.getsockname()[0])
    return None


def _check_encrypted(advertised: str, *, has_tls: bool) -> None:
    """Refuse a URL that can only be a proxy's, if that would be sent plain text."""
    parts = urlsplit(advertised)
    if parts.scheme == "http" and (parts.path or has_tls):
        raise InvalidInput(
            f"nodes send nothing in plain text, so they cannot use the proxy at {advertised}; "
            "give --advertise its https:// URL, or an address of this server itself"
        )


def _server_tls(settings: Settings) -> ssl.SSLContext | None:
    if settings.tls_cert is None:
        return None
    for flag, path in (("--tls-cert", settings.tls_cert), ("--tls-key", settings.tls_key)):
        if path and os.path.exists(path) and not os.path.isfile(path):
            raise InvalidInput(f"{flag} must be a plain file")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        tls.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
    except OSError as error:
        cause = (
            "they are no matching pair in PEM"
            if isinstance(error, ssl.SSLError)
            else error.strerror
        )
        raise InvalidInput(f"cannot use --tls-cert and --tls-key: {cause}") from None
    return tls


def _bind(host: str, port: int | None) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    wanted = DEFAULT_PORT if port is None else port
    try:
        return socket.create_server((host, wanted), family=family, backlog=BACKLOG)
    except (OSError, TypeError) as error:
        taken = getattr(error, "errno", None) == errno.EADDRINUSE
        if taken and port is None:
            return _bind(host, 0)
        cause = "it is in use; choose another with --port" if taken else error
        raise InvalidInput(f"cannot listen on {host!r:.80} port {wanted}: {cause}") from None
