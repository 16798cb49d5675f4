"""Starting Roost's peers, and a client of Roost's that takes turns as they do."""

import asyncio
import json
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rig import APPS, Measure, Roost, deploy, environment, running

PEERS = Path(__file__).with_name("peers")
# `make bench` makes it.
PEERS_BIN = Path(sys.prefix, "peers", "bin")


class Contender:
    """The other end of peers/turns.py."""

    def __init__(self, process: "subprocess.Popen[str]") -> None:
        self.pid = process.pid
        self._process = process
        self._answer("its start")

    def ask(self, name: str, size: float = 0) -> float:
        return float(self._turn(name, size))

    def figures(self, name: str, size: float) -> dict[str, float]:
        """Take a turn that gives several figures."""
        return json.loads(self._turn(name, size))

    def measure(self, name: str, size: float) -> Measure:
        return lambda: asyncio.to_thread(self.ask, name, size)

    def _turn(self, name: str, size: float) -> str:
        print(name, size, file=self._process.stdin, flush=True)
        return self._answer(f"its turn {name}")

    def _answer(self, during: str) -> str:
        # Ray's processes print their warnings there too.
        for line in self._process.stdout:
            if line.startswith("answer:"):
                return line.removeprefix("answer:")
        raise EOFError(f"{self._process.args} ended in {during}")


@contextmanager
def contender(command: Sequence[object], env: dict[str, str]) -> Iterator[Contender]:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(list(map(str, command)), env=env, text=True, **pipes) as process:
        yield Contender(process)


@contextmanager
def roost_client(server: Roost) -> Iterator[Contender]:
    server.deploy("echo.py", "bench")
    with contender([sys.executable, PEERS / "roost_client.py"], server.env) as client:
        yield client


@contextmanager
def roost_arrays(env: dict[str, str], prefix: Sequence[str] = ()) -> Iterator[Contender]:
    """`prefix` is a command that enters the client's network namespace."""
    deploy("arrays.py", "arrays", env, prefix)
    with contender([*prefix, sys.executable, PEERS / "roost_arrays.py"], env) as client:
        yield client


@contextmanager
def process_pool() -> Iterator[Contender]:
    with contender([sys.executable, PEERS / "pool.py"], environment()) as pool:
        yield pool


@contextmanager
def ray(
    script: str = "ray_core.py", prefix: Sequence[str] = (), **variables: str
) -> Iterator[Contender]:
    _require_only_loopback()
    with tempfile.TemporaryDirectory() as home:
        # With these, Ray does not ask clouds' metadata services where it is.
        Path(home, "ray_bootstrap_config.yaml").write_text(
            "max_workers: 0\nprovider: {type: local}\n"
        )
        settings = {
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_SERVE_THROUGHPUT_OPTIMIZED": "1",
            "HOME": home,
            "RAY_TMPDIR": home,
        }
        command = [*prefix, PEERS_BIN / "python", PEERS / script]
        with contender(command, environment() | settings | variables) as peer:
            yield peer


@contextmanager
def ray_arrays() -> Iterator[Contender]:
    with ray("ray_arrays.py", PYTHONPATH=str(APPS)) as peer:
        yield peer


@contextmanager
def dask(script: str, prefix: Sequence[str] = (), **variables: str) -> Iterator[Contender]:
    _require_only_loopback()
    with tempfile.TemporaryDirectory() as home:
        env = environment() | {"HOME": home, "TMPDIR": home, "PYTHONPATH": str(APPS)}
        with contender([*prefix, PEERS_BIN / "python", PEERS / script], env | variables) as peer:
            yield peer


@contextmanager
def dask_arrays() -> Iterator[Contender]:
    with dask("dask_arrays.py") as peer:
        yield peer


@contextmanager
def bare_echo(framework: str = "starlette") -> Iterator[str]:
    command = [sys.executable, str(PEERS / "bare_echo.py"), framework]
    with running(command, environment() | {"PYTHONPATH": str(APPS)}) as (_, url):
        yield f"{url.strip()}/echo"


@contextmanager
def ray_serve() -> Iterator[str]:
    with ray() as peer:
        yield f"http://127.0.0.1:{peer.ask('serve'):.0f}/echo"


@contextmanager
def functions_framework() -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        host, port = probe.getsockname()
    command = [PEERS_BIN / "functions-framework", "--source", PEERS / "framework_echo.py"]
    command += ["--target", "echo", "--host", host, "--port", str(port)]
    with subprocess.Popen(command, env=environment()) as process:
        try:
            while process.poll() is None and not _listens(host, port):
                time.sleep(0.05)
            yield f"http://{host}:{port}/echo"
        finally:
            process.terminate()


def _require_only_loopback() -> None:
    devices = {name for _, name in socket.if_nameindex()}
    assert devices == {"lo"}, "Ray and Dask run only in a network namespace with only loopback"


def _listens(host: str, port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0
