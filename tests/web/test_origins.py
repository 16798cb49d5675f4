"""Where web apps are served, through releases and restarts."""

import asyncio
import socket
import ssl
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPSConnection
from urllib.parse import urlsplit

import aiohttp
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness import wait_for
from roost.controller.apps.origins import host_label
from runtime.support import write_app
from web.front import FRONT, SHOUTED
from web.visitor import connect, deploy_web, fetch


def site(text):
    return f"""
        def app(environ, start_response):
            start_response("200 OK", [])
            return [{text!r}.encode()]

        api = roost.web(app, public=True)
    """


def answers(url):
    try:
        return fetch(url).body
    except ConnectionError:
        return None


def deploy_for(server, namespace, text, status=0):
    server.request("POST", "/v1/namespaces", {"name": namespace})
    path = write_app(server.user, "shop", site(text))
    return server.user.roost("deploy", path, env={"ROOST_NAMESPACE": namespace}, status=status)


def test_a_port_stays_through_releases_and_restarts_until_the_app_is_undeployed(user):
    server = user.serve()
    printed = user.roost("deploy", write_app(user, "shop", site("one"))).stdout
    url = deploy_web(server, "shop", site("two"))["api"]
    assert f"shop.api  {url}" in printed and url in user.roost("apps").stdout
    assert answers(url) == b"two"
    assert "--web-domain" in deploy_for(server, "other", "theirs", status=2).stderr
    server.stop()
    with socket.create_server(("127.0.0.1", urlsplit(url).port)):
        server = user.serve()
        assert "cannot listen on its port" in server.log.read_text()
    assert wait_for(lambda: answers(url)) == b"two"
    assert server.request("POST", "/v1/apps/shop/rollback").json["urls"] == {"api": url}
    assert answers(url) == b"one"
    server.request("DELETE", "/v1/apps/shop")
    assert answers(url) is None
    assert "http://127.0.0.1:" in deploy_for(server, "other", "theirs").stdout


def test_with_a_domain_each_app_has_a_host_name(user):
    server = user.serve("--web-domain", "Apps.Example", "--web-port", 0)
    own = deploy_web(server, "shop", site("own"))["api"]
    theirs = deploy_for(server, "other", "theirs").stdout.split()[-1]
    port = urlsplit(own).port
    assert own == f"http://api-shop.apps.example:{port}"
    assert theirs == f"http://api-shop-other.apps.example:{port}"
    assert (answers(own), answers(theirs)) == (b"own", b"theirs")
    for host in ("nobody.apps.example", "api-shop.elsewhere.example", "127.0.0.1"):
        assert fetch(f"http://{host}:{port}").status == 404


PART = st.text("aB-_1", min_size=1, max_size=3) | st.just("x" * 70)


@given(st.lists(st.tuples(st.just("default") | PART, PART, PART), unique=True, max_size=30))
def test_no_two_web_apps_share_a_host_name(names):
    labels = {host_label((namespace, f"{app}.{name}")) for namespace, app, name in names}
    assert len(labels) == len(names)
    for label in labels:
        assert len(label) <= 63 and label == label.lower().strip("-") and "_" not in label


def test_a_stopping_server_closes_websockets_and_need_not_wait_for_them(user):
    source = """
        async def app(scope, receive, send):
            if (await receive())["type"] == "websocket.connect":
                await send({"type": "websocket.accept"})
                await receive()

        api = roost.web(app, public=True)
    """
    server = user.serve("--drain-s", 3600)
    url = deploy_web(server, "shop", source)["api"]

    async def visit():
        async with aiohttp.ClientSession() as session, session.ws_connect(url) as link:
            server.process.terminate()
            return (await link.receive()).data

    assert asyncio.run(visit()) == 1012
    assert server.process.wait(60) == 0


@pytest.mark.long
def test_10000_requests_all_succeed_through_three_releases_and_a_rollback(user):
    server, seen, is_over = user.serve(), [], threading.Event()
    url = deploy_web(server, "shop", site("0"))["api"]

    def visit():
        with closing(connect(url)) as connection:
            while not is_over.is_set():
                connection.request("POST", "/", b"x")
                response = connection.getresponse()
                seen.append((response.status, response.read()))

    def let_pass(count):
        goal = len(seen) + count
        wait_for(lambda: len(seen) >= goal or any(each.done() for each in visitors), 100)

    with ThreadPoolExecutor(8) as pool:
        visitors = [pool.submit(visit) for _ in range(8)]
        try:
            for text in "123":
                let_pass(2000)
                deploy_web(server, "shop", site(text))
            let_pass(2000)
            assert server.request("POST", "/v1/apps/shop/rollback").status == 200
            let_pass(2000)
        finally:
            is_over.set()
    assert not any(each.exception() for each in visitors)
    assert len(seen) >= 10_000 and seen[-1] == (200, b"2")
    assert Counter(seen).keys() == {(200, text) for text in (b"0", b"1", b"2", b"3")}
    assert not server.get("/v1/calls?status=failed")["calls"]


def test_a_web_app_and_its_calls_use_the_servers_tls(user, pem):
    cert, key = pem
    user.serve("--tls-cert", cert, "--tls-key", key)
    url = user.json("deploy", user.write("front.py", FRONT))["urls"]["api"]
    trusting = ssl.create_default_context(cafile=cert)
    with closing(HTTPSConnection(urlsplit(url).netloc, context=trusting)) as connection:
        for _ in range(2):
            connection.request("GET", "/")
            assert connection.getresponse().read() == SHOUTED + b"https"
