"""Whose certificates a client or a node trusts."""

from functools import cache
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from roost.model.errors import InvalidInput

if TYPE_CHECKING:
    import ssl


@cache
def trusting(ca: str | None) -> "ssl.SSLContext":
    """A TLS context that trusts the system's authorities, and these certificates too."""
    import ssl

    tls = ssl.create_default_context()
    if ca is not None:
        # A server's own certificate may stand for it, whoever signed that.
        tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        try:
            tls.load_verify_locations(cadata=ca)
        except (ssl.SSLError, TypeError, ValueError):
            raise InvalidInput("the CA file holds no certificate in PEM") from None
    return tls


@cache
def trusting_only(certificate: str) -> "ssl.SSLContext":
    """A TLS context that trusts a cluster's own certificate, at whatever host, and no other."""
    import ssl

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname = False
    try:
        tls.load_verify_locations(cadata=certificate)
    except (ssl.SSLError, TypeError, ValueError):
        raise InvalidInput("the cluster's certificate is damaged; join with a new ticket") from None
    return tls


def tls_for(url: str, ca: str | None, certificate: str | None) -> "ssl.SSLContext | None":
    """How to reach a server. None is plain text, and never comes with a cluster's certificate."""
    if urlsplit(url).scheme == "https":
        return trusting(ca)
    return None if certificate is None else trusting_only(certificate)
