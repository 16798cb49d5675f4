"""Real frameworks answer through Roost as they do straight under uvicorn."""

import asyncio
import hashlib
import hmac
import random
import shutil
import socket
import sys
from contextlib import closing
from pathlib import Path

import aiohttp
import pytest

from runtime.support import MB, deploy, workers
from web.visitor import ask, connect, fetch

pytestmark = pytest.mark.long

APPS = {
    "fastapi": ("fastapi_site:app", "asgi3"),
    "django": ("django_site:asgi", "asgi3"),
    "django_wsgi": ("django_site:wsgi", "wsgi"),
    "flask": ("flask_site:app", "wsgi"),
}
NOISE = random.Random(0).randbytes(2 * MB)
FORM = b"".join(
    [
        b'--cut\r\nContent-Disposition: form-data; name="note"\r\n\r\n\xc3\xa9\r\n--cut\r\n',
        b'Content-Disposition: form-data; name="file"; filename="a b.bin"\r\n\r\n',
        NOISE * 3,
        b"\r\n--cut--\r\n",
    ]
)
SIGNED = b'{ "amount":  1.50,\r\n"to": "\xe9" }'
JSON = {"Content-Type": "application/json"}
REQUESTS = [
    ("GET", "/echo/a%2Fb/%C3%A9%20c?x=1&x=%32+y&empty", None, {"X-Own": "caf\xe9"}),
    ("GET", "/echo/own", None, {"Authorization": "Bearer the-apps-own"}),
    ("GET", "/echo/far", None, {"X-Forwarded-For": "192.0.2.7", "X-Forwarded-Proto": "https"}),
    ("HEAD", "/echo/head", None, {}),
    ("PURGE", "/echo/rare", None, {}),
    ("DELETE", "/echo/small", b"\0\xff", {}),
    ("PUT", "/echo/large", NOISE, {}),
    ("POST", "/orders", b'{"count": 2}', JSON),
    ("POST", "/upload", FORM, {"Content-Type": "multipart/form-data; boundary=cut"}),
    (
        "POST",
        "/signed",
        SIGNED,
        {"X-Signature": hmac.new(b"made-up", SIGNED, "sha256").hexdigest()},
    ),
    ("POST", "/signed", SIGNED, {"X-Signature": "forged"}),
    ("GET", "/moved", None, {}),
    ("GET", "/cookies", None, {"Cookie": "a=1; b=2"}),
    ("GET", "/download?mb=2", None, {}),
    ("GET", "/nowhere", None, {}),
    ("GET", "/broken", None, {}),
]


@pytest.fixture(scope="module", params=APPS)
def pair(request, server):
    """The app's URL under uvicorn, and through Roost."""
    (target, interface), user = APPS[request.param], server.user
    module, _, variable = target.partition(":")
    folder = user.folder / request.param
    source = f"import roost, {module}\nsite = roost.web({module}.{variable}, public=True)"
    user.write(f"{request.param}/serving.py", source)
    shutil.copy(Path(__file__).with_name("apps") / f"{module}.py", folder)
    with socket.create_server(("127.0.0.1", 0)) as listening:
        uvicorn = user.start(
            *("-m", "uvicorn", target, "--app-dir", folder, "--fd", listening.fileno()),
            *("--interface", interface, "--log-level", "critical"),
            command=[sys.executable],
            pass_fds=[listening.fileno()],
        )
        plain = f"http://127.0.0.1:{listening.getsockname()[1]}"
    yield plain, deploy(server, folder)["urls"]["site"]
    uvicorn.terminate()
    server.request("DELETE", f"/v1/apps/{request.param}")


def seen(connection, method, path, body, headers):
    reply = ask(connection, path, method, body, {"Host": "shop.example", **headers})
    theirs = ("date", "server", "roost-call-id")
    names = {name.lower() for name in reply.headers}.difference(theirs)
    return reply.status, {name: reply.headers.get_all(name) for name in names}, reply.body


@pytest.mark.parametrize("is_kept", [False, True])
def test_the_replies_are_equal(pair, is_kept):
    statuses = []
    with closing(connect(pair[0])) as plain, closing(connect(pair[1])) as own:
        for request in REQUESTS:
            reply = seen(own, *request)
            assert reply == seen(plain, *request), request[:2]
            statuses.append(reply[0])
            if not is_kept:
                own.close()
    assert statuses == [200] * 9 + [204, 403, 307, 200, 200, 404, 500]


def peak_mb(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def test_a_download_of_100_mb_takes_flat_memory(server, pair):
    fetch(pair[1], "/download?mb=1")
    Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")
    before_mb, digest = peak_mb(server.process.pid), hashlib.sha256()
    held_mb = max(worker["memory_bytes"] for worker in workers(server)) / MB
    with closing(connect(pair[1])) as connection:
        connection.request("GET", "/download?mb=100")
        response = connection.getresponse()
        while chunk := response.read(MB):
            digest.update(chunk)
    expected = b"".join(bytes([number]) * MB for number in range(100))
    assert digest.digest() == hashlib.sha256(expected).digest()
    assert peak_mb(server.process.pid) < before_mb + 20
    usage = server.final(response.headers["roost-call-id"])["usage"]
    assert usage["peak_memory_bytes"] / MB < held_mb + 30


async def converse(url):
    heard = []
    async with aiohttp.ClientSession() as session:
        async with session.ws_connect(f"{url}/socket", protocols=["a", "b"]) as link:
            heard += [link.protocol, link._response.headers["x-own"]]
            for message in ("", "h\xe9llo", "\U0001f426" * 100_000, b"", NOISE, "bye"):
                await (link.send_str if isinstance(message, str) else link.send_bytes)(message)
                heard.append(tuple(await link.receive()))
        with pytest.raises(aiohttp.WSServerHandshakeError) as refused:
            await session.ws_connect(f"{url}/socket?refuse")
    return [*heard, refused.value.status]


@pytest.mark.parametrize("pair", ["fastapi"], indirect=True)
def test_a_websocket_and_a_chunked_body_are_equal(pair):
    plain, own = (asyncio.run(converse(url)) for url in pair)
    assert own == plain and own[-2][1:] == (4001, "as you wish") and own[-3][1] == NOISE
    with closing(connect(pair[0])) as first, closing(connect(pair[1])) as second:
        plain, own = (seen(c, "POST", "/echo/c", iter([b"a", NOISE]), {}) for c in (first, second))
    assert own == plain and own[0] == 200
