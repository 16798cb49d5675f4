"""What each public route does, takes and gives."""

from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple, TypedDict, cast

from msgspec import Meta

from roost.api.dashboard.findings import Finding
from roost.api.http.handling import MAX_WAIT_S
from roost.api.routes.access import NamespaceChange, NamespaceRequest, SecretValue, TokenRequest
from roost.api.routes.calls import MAX_LISTED
from roost.api.routes.jobs import MAX_LISTED_FIRINGS, MAX_LISTED_JOBS
from roost.api.routes.nodes import TicketRequest
from roost.api.schemas import access, apps, calls, nodes
from roost.api.schemas.explanations import Explanation
from roost.api.schemas.fields import FunctionName, Id, doc, object_of, stated
from roost.model.calls import Status
from roost.model.settings.options import MAX_KEY_CHARS, MAX_NAME_CHARS, RANGES
from roost.wire.sdk_protocol import PICKLE_MEDIA_TYPE

JSON, BINARY, EVENTS = "application/json", "application/octet-stream", "text/event-stream"


class Reply(NamedTuple):
    description: str
    # The type of its JSON, or else by media type a type or None.
    content: object
    headers: Mapping[str, object] = {}


class Operation(NamedTuple):
    id: str
    summary: str
    # By status. A type alone stands for a reply of that JSON with the status 200.
    replies: object
    query: Mapping[str, object] = {}
    headers: Mapping[str, object] = {}
    # As a reply's content.
    body: object = None
    # Its statuses of refusal, beyond those that follow from its token, parameters and body.
    refusals: tuple[int, ...] = ()


def _listing(key: str, item: Any) -> object:
    return cast(Any, TypedDict)(key.title(), {key: list[item]})


def _count(most: int, default: int, description: str) -> object:
    return Annotated[int, Meta(ge=1, le=most, description=description), stated(default=default)]


def _wait(description: str) -> object:
    return Annotated[Annotated[float, Meta(ge=0, le=MAX_WAIT_S)] | bool, doc(description)]


def _option(name: str, description: str) -> object:
    is_whole, least, most = RANGES[name]
    return Annotated[int if is_whole else float, Meta(ge=least, le=most, description=description)]


# OpenWhisk's API gives an id after sixteen zeros.
_GivenId = Annotated[str, Meta(pattern="^(0{16})?[0-7][0-9a-fA-F]{15}$")]
_Function = Annotated[str, doc("Only this APP or APP.FUNCTION.")]
_Variable = Annotated[str, Meta(pattern="^[A-Za-z_][A-Za-z0-9_]*$", max_length=MAX_NAME_CHARS)]
_Object = dict[str, Any]
_Keywords = Annotated[_Object, doc("Keyword arguments. An empty body means none.")]

# By the part of the path that comes before them. Any other is text.
PATH_PARAMETERS = {"functions": FunctionName, "calls": _GivenId, "secrets": _Variable}

_CALL_HEADERS = {
    "Roost-Timeout-S": _option("timeout_s", "How long one attempt may run."),
    "Roost-Memory-Mb": _option("memory_mb", "The limit on the worker's private memory."),
    "Roost-Retries": _option("retries", "How often to try again after a failure."),
    "Roost-Retry-Backoff-S": _option(
        "retry_backoff_s", "The wait before the first retry. It doubles each time."
    ),
    "Roost-Slo": Annotated[
        str, Meta(max_length=100), doc("A target for the call's latency, such as p99<250ms.")
    ],
    "Idempotency-Key": Annotated[
        str,
        Meta(pattern="^[ -~]*$", min_length=1, max_length=MAX_KEY_CHARS),
        doc(
            "A request with the same key, function, route and body gives the same call, for as "
            "long as its record is kept."
        ),
    ],
}
_DELAY = _option(
    "delay_s",
    "The call is stored now, and begins after so many seconds. The reply then does not wait, "
    "unless `wait` says so.",
)
_CALL_ID = {"Roost-Call-Id": Id}
_LOG_QUERY = {
    "after": Annotated[
        _GivenId,
        doc("The cursor of the page before. By default one call's start, or all calls' latest."),
    ],
    "limit": _count(MAX_LISTED, 1000, "The most writes to return."),
    "wait": _wait("Seconds to wait for output if there is none yet, or true for an hour."),
}
_WAIT_FOR_END = "Seconds to wait for its end, or true for as long as that takes. By default {}."

OPERATIONS = {
    "POST /v1/functions/{name}/calls": Operation(
        "createCall",
        "Call a function and get its record",
        {
            200: Reply(
                "The final record, whatever its status, unless the arguments did not fit.",
                calls.Record,
            ),
            202: Reply(
                "The record so far. The call is stored and will run.",
                calls.Record,
                {"Location": Annotated[str, doc("The record's URL, relative to the request's.")]},
            ),
            422: Reply(
                "The final record of a call whose arguments do not fit the function's signature.",
                calls.Record,
            ),
        },
        query={"wait": _wait(f"{_WAIT_FOR_END.format('true')} 0 or false always gives 202.")},
        headers=_CALL_HEADERS | {"Roost-Delay-S": _DELAY},
        body={JSON: _Keywords},
        refusals=(412, 429, 503, 507),
    ),
    "POST /v1/functions/{name}/invoke": Operation(
        "invoke",
        "Call a function and get its bare result",
        {
            200: Reply(
                "The result: bytes as they are, anything else as JSON. A generator's items are "
                "server-sent events, and one named end or error comes last.",
                {JSON: Any, BINARY: None, EVENTS: None},
                _CALL_ID,
            ),
            422: Reply(
                "The arguments do not fit the function's signature.", calls.FailedCall, _CALL_ID
            ),
            500: Reply(
                "The function raised, ran out of memory or returned what cannot be sent.",
                calls.FailedCall,
                _CALL_ID,
            ),
            502: Reply("Its worker crashed or its node was lost.", calls.FailedCall, _CALL_ID),
            503: Reply(
                "The call did not finish, or the server could not accept it.",
                (calls.StoppedCall, calls.Error),
            ),
            504: Reply("It ran out of time.", calls.FailedCall, _CALL_ID),
        },
        headers=_CALL_HEADERS,
        body={JSON: _Keywords, "*/*": Annotated[Any, doc("Bytes, the function's one argument.")]},
        refusals=(412, 429, 507),
    ),
    "GET /v1/calls": Operation(
        "listCalls",
        "List calls, newest first",
        _listing("calls", calls.Record),
        query={
            "function": _Function,
            "status": Annotated[Status, doc("Only calls in this state.")],
            "job": Annotated[str, doc("Only the calls of this map.")],
            "parent": Annotated[_GivenId, doc("Only the calls that this call made.")],
            "before": Annotated[_GivenId, doc("Only older calls: the last id of the page before.")],
            "limit": _count(MAX_LISTED, 50, "The most records to return."),
        },
    ),
    "GET /v1/calls/{id}": Operation(
        "getCall", "Get a call's record", calls.Record, {"wait": _wait(_WAIT_FOR_END.format(0))}
    ),
    "GET /v1/calls/{id}/result": Operation(
        "getResult",
        "Get a succeeded call's result",
        {
            200: Reply(
                "The result, encoded as its caller asked: a pickle for a call through the SDK.",
                {JSON: Any, BINARY: None, PICKLE_MEDIA_TYPE: None},
            )
        },
    ),
    "POST /v1/calls/{id}/cancel": Operation(
        "cancelCall",
        "Cancel a call and the calls that it made",
        calls.Record,
        query={"wait": _wait(_WAIT_FOR_END.format(5))},
    ),
    "GET /v1/calls/{id}/explain": Operation(
        "explainCall", "Say where a call's time went, and why it ran where it did", Explanation
    ),
    "GET /v1/calls/{id}/logs": Operation(
        "getCallLogs", "Read what a call printed", calls.Logs, _LOG_QUERY
    ),
    "GET /v1/logs": Operation(
        "getLogs",
        "Read what calls printed",
        calls.Logs,
        {"function": _Function, "version": Annotated[str, doc("Only this version's.")]}
        | _LOG_QUERY,
    ),
    "GET /v1/functions": Operation(
        "listFunctions", "List functions with their profiles", _listing("functions", apps.Function)
    ),
    "GET /v1/functions/{name}": Operation("getFunction", "Get a deployed function", apps.Function),
    "GET /v1/jobs": Operation(
        "listJobs",
        "List jobs, newest first",
        _listing("jobs", apps.Job),
        query={"limit": _count(MAX_LISTED_JOBS, 20, "The most jobs to return.")},
    ),
    "GET /v1/jobs/{id}": Operation(
        "getJob", "Get a job's counts", apps.Job, {"wait": _wait(_WAIT_FOR_END.format(0))}
    ),
    "DELETE /v1/jobs/{id}": Operation(
        "deleteJob",
        "Delete a job that is not running, with its retries, calls and results",
        _listing("deleted", str),
        refusals=(400, 503),
    ),
    "POST /v1/jobs/{id}/cancel": Operation(
        "cancelJob", "Cancel a job's calls and the calls that they made", apps.Job
    ),
    "POST /v1/jobs/{id}/retry": Operation(
        "retryJob",
        "Run a job's failed and cancelled calls again",
        {202: Reply("A new job, of the calls that have still not succeeded.", apps.Job)},
        query={
            "same_version": Annotated[
                bool, stated(default=False), doc("Run the job's own version, not the current one.")
            ]
        },
        refusals=(503,),
    ),
    "GET /v1/status": Operation(
        "getStatus",
        "Say what is failing, late or held up, why, and the remedy",
        _listing(
            "findings",
            object_of(
                Finding,
                "Finding",
                kind="down, failure, slo, queue, delay or crowding.",
                cause="In one word, such as max_workers. More may be added.",
                text="It follows the subject. Its wording may change.",
                call="One that shows it.",
            ),
        ),
    ),
    "GET /v1/schedules": Operation(
        "listSchedules",
        "List schedules with their next firings",
        _listing("schedules", apps.Schedule),
        query={"next": _count(MAX_LISTED_FIRINGS, 3, "How many firings to give for each.")},
    ),
    "GET /v1/apps": Operation(
        "listApps", "List deployed apps with their versions", _listing("apps", apps.App)
    ),
    "DELETE /v1/apps/{app}": Operation(
        "undeploy",
        "Remove an app and its schedules, and cancel its delayed calls",
        apps.Undeployed,
        refusals=(503,),
    ),
    "GET /v1/apps/{app}/openapi.json": Operation(
        "getAppOpenApi", "Get the OpenAPI document of an app's functions", _Object
    ),
    "POST /v1/apps/{app}/rollback": Operation(
        "rollback",
        "Warm an earlier version, then switch to it",
        apps.Release,
        query={"to": Annotated[str, doc("By default, the version that the current one replaced.")]},
        refusals=(422, 503),
    ),
    "GET /v1/components": Operation(
        "listComponents", "List the named components", _listing("components", apps.Component)
    ),
    "DELETE /v1/components/{name}": Operation(
        "removeComponent",
        "Remove a named component, with its state",
        apps.Component,
        refusals=(503,),
    ),
    "GET /v1/secrets": Operation(
        "listSecrets", "List secrets, without their values", _listing("secrets", access.Secret)
    ),
    "PUT /v1/secrets/{name}": Operation(
        "setSecret",
        "Set a secret, and replace the workers that have its old value",
        access.SecretUse,
        body=SecretValue,
        refusals=(503,),
    ),
    "DELETE /v1/secrets/{name}": Operation(
        "deleteSecret",
        "Delete a secret that no deployed function needs",
        access.SecretUse,
        refusals=(400, 503),
    ),
    "GET /v1/tokens": Operation(
        "listTokens",
        "List the namespace's tokens, without their text",
        _listing("tokens", access.Token),
    ),
    "POST /v1/tokens": Operation(
        "createToken",
        "Make a token",
        {201: Reply("The token.", access.NewToken)},
        body=TokenRequest,
        refusals=(503,),
    ),
    "DELETE /v1/tokens/{id}": Operation(
        "revokeToken", "End a token at once", access.Token, refusals=(503,)
    ),
    "GET /v1/namespaces": Operation(
        "listNamespaces",
        "List namespaces with their apps",
        _listing("namespaces", access.Namespace),
    ),
    "POST /v1/namespaces": Operation(
        "createNamespace",
        "Make a namespace",
        {201: Reply("The namespace, and a full token for it.", access.NewNamespace)},
        body=NamespaceRequest,
        refusals=(503,),
    ),
    "PATCH /v1/namespaces/{name}": Operation(
        "changeNamespace",
        "Set a namespace's weight, or its limits on OpenWhisk's API",
        access.Namespace,
        body=NamespaceChange,
        refusals=(503,),
    ),
    "GET /v1/nodes": Operation("listNodes", "List nodes and their load", nodes.Nodes),
    "DELETE /v1/nodes/{name}": Operation(
        "removeNode", "Shut a node out of the cluster", nodes.RemovedNode, refusals=(400, 503)
    ),
    "PUT /v1/nodes/{name}/drain": Operation(
        "drainNode", "Give a node no more calls", nodes.Drain, refusals=(503,)
    ),
    "DELETE /v1/nodes/{name}/drain": Operation(
        "resumeNode", "Give a drained node calls again", nodes.Drain, refusals=(503,)
    ),
    "GET /v1/tickets": Operation(
        "listTickets",
        "List the tickets with which machines can join",
        _listing("tickets", nodes.Ticket),
    ),
    "POST /v1/tickets": Operation(
        "createTicket",
        "Make a ticket",
        {201: Reply("The ticket.", nodes.NewTicket)},
        body=TicketRequest,
        refusals=(503,),
    ),
    "DELETE /v1/tickets/{id}": Operation(
        "revokeTicket", "Let no further machine join with a ticket", nodes.Ticket, refusals=(503,)
    ),
    "GET /healthz": Operation(
        "getHealth",
        "Say whether the server takes calls, and its background work succeeds",
        nodes.Health,
        query={"background": Annotated[str, doc("With 0, background work does not count.")]},
        refusals=(503,),
    ),
    "GET /metrics": Operation(
        "getMetrics",
        "Get counters and gauges",
        {200: Reply("In Prometheus's text format.", {"text/plain": str})},
        refusals=(403,),
    ),
    "GET /openapi.json": Operation("getOpenApi", "Get this document", _Object),
    "GET /": Operation(
        "getDashboard",
        "The dashboard",
        {
            200: Reply("The page, which holds no data.", {"text/html": str}),
            401: Reply("The same page, which asks for a token.", {"text/html": str}),
        },
    ),
}
