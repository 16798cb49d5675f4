"""Web actions: /api/v1/web/NAMESPACE/PACKAGE/ACTION[.EXTENSION][/PATH]."""

import hmac
from typing import Any
from urllib.parse import unquote

from starlette.requests import Request
from starlette.responses import Response

from roost.api.http.handling import decode_json, encode_json, read_body
from roost.api.http.tenancy import charge_to
from roost.controller.facade import Facade
from roost.model.actions.code import activation_id
from roost.model.errors import Forbidden, NotFound, RoostError, Unauthorized
from roost.openwhisk.activations.invocations import MAX_PAYLOAD_BYTES, Origin
from roost.openwhisk.entities.packages import NO_PACKAGE
from roost.openwhisk.entities.registry import Target
from roost.openwhisk.errors import Unsupported
from roost.openwhisk.names import SYSTEM_NAMESPACE, Name
from roost.openwhisk.routes.activations import ID_HEADER, MAX_WAIT_MS, Activations, accepted
from roost.openwhisk.routes.keys import Keys
from roost.openwhisk.routes.records import APPLICATION, INTERNAL, SUCCESS, status_code
from roost.openwhisk.routes.replies import NotAllowed, allow_any_origin, error_reply, refused
from roost.openwhisk.routes.web_arguments import header_arguments, web_arguments
from roost.openwhisk.routes.web_replies import RENDERERS
from roost.openwhisk.whisk import Whisk
from roost.records.calls import StoredCall

# Without `allow-same-origin` a page has an origin of its own, and so cannot read the dashboard's
# storage, where its login is, or that of another namespace's pages.
SANDBOX = (
    "sandbox allow-scripts allow-forms allow-popups allow-modals allow-downloads "
    "allow-top-navigation-by-user-activation"
)
NO_GATEWAY = "Roost has no API gateway; call the web action's own URL, or put a proxy in front"

_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
# A body at the limit grows as base64, and comes with headers.
_MAX_ARGUMENT_BYTES = 2 * MAX_PAYLOAD_BYTES


class Web:
    def __init__(
        self, controller: Facade, whisk: Whisk, keys: Keys, activations: Activations
    ) -> None:
        self._whisk = whisk
        self._metrics = controller.metrics
        self._keys = keys
        self._activations = activations

    async def serve(self, request: Request, parts: list[str], transaction: str) -> Response:
        """Answer a web action's request. `parts` is the path after /web, still with its escapes."""
        named = [unquote(each) for each in parts[:3]]
        charge_to(request, self._exported(named)[0].action.namespace)
        if request.method not in _METHODS:
            raise NotAllowed(request.method, _METHODS)
        body = await read_body(request, MAX_PAYLOAD_BYTES)
        # A body can take as long as its sender likes, and the action be withdrawn meanwhile.
        target, extension = self._exported(named)
        custom = _is_set(target, "web-custom-options")
        if request.method == "OPTIONS" and not custom:
            response = Response()
        else:
            path = "".join(f"/{each}" for each in parts[3:])
            try:
                call = await self._call(request, body, target, path, transaction)
                response = await self._reply(call, extension, transaction)
            except RoostError as error:
                response = refused(error, transaction)
                self._metrics.refusals[response.status_code] += 1
        if not custom:
            allow_any_origin(request, response)
        response.headers.append("content-security-policy", SANDBOX)
        return response

    def _exported(self, parts: list[str]) -> tuple[Target, str]:
        if parts[:2] == [SYSTEM_NAMESPACE, "apimgmt"]:
            raise Unsupported(NO_GATEWAY)
        # It is the same whatever is missing, since anyone may ask.
        missing = NotFound("the web action does not exist, or lacks the annotation web-export")
        if len(parts) < 3 or any("/" in each for each in parts):
            raise missing
        namespace, package, name = parts
        stem, _, extension = name.rpartition(".")
        name, extension = (stem, extension) if stem and extension in RENDERERS else (name, "http")
        try:
            path = name if package == NO_PACKAGE else f"{package}/{name}"
            target = self._whisk.registry.resolve(Name(namespace, path))
        except NotFound:
            raise missing from None
        if not _is_set(target, "web-export"):
            raise missing
        return target, extension

    async def _call(
        self, request: Request, body: bytes, target: Target, path: str, transaction: str
    ) -> StoredCall:
        user, headers = self._user(request, target), header_arguments(request, body)
        if self._keys.is_own(request):
            del headers["authorization"]
        arguments = web_arguments(request, body, raw=_is_set(target, "raw-http"))
        arguments |= {"__ow_method": request.method.lower(), "__ow_headers": headers}
        arguments |= {"__ow_path": path} | ({"__ow_user": user} if user else {})
        # Its headers can hold a stranger's cookies and passwords.
        origin = Origin(target.action.namespace, transaction, secret=True)
        prepared = await self._whisk.invocations.prepare(
            target, arguments, origin, _MAX_ARGUMENT_BYTES
        )
        return await self._activations.run(prepared, MAX_WAIT_MS)

    def _user(self, request: Request, target: Target) -> str | None:
        needed = target.action.annotation("require-whisk-auth")
        if needed is True:
            if (user := self._keys.namespace(request)) != target.action.namespace:
                raise Forbidden("this web action takes only the keys of its own namespace")
            return user
        if needed is not None and needed is not False:
            secret = needed.encode() if isinstance(needed, str) else encode_json(needed)
            given = request.headers.get("x-require-whisk-auth", "").encode("latin-1")
            if not given or not hmac.compare_digest(given, secret):
                raise Unauthorized("this web action needs its secret, as X-Require-Whisk-Auth")
        try:
            return self._keys.namespace(request) if "authorization" in request.headers else None
        except Unauthorized:
            return None

    async def _reply(self, call: StoredCall, extension: str, transaction: str) -> Response:
        record = call.record
        if not record.is_final:
            return accepted(record)
        code, value = status_code(record), await self._activations.value(call)
        try:
            if value and code in (SUCCESS, APPLICATION):
                result: Any = decode_json(value, object, "the action's result")
                response = RENDERERS[extension](result if code == SUCCESS else result["error"])
            else:
                # Strangers are not told why.
                message = "the action failed; its activation says why"
                response = error_reply(500 if code == INTERNAL else 400, message, transaction)
        except RoostError as error:
            response = refused(error, transaction)
        response.headers[ID_HEADER] = activation_id(record.id)
        return response


def _is_set(target: Target, annotation: str) -> bool:
    return target.action.annotation(annotation) in (True, "true")
