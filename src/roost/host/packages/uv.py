"""Running uv."""

import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from roost.model.errors import InvalidInput, LoadFailed

BUILD_TIMEOUT_S = 1800
URL_PASSWORD = re.compile(r"(?<=://)[^/\s@]+@")

_running: set[subprocess.Popen[str]] = set()


def run_uv(words: Sequence[str | Path], env: Mapping[str, str], cwd: Path, failure: str) -> str:
    """Run uv and return its output. If it fails, raise LoadFailed with `failure` and its words."""
    from uv import find_uv_bin

    with subprocess.Popen(
        [find_uv_bin(), *words],
        env={"UV_PYTHON_PREFERENCE": "system", **env, "NO_COLOR": "1"},
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
    ) as process:
        _running.add(process)
        try:
            output, said = process.communicate(timeout=BUILD_TIMEOUT_S)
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
    """uv's option for a Python that both Roost and the app can run on: this one, if it fits."""
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    try:
        wanted = SpecifierSet(requires_python or "")
    except InvalidSpecifier:
        raise InvalidInput(f"requires-python is not a range: {requires_python!r:.80}") from None
    fits = ".".join(map(str, sys.version_info[:3])) in wanted
    return f"--python={sys.executable if fits else f'>=3.11,{wanted}'}"
