"""OpenWhisk's keys: a token's id and its secret, by HTTP Basic."""

import binascii
import hmac
from base64 import b64decode

from starlette.requests import Request

from roost.controller.facade import Facade
from roost.model.calls import DEFAULT_NAMESPACE
from roost.model.errors import Forbidden, Unauthorized
from roost.sdk.connection.home import TOKEN_PREFIX


class Keys:
    def __init__(self, controller: Facade, token: str) -> None:
        self._controller = controller
        self._token = token.encode()

    def namespace(self, request: Request) -> str:
        """The one that the request's key opens."""
        user, secret = _credentials(request)
        if user is None or not secret:
            raise Unauthorized(
                "a key is needed, by HTTP Basic; `roost namespace create` prints one"
            )
        if hmac.compare_digest(secret, self._token):
            return DEFAULT_NAMESPACE
        access, catalog = self._controller.access, self._controller.catalog
        token = access.find(TOKEN_PREFIX.encode() + secret.removeprefix(TOKEN_PREFIX.encode()))
        if token is not None and token.name == user:
            if token.scope != "full":
                raise Forbidden("this API needs a token made with --scope full")
            return token.namespace
        version = catalog.version_of(secret.decode(errors="replace"))
        action = version and version.code.action
        given = version and action and action.provides_key and version.id == user
        # An action's key ends with it.
        if (
            version
            and given
            and (catalog.is_current(version) or self._controller.runs.calls_of(user, detached=True))
        ):
            return version.namespace
        raise Unauthorized("the key is not this server's, or has been revoked")

    def is_own(self, request: Request) -> bool:
        """Whether its Authorization header holds any secret of this server's."""
        secret = _credentials(request)[1]
        controller = self._controller
        return bool(secret) and bool(
            hmac.compare_digest(secret, self._token)
            or controller.access.find(secret)
            or controller.access.find(TOKEN_PREFIX.encode() + secret)
            or controller.catalog.version_of(secret.decode(errors="replace"))
        )


def _credentials(request: Request) -> tuple[str | None, bytes]:
    """No user unless it is Basic."""
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "basic":
        return None, given.strip().encode("latin-1")
    try:
        user, _, secret = b64decode(given).partition(b":")
    except (binascii.Error, ValueError):
        return None, b""
    # `echo KEY | base64` adds a line end.
    return user.decode(errors="replace").strip(), secret.strip()
