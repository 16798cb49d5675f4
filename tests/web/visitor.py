"""A web app's client."""

import http.client
import socket
from contextlib import closing
from urllib.parse import urlsplit

from harness import Reply
from runtime.support import deploy, write_app


def connect(url):
    return http.client.HTTPConnection("127.0.0.1", urlsplit(url).port, timeout=60)


def fetch(url, path="/", method="GET", body=None, headers=None):
    with closing(connect(url)) as connection:
        return ask(
            connection, path, method, body, {"Host": urlsplit(url).netloc, **(headers or {})}
        )


def ask(connection, path="/", method="GET", body=None, headers=None):
    connection.request(method, path, body, headers or {})
    response = connection.getresponse()
    return Reply(response.status, response.headers, response.read())


def raw(url, data):
    """A connection on which these bytes have been sent."""
    link = socket.create_connection(("127.0.0.1", urlsplit(url).port), timeout=60)
    link.sendall(data)
    return link


def read_until(link, end):
    data = b""
    while end not in data:
        more = link.recv(65536)
        assert more, data
        data += more
    return data


def deploy_web(server, name, source):
    """The URLs of its web apps."""
    return deploy(server, write_app(server.user, name, source))["urls"]


def record_of(server, reply):
    return server.final(reply.headers["roost-call-id"])
