"""Installing an app's requirements from inside a container, where its build scripts belong."""

import os
import re
import shutil
import subprocess
import sys
from typing import Any

from roost.wire import container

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


def install(config: dict[str, Any], scratch: str) -> int:
    """Returns the installer's exit code."""
    # Building a local package writes into its folder.
    os.chdir(shutil.copytree(container.APP, f"{scratch}/app"))
    env = {**os.environ, **config["variables"], "NO_COLOR": "1", "UV_LINK_MODE": "copy"}
    # An editable install would point at that copy, which ends with this container.
    lines = [re.sub(r"^(-e|--editable)[ =]+", "", line) for line in config["lines"]]
    words = ["install", f"--target={container.ENVIRONMENT}"]
    words += ["-r", _write("requirements", lines)]
    if config["constraints"]:
        words += ["-c", _write("constraints", config["constraints"])]
    if _uv_runs():
        if config["python"] and not _python_fits(config["python"], env):
            version = sys.version.split()[0]
            print(f"the app needs Python {config['python']}, and the image has {version}")
            return 1
        # Nor may a dependency bring in a `roost` from an index.
        words += ["--overrides", _write("overrides", ["roost; sys_platform == 'none'"])]
        words += ["--no-index"] if env.pop("UV_NO_INDEX", None) else []
        command = [container.UV, "pip", *words, f"--python={sys.executable}"]
    else:
        print("the node's uv does not run in this image, so the image's pip is used")
        for theirs, ours in _PIP_VARIABLES.items():
            if theirs in env:
                env[ours] = re.sub(r"^[\w-]+=", "", env[theirs]).replace(",", " ")
        command = [sys.executable, "-m", "pip", *words]
    code = subprocess.run(command, env=env, check=False).returncode
    if code == 0:
        # The environment is read-only from now on, so each start would compile it afresh.
        compiling = [sys.executable, "-m", "compileall", "-qq", container.ENVIRONMENT]
        subprocess.run(compiling, check=False)
    return code


def _write(name: str, lines: list[str]) -> str:
    file = f".roost-{name}.txt"
    with open(file, "w", encoding="utf-8") as opened:
        opened.write("\n".join(lines) + "\n")
    return file


def _uv_runs() -> bool:
    """It may be linked against a C library that the image lacks."""
    try:
        return not subprocess.run([container.UV, "-V"], capture_output=True, check=False).returncode
    except OSError:
        return False


def _python_fits(wanted: str, env: dict[str, str]) -> bool:
    command = [container.UV, "python", "find", "--no-project", "--no-python-downloads", wanted]
    only_this = env | {"PATH": os.path.dirname(sys.executable)}
    return not subprocess.run(command, env=only_this, capture_output=True, check=False).returncode
