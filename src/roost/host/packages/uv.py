"""Running uv."""

import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from roost.model.errors import LoadFailed

BUILD_TIMEOUT_S = 1800
URL_PASSWORD = re.compile(r"(?<=://)[^/\s@]+@")

_running: set[subprocess.Popen[str]] = set()


def run_uv(
    words: Sequence[str | Path], env: Mapping[str, str], cwd: Path, failure: str, stdin: str = ""
) -> str:
    """Run uv and return its output. If it fails, raise LoadFailed with `failure` and its words."""
    from uv import find_uv_bin

    # uv takes the first Python that fits, so this one is tried before any other.
    path = f"{os.path.dirname(sys.executable)}:{env.get('PATH', os.defpath)}"
    with subprocess.Popen(
        [find_uv_bin(), *words],
        env={"UV_PYTHON_PREFERENCE": "system", **env, "PATH": path, "NO_COLOR": "1"},
        cwd=cwd,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
    ) as process:
        _running.add(process)
        try:
            output, said = process.communicate(stdin, timeout=BUILD_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            output, said = "", f"it took more than {BUILD_TIMEOUT_S} s"
        finally:
            process.kill()
            _running.discard(process)
    if process.returncode:
        raise LoadFailed(f"{failure}:\n{URL_PASSWORD.sub('****@', said.strip())[-8000:]}")
    return output


def abort_uv() -> None:
    """Kill every uv that this process is running."""
    for process in list(_running):
        process.kill()


def python_request(requires_python: str | None) -> str:
    """uv's option for a Python that both Roost and the app can run on."""
    wanted = sys.executable if requires_python is None else f">=3.11,{requires_python}"
    return f"--python={wanted}"
