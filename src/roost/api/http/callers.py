"""Who is asking, and what they may reach."""

import hmac
from typing import Literal, NamedTuple
from urllib.parse import unquote

from starlette.requests import Request

from roost.api.http.handling import raw_headers
from roost.api.http.tenancy import charge_to
from roost.controller.facade import Facade
from roost.model.calls import DEFAULT_NAMESPACE, PUT_FUNCTION, format_id
from roost.model.errors import Forbidden, InvalidInput, NotFound, Unauthorized
from roost.records.calls import Record
from roost.scheduler.calls.submission import Submission

NAMESPACE_HEADER = b"roost-namespace"


class Caller(NamedTuple):
    namespace: str
    # The server's own token; one for all of a namespace; one that can only invoke; a worker's.
    role: Literal["admin", "full", "invoke", "worker"]
    # The only app that it can reach, if there is one.
    app: str | None = None
    # The id of a token that can only invoke.
    token: str | None = None
    # For a worker: the further apps in its function's `calls`.
    calls: tuple[str, ...] = ()

    def reaches(self, app: str) -> bool:
        return self.app in (None, app) or app in self.calls

    def check_function(self, function: str) -> None:
        if self.app is None or self.reaches(app := function.partition(".")[0]):
            return
        limit = f"can reach only the functions and calls of the app {self.app}"
        if self.role != "worker":
            raise Forbidden(f"this token {limit}")
        raise Forbidden(
            f"a function of {self.app} {limit}, and of those in its option `calls`; "
            f'give it calls=["{app:.64}"]'
        )

    def check_options(self, what: Submission) -> None:
        """A token that can only invoke may tighten a function's limits, and not loosen them."""
        if (action := what.version.code.action) is not None:
            raise InvalidInput(f"{action.name} is an OpenWhisk action; invoke it through /api/v1")
        if what.version.ephemeral and self.app not in (None, what.version.app):
            raise Forbidden(f"another app can call only the deployed code of {what.version.app}")
        if self.role == "invoke" and what.slo is not None:
            raise Forbidden("this token cannot set an SLO, which would put its calls before others")
        for name in ("memory_mb", "timeout_s", "retries") if self.role == "invoke" else ():
            asked, own = getattr(what, name), getattr(what.function, name)
            if asked is not None and own is not None and asked > own:
                raise Forbidden(f"this token cannot raise {name} above the function's {own:g}")

    @property
    def sees_code(self) -> bool:
        """Whether it is shown tracebacks, which quote the app's source."""
        return self.role != "invoke"

    def check_call(self, record: Record) -> None:
        if record.namespace != self.namespace:
            raise NotFound(f"no call {format_id(record.id)} in the namespace {self.namespace}")
        if record.function != PUT_FUNCTION:
            self.check_function(record.function)
        if self.role == "invoke" and record.caller != self.token:
            raise Forbidden("this token can read only the calls that it made")


_ADMIN = Caller(DEFAULT_NAMESPACE, "admin")


def bearer(request: Request) -> str:
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    return given.strip() if scheme.lower() == "bearer" else ""


class Routes:
    """A group of routes over one controller."""

    def __init__(self, controller: Facade, token: str) -> None:
        self.controller = controller
        self._token = token.encode()

    def caller(self, request: Request) -> Caller:
        caller = self.identify(raw_headers(request))
        charge_to(request, caller.namespace, caller.role == "worker")
        return caller

    def identify(self, headers: dict[bytes, bytes]) -> Caller:
        value, namespace = headers.get(b"authorization", b""), headers.get(NAMESPACE_HEADER)
        given = value[7:].strip() if value[:7].lower() == b"bearer " else b""
        caller = _ADMIN if hmac.compare_digest(given, self._token) else self._holder_of(given)
        if namespace and (wanted := unquote(namespace)) != caller.namespace:
            if caller.role != "admin":
                raise Forbidden(f"this token is for the namespace {caller.namespace} alone")
            if wanted not in self.controller.access.namespaces:
                raise NotFound(f"no namespace {wanted!r:.80}; `roost namespace list` shows them")
            caller = caller._replace(namespace=wanted)
        return caller

    def owner_or_worker(self, request: Request) -> Caller:
        caller = self.caller(request)
        if caller.role == "invoke":
            raise Forbidden("this token can only invoke functions")
        return caller

    def owner(self, request: Request) -> Caller:
        caller = self.owner_or_worker(request)
        if caller.role == "worker":
            raise Forbidden("a worker's credential can only make and read its own app's calls")
        return caller

    def admin(self, request: Request) -> Caller:
        caller = self.owner(request)
        if caller.role != "admin":
            raise Forbidden("this concerns all namespaces, so it needs the server's own token")
        return caller

    def _holder_of(self, given: bytes) -> Caller:
        if not given:
            raise Unauthorized("a token is needed: set ROOST_TOKEN, or send Authorization: Bearer")
        if (token := self.controller.access.find(given)) is not None:
            token_id = token.name if token.scope == "invoke" else None
            return Caller(token.namespace, token.scope, token.app, token_id)
        catalog, text = self.controller.catalog, given.decode(errors="replace")
        if (version := catalog.version_of(text)) is None:
            raise Unauthorized("the token is not this server's, or has been revoked")
        calls = catalog.called_apps(version, text)
        return Caller(version.namespace, "worker", version.app, calls=calls)
