"""A FastAPI app on Roost beside uvicorn and Ray Serve, and a stream beside a call."""

import json
import socket
import statistics
import subprocess
import sys
import time
from functools import partial
from urllib.parse import urlsplit

from contenders import PEERS, bare_echo, contender, ray
from http_load import BODY, TURN_S, AiohttpClient, LeanClient, calls_per_s, median_ms
from rig import APPS, Roost, compare, roost_server

TURNS = 15
JSON = {"Content-Type": "application/json"}


async def web() -> None:
    with roost_server() as roost:
        url = f"{_deploy(roost)}/echo"
        with bare_echo("fastapi") as peer_url:
            await _beside("uvicorn", url, peer_url, {calls_per_s: "≥ 0.6", median_ms: ""})
        with ray(PYTHONPATH=str(APPS)) as peer:
            peer_url = f"http://127.0.0.1:{peer.ask('serve_fastapi'):.0f}/echo"
            await _beside("tuned Ray Serve", url, peer_url, {calls_per_s: "≥ 1.5"})


async def streams() -> None:
    with roost_server() as roost:
        _deploy(roost)
        with contender([sys.executable, PEERS / "roost_streams.py"], roost.env) as client:
            times = (client.measure(name, 0.25) for name in ("first_item", "round_trip"))
            await compare("A stream's first item beside `remote`, median ms", *times, TURNS, "≤ 1")
            print(f"| Items of one stream, a second | {client.ask('items', 20_000):,.0f} | | | |")

        routes = (f"{roost.url}/v1/functions/web.{name}/invoke" for name in ("repeat", "echo"))
        times = (partial(_first_bytes_ms, url, roost.headers | JSON) for url in routes)
        await compare(
            "The first event beside a reply of `/invoke`, median ms", *times, TURNS, "≤ 1"
        )


async def _first_bytes_ms(url: str, headers: dict[str, str]) -> float:
    """The median time until a reply's echo has come, whether or not more follows."""
    parts, times_s = urlsplit(url), []
    lines = [f"POST {parts.path} HTTP/1.1", f"Content-Length: {len(BODY)}"]
    lines += [f"{name}: {value}" for name, value in headers.items()]
    request, until_s = "\r\n".join([*lines, "", ""]).encode() + BODY, time.perf_counter() + TURN_S
    with socket.create_connection((parts.hostname, parts.port)) as link:
        while (began_s := time.perf_counter()) < until_s:
            link.sendall(request)
            reply = b""
            while b'"hello"' not in reply:
                reply += link.recv(4096)
            times_s.append(time.perf_counter() - began_s)
            while b"chunked" in reply and not reply.endswith(b"0\r\n\r\n"):
                reply += link.recv(4096)
    return 1000 * statistics.median(times_s)


async def _beside(name: str, url: str, peer_url: str, targets: dict) -> None:
    for kind, client in (("aiohttp", AiohttpClient), ("lean", LeanClient)):
        for measure, target in targets.items():
            unit = "median ms" if measure is median_ms else "requests/s"
            sides = (partial(measure, partial(client, each, JSON)) for each in (url, peer_url))
            await compare(f"FastAPI beside {name}, {unit}, {kind} client", *sides, TURNS, target)


def _deploy(roost: Roost) -> str:
    command = [sys.executable, "-m", "roost", "deploy", APPS / "web_echo.py", "--name", "web"]
    return json.loads(subprocess.check_output([*command, "--json"], env=roost.env))["urls"]["api"]
