"""Who may ask for what."""

import re

import pytest

from roost.api.app import route_table

ROUTES = [
    (method, re.sub(r"\{\w+\}", "0" * 16, path))
    for path, handlers in route_table(None, "").items()
    for method in handlers
    # A node asks for the certificate before it dares to send its credential.
    if path not in ("/healthz", "/v1/dashboard/static/{name}", "/v1/data/certificate")
]


@pytest.mark.parametrize("authorization", ["", "Bearer", "Bearer wrong", "Bearer é", "Basic YTpi"])
def test_every_route_but_health_asks_for_the_token_before_anything_else(api, authorization):
    headers = {"Authorization": authorization}
    statuses = {
        path: api.request(method, f"{path}?wait=x&status=x&after=x", None, headers).status
        for method, path in ROUTES
    }
    assert statuses == dict.fromkeys(statuses, 401)
    assert api.request("GET", "/healthz", None, headers).json == {"status": "ok"}


def test_a_workers_credential_reaches_only_its_own_app(api):
    api.deploy("import roost\n@roost.function\ndef f(): return 1", "app2")
    own, foreign = api.call("app.credential"), api.call("app2.f")["id"]
    assert own["result"] != api.token

    def status(route):
        return api.request(
            *route.split(), None, {"Authorization": f"bearer {own['result']}"}
        ).status

    allowed = ["POST /v1/functions/app.echo/calls", f"GET /v1/calls/{own['id']}"]
    assert [status(route) for route in allowed] == [200, 200]
    refused = [
        *(f"POST /v1/functions/app2.f/{verb}" for verb in ("calls", "invoke")),
        *(f"GET /v1/calls/{foreign}{part}" for part in ("", "/result", "/logs", "/explain")),
        f"POST /v1/calls/{foreign}/cancel",
        *(
            f"GET /v1/{part}"
            for part in ("calls", "logs", "nodes", "functions", "functions/app2.f")
        ),
        *(f"POST /v1/sdk/{part}" for part in ("deploys", "runs")),
        "GET /metrics",
    ]
    assert {route: status(route) for route in refused} == dict.fromkeys(refused, 403)
