"""The secret in an Authorization header, and whether it is one of this server's."""

import binascii
import hmac
from base64 import b64decode

from roost.controller.facade import Facade
from roost.sdk.connection.home import TOKEN_PREFIX


def read_authorization(value: str) -> tuple[str | None, bytes]:
    """The user and the secret. There is no user unless it is Basic."""
    scheme, _, given = value.partition(" ")
    if scheme.lower() != "basic":
        return None, given.strip().encode("latin-1")
    try:
        user, _, secret = b64decode(given).partition(b":")
    except (binascii.Error, ValueError):
        return None, b""
    # `echo KEY | base64` adds a line end.
    return user.decode(errors="replace").strip(), secret.strip()


def is_own_secret(controller: Facade, token: bytes, authorization: str) -> bool:
    """Whether the header holds the server's token, a namespace's, or a worker's credential."""
    secret = read_authorization(authorization)[1] or authorization.strip().encode("latin-1")
    return bool(secret) and bool(
        hmac.compare_digest(secret, token)
        or controller.access.find(secret)
        or controller.access.find(TOKEN_PREFIX.encode() + secret)
        or controller.catalog.version_of(secret.decode(errors="replace"))
    )
