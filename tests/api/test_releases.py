"""An SDK or command of another release than the server's."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from roost import __version__
from roost.wire.sdk_protocol import PROTOCOL, PROTOCOL_HEADER
from runtime.support import deploy_app, refusal, write_app

APP = "@roost.function\ndef double(x):\n    return 2 * x"


def as_release(stated):
    """The start of a program whose SDK states another protocol and release."""
    return f"import roost.wire.sdk_protocol as protocol; protocol.OWN_PROTOCOL = {stated!r}\n"


@pytest.mark.parametrize("route", ["deploys", "runs"])
def test_the_first_release_is_told_that_it_cannot_send_an_app(server, route):
    said = refusal(server.request("POST", f"/v1/sdk/{route}", {}, {PROTOCOL_HEADER: ""}))
    assert said == (
        f"this is Roost 0.1.0, which is too old for the server's Roost {__version__}; "
        f"install Roost {__version__} here"
    )


@pytest.mark.parametrize("stated", ["", f"{PROTOCOL} 7.0.1"])
def test_another_release_calls_functions_while_those_routes_are_unchanged(server, stated):
    deploy_app(server, "app", APP)
    source = (
        "import roost; f = roost.Function.lookup('app.double'); print(f.remote(1), *f.map([2]))"
    )
    if not stated:
        source = f"import roost.sdk.calls.client as c; c.SUBMIT_PATH = '/v1/sdk/submit'; {source}"
    assert server.user.python(as_release(stated) + source).stdout == "2 4\n"


def test_a_later_protocol_is_refused_with_both_releases(server):
    source = as_release(f"{PROTOCOL + 1} 9.0.0") + "import roost; roost.Function.lookup('a.b')"
    said = server.user.python(source, status=1).stderr
    assert f"Roost 9.0.0, which is too new for the server's Roost {__version__}; upgrade" in said


@pytest.mark.parametrize("stated", ["2", "two 0.2.0", "\xb2 0.2.0", "9" * 5000 + " 1"], ids=len)
def test_a_garbled_protocol_is_refused(server, stated):
    reply = server.request("GET", "/v1/sdk/nodes", None, {PROTOCOL_HEADER: stated})
    assert "Roost-Protocol must be like" in refusal(reply)


@pytest.mark.parametrize("command", ["deploy", "run", "apps", "status"])
def test_a_server_of_the_first_release_is_named_and_given_nothing_to_run(user, command):
    asked = []

    class FirstRelease(BaseHTTPRequestHandler):
        """It takes uploads, and has no route that checks the protocol."""

        def do_GET(self):
            self._reply(404, {"error": {"code": "not_found", "message": f"no route {self.path!r}"}})

        def do_POST(self):
            asked.append(self.path)
            self.rfile.read(int(self.headers["Content-Length"]))
            self._reply(200, {"blob": "0" * 64})

        def _reply(self, status, document):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(document).encode())

    with HTTPServer(("127.0.0.1", 0), FirstRelease) as old:
        threading.Thread(target=old.serve_forever, args=(0.01,), daemon=True).start()
        env = {"ROOST_URL": f"http://127.0.0.1:{old.server_port}", "ROOST_TOKEN": "any"}
        app = write_app(user, "app", f"{APP}\ndef main(): pass")
        arguments = [app] if command in ("deploy", "run") else []
        said = user.roost(command, *arguments, env=env, status=2).stderr
        old.shutdown()
    assert f"this is Roost {__version__}, which is too new for the server's Roost 0.1.0" in said
    assert set(asked) <= {"/v1/sdk/blobs"}
