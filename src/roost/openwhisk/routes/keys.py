"""OpenWhisk's keys: a token's id and its secret, by HTTP Basic."""

import hmac

from starlette.requests import Request

from roost.api.http.credentials import is_own_secret, read_authorization
from roost.controller.facade import Facade
from roost.model.calls import DEFAULT_NAMESPACE
from roost.model.errors import Forbidden, Unauthorized
from roost.sdk.connection.home import TOKEN_PREFIX


class Keys:
    def __init__(self, controller: Facade, token: str) -> None:
        self._controller = controller
        self._token = token.encode()

    def namespace(self, request: Request) -> str:
        """The namespace that the request's key opens. Raises Unauthorized."""
        user, secret = read_authorization(request.headers.get("authorization", ""))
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
        """Whether a request's Authorization header holds any secret of this server's."""
        authorization = request.headers.get("authorization", "")
        return is_own_secret(self._controller, self._token, authorization)
