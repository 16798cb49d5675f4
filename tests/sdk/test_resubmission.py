"""The SDK sends a submission again when its reply is lost, and still gets one call."""

import json
import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit

from daemons import free_port
from roost.wire import frames, values
from runtime.support import Gate, deploy_app


def lose_first_reply(listener, server_port):
    """A proxy that hangs up on the first submission once the server has answered it."""
    lost = []

    def pump(source, sink, requests, *, is_reply):
        with suppress(OSError):
            while data := source.recv(65536):
                if not is_reply:
                    requests.append(data)
                elif not lost and any(b"/v1/sdk/submissions" in each for each in requests):
                    lost.append(data)
                    break
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    with suppress(OSError):
        while True:
            client, server = (
                listener.accept()[0],
                socket.create_connection(("127.0.0.1", server_port)),
            )
            requests = []
            for ends, is_reply in (((client, server), False), ((server, client), True)):
                kwargs = {"is_reply": is_reply}
                threading.Thread(
                    target=pump, args=(*ends, requests), kwargs=kwargs, daemon=True
                ).start()


def test_a_lost_reply_and_a_dead_url_cost_no_second_run(server, tmp_path):
    gate = Gate(tmp_path / "gate")
    deploy_app(server, "once", "@roost.function\ndef f(gate):\n    visit(gate)\n    return 1")
    for script, runs in ((f"f.remote({gate!r})", 1), (f"sum(f.map([{gate!r}] * 5))", 5)):
        before = len(gate.visits)
        with socket.create_server(("127.0.0.1", 0)) as listener:
            proxy = (listener, urlsplit(server.url).port)
            threading.Thread(target=lose_first_reply, args=proxy, daemon=True).start()
            urls = [f"http://127.0.0.1:{port}" for port in (free_port(), listener.getsockname()[1])]
            said = server.user.python(
                f"import roost; f = roost.Function.lookup('once.f'); print({script})",
                env={"ROOST_URL": ", ".join(urls), "ROOST_TOKEN": server.token},
            )
        assert int(said.stdout) == len(gate.visits) - before == runs


def test_a_first_try_that_arrives_after_its_repeat_and_a_restart_makes_no_call(user):
    def submit(server, term, headers):
        header = {"function": "once.f", "key": "0" * 16, "idempotency_key": "1" * 32, "term": term}
        body = frames.pack([json.dumps(header).encode(), values.dumps(((), {}))])
        return json.loads(
            frames.unpack(server.request("POST", "/v1/sdk/submissions", body, headers).body, 9)[0]
        )

    server = user.serve()
    deploy_app(server, "once", "@roost.function\ndef f(): pass")
    repeat = submit(server, None, {"Roost-Repeat": "1"})
    server.stop()
    assert submit(user.serve(), repeat["term"], {})["ids"] == repeat["ids"]
