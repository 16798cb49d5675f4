"""An app with large values, and how the tests check those."""

import hashlib
import json

from runtime.support import MB, deploy_app

APP = """
    @roost.function
    def make(letter, gate=None):
        if gate:
            wait_at(gate)
        return letter * 2 * 2**20

    @roost.function
    def size(text):
        return len(text)

    @roost.function(keep_payloads=False)
    def unkept(text):
        return text * 2

    @roost.function
    def variables():
        return dict(os.environ)
"""


def deploy(server):
    deploy_app(server, "app", APP)
    return server


def value(letter):
    return json.dumps(letter * 2 * MB).encode()


def digest(letter):
    return hashlib.sha256(value(letter)).hexdigest()


def make(server, letter):
    """The id of a call that has returned `value(letter)`."""
    record = server.call("app.make", letter=letter)
    assert record["status"] == "succeeded", record
    return record["id"]


def result(server, call_id):
    assert server.final(call_id)["status"] == "succeeded"
    reply = server.request("GET", f"/v1/calls/{call_id}/result")
    assert reply.status == 200, reply.body
    return reply.body


def trouble(server):
    reply = server.request("GET", "/healthz")
    return None if reply.status == 200 else reply.json["error"]["message"]
