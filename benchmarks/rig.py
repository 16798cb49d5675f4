"""What the benchmarks share: a real server in a throwaway home, and the statistics."""

import json
import os
import platform
import shutil
import statistics
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

APPS = Path(__file__).parent / "apps"
TOKEN = "benchmark"

Measure = Callable[[], Awaitable[float]]


@dataclass(frozen=True)
class Roost:
    url: str
    pid: int
    folder: Path
    env: dict[str, str]

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {TOKEN}"}

    def deploy(self, file: str, name: str) -> None:
        deploy(file, name, self.env)


def deploy(
    file: str, name: str, env: dict[str, str], prefix: Sequence[str] = (), flags: Sequence[str] = ()
) -> None:
    command = [*prefix, sys.executable, "-m", "roost", "deploy", str(APPS / file), "--name", name]
    subprocess.run([*command, *flags], env=env, check=True, stdout=subprocess.DEVNULL)


def environment() -> dict[str, str]:
    """Every contender may cache its bytecode, as an installed program does, and tune its BLAS."""
    dropped = ("ROOST_URL", "PYTHONDONTWRITEBYTECODE", "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    return {name: value for name, value in os.environ.items() if name not in dropped}


@contextmanager
def running(
    command: Sequence[str], env: dict[str, str], user: str | None = None
) -> Iterator[tuple[int, str]]:
    """A server's pid, and the first line that it prints."""
    with subprocess.Popen(
        command, env=env, stdout=subprocess.PIPE, text=True, user=user
    ) as process:
        try:
            assert process.stdout is not None
            yield process.pid, process.stdout.readline()
        finally:
            process.terminate()


@contextmanager
def roost_server(
    *flags: object,
    user: str | None = None,
    home: Path | None = None,
    program: Sequence[str] = ("-m", "roost"),
    prefix: Sequence[str] = (),
) -> Iterator[Roost]:
    # /var/tmp is on a disk, and /tmp may be memory.
    with tempfile.TemporaryDirectory(prefix="roost-bench-", dir="/var/tmp") as folder:
        env = environment() | {"ROOST_HOME": str(home or f"{folder}/home"), "ROOST_TOKEN": TOKEN}
        command = [sys.executable, *program, "serve", "--port", "0", "--json"]
        if user is not None:
            shutil.chown(folder, user)
            # This Python may be in a home that the user cannot enter. The system's must match it.
            command[0] = "/usr/bin/python{}.{}".format(*sys.version_info)
            packages = [sysconfig.get_path("purelib"), str(APPS.parents[1] / "src")]
            env |= {"PYTHONPATH": ":".join(packages), "HOME": folder}
        with running([*prefix, *command, *map(str, flags)], env, user) as (pid, ready):
            yield Roost(json.loads(ready)["url"], pid, Path(folder), env)


async def compare(label: str, ours: Measure, peer: Measure, turns: int, target: str) -> None:
    """Print a row. They take turns, since a machine's speed drifts; the first is not counted."""
    await ours(), await peer()
    pairs = [(await ours(), await peer()) for _ in range(turns)]
    figures = [statistics.median(side) for side in zip(*pairs, strict=True)]
    shown = [f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}" for figure in figures]
    ratio = statistics.median(a / b for a, b in pairs)
    print(f"| {label} | {shown[0]} | {shown[1]} | {ratio:.2f} | {target} |", flush=True)


def percentile(values: Sequence[float], percent: float) -> float:
    return sorted(values)[min(len(values) - 1, int(len(values) * percent / 100))]


def describe_machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    model = next((line.partition(": ")[2] for line in lines if "model name" in line), "a CPU")
    cores = len(os.sched_getaffinity(0))
    return f"{cores} cores of {model}, Python {platform.python_version()}"
