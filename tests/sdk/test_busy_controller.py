"""With several URLs, a late controller is left only if it also fails its health check."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from roost.sdk.connection import link
from roost.sdk.connection.home import Address
from roost.wire.sdk_protocol import SUBMIT_PATH

# One as the connection is made, and one each time that the reply is overdue.
CHECKS = 3


class Late(BaseHTTPRequestHandler):
    """Answers a POST once it has passed several health checks."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.checks += 1
        self._reply(200 if self.server.checks == 1 else self.server.health)
        if self.server.checks == CHECKS:
            self.server.may_answer.set()

    def do_POST(self):
        self.server.may_answer.wait()
        self._reply(200)

    def _reply(self, status):
        self.wfile.write(b"HTTP/1.1 %d \r\ncontent-length: 4\r\n\r\nlate" % status)

    def log_message(self, *_):
        pass


@pytest.fixture
def controller():
    with ThreadingHTTPServer(("127.0.0.1", 0), Late) as server:
        server.checks, server.health, server.may_answer = 0, 200, threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.may_answer.set()
        server.shutdown()


def post(controller, path):
    url = f"http://127.0.0.1:{controller.server_port}"
    connection = link.Link(Address(f"{url},{url}", "token"))
    # The reply is then overdue after 10 ms.
    connection.connect(0.01 - link.HANG_S)
    connection.connection.sock.settimeout(30)
    return connection.exchange("POST", path, b"", None)


@pytest.mark.parametrize("path", [SUBMIT_PATH, "/v1/jobs"])
def test_a_busy_controller_is_waited_for(controller, path):
    assert post(controller, path).data == b"late"
    assert controller.checks >= CHECKS


def test_one_that_fails_its_health_check_is_left(controller):
    controller.health = 503
    with pytest.raises(TimeoutError):
        post(controller, SUBMIT_PATH)
    assert controller.checks == 2


def test_a_healthy_one_is_not_waited_for_without_end(controller, monkeypatch):
    monkeypatch.setattr(link, "BUSY_S", 0)
    with pytest.raises(TimeoutError):
        post(controller, SUBMIT_PATH)
    assert controller.checks == 1
