"""The command that installs an app's requirements, and running it inside a container."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from roost.model.apps import LOCK_FILE
from roost.wire.workers import container

STALE_LOCK = "pylock.toml is out of date: it lacks a package that an extra needs"

# pip's names for uv's variables.
_PIP_VARIABLES = {
    "UV_INDEX_URL": "PIP_INDEX_URL",
    "UV_DEFAULT_INDEX": "PIP_INDEX_URL",
    "UV_EXTRA_INDEX_URL": "PIP_EXTRA_INDEX_URL",
    "UV_FIND_LINKS": "PIP_FIND_LINKS",
    "UV_NO_INDEX": "PIP_NO_INDEX",
    "UV_INSECURE_HOST": "PIP_TRUSTED_HOST",
    "SSL_CERT_FILE": "PIP_CERT",
}
_RELATIVE_LINKS = re.compile(r"(?:-f|--find-links)[\s=]+([^/:$][^:$]*)")


def uv_install_arguments(
    job: dict[str, Any], env: dict[str, str], cwd: Path, scratch: str
) -> list[str]:
    """uv's arguments for the fields of a `Requirements`. They name files written in `scratch`."""
    words = ["pip", *_install_arguments(job, cwd, scratch)]
    if not job["locked"]:
        # Nor may a dependency bring in a `roost` from an index.
        words += ["--excludes", _write(scratch, "excludes.txt", ["roost"])]
    if job["uv_config"] is not None:
        words += ["--config-file", _write(scratch, "uv.toml", [job["uv_config"]])]
    if env.pop("UV_NO_INDEX", None):
        words.append("--no-index")
    return words


def uv_check_arguments(job: dict[str, Any]) -> list[str]:
    """uv's arguments that fail unless an installed lock meets the job's lines. Perhaps none."""
    if not (job["locked"] and job["lines"]):
        return []
    return ["pip", "install", "--no-index", "--no-config", *job["lines"]]


def install(config: dict[str, Any], scratch: str) -> int:
    """Install into the container's environment, and return the installer's exit code."""
    # Building a local package writes into its folder.
    app = shutil.copytree(container.APP, f"{scratch}/app")
    os.makedirs(folder := os.path.join(app, config["folder"]), exist_ok=True)
    os.chdir(folder)
    env = {**os.environ, **config["variables"], "NO_COLOR": "1", "UV_LINK_MODE": "copy"}
    if _uv_runs():
        if config["python"] and not _python_fits(config["python"], env):
            version = sys.version.split()[0]
            print(f"the app needs Python {config['python']}, and the image has {version}")
            return 1
        command = [container.UV, *uv_install_arguments(config, env, Path(folder), scratch)]
        command.append(f"--python={sys.executable}")
    else:
        print("the node's uv does not run in this image, so the image's pip is used")
        for theirs, ours in _PIP_VARIABLES.items():
            if theirs in env:
                env[ours] = re.sub(r"^[\w-]+=", "", env[theirs]).replace(",", " ")
        command = [sys.executable, "-m", "pip", *_install_arguments(config, Path(folder), scratch)]
    command.append(f"--target={container.ENVIRONMENT}")
    code = subprocess.run(command, env=env, check=False).returncode
    if code == 0 and command[0] == container.UV and (check := uv_check_arguments(config)):
        check += command[-2:]
        if code := subprocess.run([container.UV, *check], env=env, check=False).returncode:
            print(STALE_LOCK)
    if code == 0:
        # The environment is read-only from now on, so each start would compile it afresh.
        compiling = [sys.executable, "-m", "compileall", "-qq", container.ENVIRONMENT]
        subprocess.run(compiling, check=False)
    return code


def _install_arguments(job: dict[str, Any], cwd: Path, scratch: str) -> list[str]:
    """The arguments that uv and pip have in common."""
    if job["locked"]:
        return ["install", "-r", LOCK_FILE]
    lines = [_resolve_links(line, cwd) for line in job["lines"]]
    words = ["install", "-r", _write(scratch, "requirements.txt", lines)]
    if constraints := [_resolve_links(line, cwd) for line in job["constraints"]]:
        words += ["-c", _write(scratch, "constraints.txt", constraints)]
    return words


def _resolve_links(line: str, cwd: Path) -> str:
    """Make a `--find-links` path absolute, since uv would look for it beside the scratch file."""
    found = _RELATIVE_LINKS.fullmatch(line)
    return f"--find-links {(cwd / found[1]).as_uri()}" if found else line


def _write(folder: str, name: str, lines: list[str]) -> str:
    file = os.path.join(folder, name)
    with open(file, "w", encoding="utf-8") as opened:
        opened.write("\n".join(lines) + "\n")
    return file


def _uv_runs() -> bool:
    """Whether the node's uv runs here. It may need a C library that the image lacks."""
    try:
        return not subprocess.run([container.UV, "-V"], capture_output=True, check=False).returncode
    except OSError:
        return False


def _python_fits(wanted: str, env: dict[str, str]) -> bool:
    command = [container.UV, "python", "find", "--no-project", "--no-python-downloads", wanted]
    only_this = env | {"PATH": os.path.dirname(sys.executable)}
    return not subprocess.run(command, env=only_this, capture_output=True, check=False).returncode
