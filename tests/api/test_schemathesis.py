"""Requests generated from the OpenAPI document, valid and not, and every reply held to it."""

import sys

import pytest

APP = """
    import roost

    @roost.function
    def echo(*args, **keywords):
        return keywords
"""

# Real names, so that requests get past the look-up. The node's is not one: drained, it would leave
# the calls waiting. A body's validity for the last four rests on more than a schema can say.
SETTINGS = """
    # Any HTTP server passes over a header that it does not know.
    generation.allow-extra-parameters = false

    [[operations]]
    include-path-regex = "^/v1/functions/"
    parameters = {{ name = "app.echo" }}
    checks.positive_data_acceptance.expected-statuses = ["2xx", "400", "404", "412", "5xx"]
    checks.not_a_server_error.expected-statuses = ["2xx", "4xx", "500", "504"]

    [[operations]]
    include-path-regex = "^/v1/calls/.id."
    parameters = {{ id = "{call}" }}

    [[operations]]
    include-path-regex = "^/v1/jobs/"
    parameters = {{ id = "{job}" }}
    checks.positive_data_acceptance.expected-statuses = ["2xx", "400", "404"]

    [[operations]]
    include-path = "/v1/logs"
    parameters = {{ wait = 0 }}
    # That also replaces a wait that was generated as invalid. A call's logs have the same checks.
    checks.negative_data_rejection.expected-statuses = ["200", "4xx"]

    [[operations]]
    include-path-regex = "^/v1/nodes/"
    parameters = {{ name = "absent" }}

    [[operations]]
    include-path-regex = "^/v1/apps/"
    parameters = {{ app = "spare" }}
    checks.positive_data_acceptance.expected-statuses = ["2xx", "400", "404"]

    [[operations]]
    include-name-regex = "^POST /v1/(tickets|tokens|namespaces)$"
    checks.positive_data_acceptance.expected-statuses = ["2xx", "400", "404"]
"""


@pytest.mark.long
def test_the_server_does_what_its_document_says(user):
    server = user.serve()
    server.deploy(APP)
    server.deploy(APP, "spare")
    user.python("import roost; list(roost.Function.lookup('app.echo').map([1, 2]))")
    job = server.get("/v1/jobs")["jobs"][0]["id"]
    user.write("schemathesis.toml", SETTINGS.format(call=server.call("app.echo")["id"], job=job))
    done = user.roost(
        *("run", f"{server.url}/openapi.json", "--header", f"Authorization: Bearer {server.token}"),
        *("--seed", 1, "--max-examples", 10, "--phases", "examples,coverage,fuzzing"),
        *("--checks", "all", "--continue-on-failure", "--no-shrink", "--no-color"),
        command=[sys.executable, "-m", "schemathesis.cli"],
        env={"NO_PROXY": "*", "no_proxy": "*"},
    )
    operations = sum(map(len, server.get("/openapi.json")["paths"].values()))
    assert f"Tested: {operations}" in done.stdout
